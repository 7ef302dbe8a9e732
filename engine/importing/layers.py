"""Puts the spans of a trace in a tree, with one node for a call that several layers recorded."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from replay_engine.importing.chat.payloads import Reading
from replay_engine.importing.chat.turns import Gaps
from replay_engine.importing.conventions import read_span
from replay_engine.importing.spans import Span


@dataclass(eq=False, slots=True)
class Node:
    span: Span
    reading: Reading
    start_us: int
    end_us: int
    parent: "Node | None" = None
    within: list["Node"] = field(default_factory=list)
    """For a call, the calls directly inside it."""
    is_absorbed: bool = False

    @property
    def is_call(self) -> bool:
        return self.reading.kind in ("model", "tool")

    @property
    def name(self) -> str:
        return self.reading.name or self.span.name or ""

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def absorb(self, other: "Node") -> None:
        """Takes over what `other` knows of the same call, and leaves it a plain span."""
        self.reading = replace(self.reading | other.reading, error=self.reading.error)
        other.reading = replace(other.reading, kind=None)
        other.is_absorbed = True


def build_tree(spans: list[Span], gaps: Gaps) -> list[Node]:
    """Every span as a node, in the order begun."""
    nodes = {span.id: _node(span, gaps) for span in spans}
    for node in nodes.values():
        parent = nodes.get(node.span.parent or "")
        # A damaged export can make a span its own ancestor.
        if parent and parent is not node and node not in parent.ancestors():
            node.parent = parent
    depth = {node: sum(1 for _ in node.ancestors()) for node in nodes.values()}
    ordered = sorted(nodes.values(), key=lambda node: (node.start_us, depth[node]))
    for node in ordered:
        if node.is_call and (outer := next((n for n in node.ancestors() if n.is_call), None)):
            outer.within.append(node)
    for node in sorted(ordered, key=lambda node: -depth[node]):
        if node.reading.kind == "model":
            _fold_model(node)
        elif node.reading.kind == "tool":
            _fold_tool(node)
    _fold_neighbours([node for node in ordered if node.is_call])
    return ordered


def _node(span: Span, gaps: Gaps) -> Node:
    times = [event["event.time"] for event in span.events if event.get("event.time")]
    start = span.start_us or min(times, default=span.end_us or 0)
    end = span.end_us or max(times, default=start)
    return Node(span, read_span(span, gaps), start, max(start, end))


def _fold_model(outer: Node) -> None:
    """A model's span around others is a framework's view of them. The inner ones saw the wire."""
    inner = [node for node in outer.within if node.reading.kind == "model"]
    if not inner:
        # ADK keeps a model's span open while it runs the tools that the model asked for.
        outer.end_us = min([outer.end_us, *(node.start_us for node in outer.within)])
        outer.end_us = max(outer.start_us, outer.end_us)
        return
    if all(node.reading.error is not None for node in inner[:-1]):
        inner[-1].absorb(outer)
    outer.reading = replace(outer.reading, kind=None)
    if around := next((node for node in outer.ancestors() if node.is_call), None):
        around.within = sorted([*around.within, *inner], key=lambda node: node.start_us)


def _fold_tool(outer: Node) -> None:
    """A tool's span around one for the same call is what the agent saw, so it is kept."""
    for inner in outer.within:
        if inner.reading.kind == "tool" and _same_tool_call(outer, inner):
            outer.absorb(inner)


def _same_tool_call(first: Node, second: Node) -> bool:
    ours, theirs = first.reading, second.reading
    if ours.call_id and theirs.call_id and ours.call_id == theirs.call_id:
        return True
    # A tool that calls itself does so under one instrumentation, and with other arguments.
    alike = ours.input is None or theirs.input is None or ours.input == theirs.input
    return first.name == second.name and (alike or first.span.scope != second.span.scope)


def _fold_neighbours(calls: list[Node]) -> None:
    """Layers that do not share a context record one call as two spans side by side."""
    open_calls: list[Node] = []
    for node in calls:
        open_calls = [other for other in open_calls if other.end_us > node.start_us]
        twin = next((other for other in open_calls if other.is_call and _twins(other, node)), None)
        if twin and node.reading.kind == "tool":
            twin.absorb(node)
            continue
        if twin:
            node.absorb(twin)
        open_calls.append(node)


def _twins(first: Node, second: Node) -> bool:
    ours, theirs = first.reading, second.reading
    if ours.kind != theirs.kind:
        return False
    layered = first.span.scope != second.span.scope or first.span.name != second.span.name
    if ours.kind == "tool":
        if ours.call_id and theirs.call_id:
            return layered and first.name == second.name and ours.call_id == theirs.call_id
        return layered and first.name == second.name and ours.input == theirs.input
    if ours.response_id and ours.response_id == theirs.response_id:
        return layered
    if not (layered and ours.reply and theirs.reply and second.end_us <= first.end_us):
        return False
    said = [
        (
            reading.model,
            [turn.text for turn in reading.turns],
            reply.text,
            [(call.name, call.arguments) for call in reply.calls],
        )
        for reading, reply in ((ours, ours.reply), (theirs, theirs.reply))
    ]
    return said[0] == said[1] and first.span.scope != second.span.scope
