"""Arranges a trace's spans as a tree, merging the spans that several layers made for one call."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from replay_engine.importing.chat.payloads import CallInfo
from replay_engine.importing.chat.turns import Notes
from replay_engine.importing.conventions import read_span
from replay_engine.importing.spans import Span


@dataclass(eq=False, slots=True)
class Node:
    """A span in the tree, with what the conventions read from it."""

    span: Span
    info: CallInfo
    start_us: int
    end_us: int
    parent: "Node | None" = None
    inner_calls: list["Node"] = field(default_factory=list)
    """For a call, the calls directly inside it."""
    is_merged: bool = False

    @property
    def is_call(self) -> bool:
        return self.info.kind in ("model", "tool")

    @property
    def name(self) -> str:
        return self.info.name or self.span.name or ""

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent

    def merge(self, other: "Node") -> None:
        """Adds what `other` knows of the same call. `other` then no longer counts as a call."""
        self.info = replace(self.info | other.info, error=self.info.error)
        other.info = replace(other.info, kind=None)
        other.is_merged = True


def build_tree(spans: list[Span], notes: Notes) -> list[Node]:
    """Every span as a node, in the order begun."""
    nodes = {span.id: _node(span, notes) for span in spans}
    for node in nodes.values():
        parent = nodes.get(node.span.parent or "")
        # A damaged export can make a span its own ancestor.
        if parent and parent is not node and node not in parent.ancestors():
            node.parent = parent
    depth = {node: sum(1 for _ in node.ancestors()) for node in nodes.values()}
    ordered = sorted(nodes.values(), key=lambda node: (node.start_us, depth[node]))
    for node in ordered:
        if node.is_call and (outer := next((n for n in node.ancestors() if n.is_call), None)):
            outer.inner_calls.append(node)
    for node in sorted(ordered, key=lambda node: -depth[node]):
        if node.info.kind == "model":
            _merge_model_layers(node)
        elif node.info.kind == "tool":
            _merge_tool_layers(node)
    _merge_siblings([node for node in ordered if node.is_call])
    return ordered


def _node(span: Span, notes: Notes) -> Node:
    times = [event["event.time"] for event in span.events if event.get("event.time")]
    start = span.start_us or min(times, default=span.end_us or 0)
    end = span.end_us or max(times, default=start)
    return Node(span, read_span(span, notes), start, max(start, end))


def _merge_model_layers(outer: Node) -> None:
    """Keeps the inner of nested model spans: it saw the request, and the outer is a framework's."""
    inner = [node for node in outer.inner_calls if node.info.kind == "model"]
    if not inner:
        # ADK keeps a model's span open while it runs the tools that the model asked for.
        outer.end_us = min([outer.end_us, *(node.start_us for node in outer.inner_calls)])
        outer.end_us = max(outer.start_us, outer.end_us)
        return
    if all(node.info.error is not None for node in inner[:-1]):
        inner[-1].merge(outer)
    outer.info = replace(outer.info, kind=None)
    if enclosing := next((node for node in outer.ancestors() if node.is_call), None):
        enclosing.inner_calls += inner
        enclosing.inner_calls.sort(key=lambda node: node.start_us)


def _merge_tool_layers(outer: Node) -> None:
    """Keeps the outer of nested spans for one tool call, since it has what the agent saw."""
    for inner in outer.inner_calls:
        if inner.info.kind == "tool" and _same_tool_call(outer, inner):
            outer.merge(inner)


def _same_tool_call(first: Node, second: Node) -> bool:
    left, right = first.info, second.info
    if left.call_id and right.call_id and left.call_id == right.call_id:
        return True
    # A tool that calls itself does so under one instrumentation, and with other arguments.
    alike = left.input is None or right.input is None or left.input == right.input
    return first.name == second.name and (alike or first.span.scope != second.span.scope)


def _merge_siblings(calls: list[Node]) -> None:
    """Merges overlapping spans for one call, made by layers that do not share a trace context."""
    open_calls: list[Node] = []
    for node in calls:
        open_calls = [other for other in open_calls if other.end_us > node.start_us]
        duplicate = next((n for n in open_calls if n.is_call and _are_same_call(n, node)), None)
        if duplicate and node.info.kind == "tool":
            duplicate.merge(node)
            continue
        if duplicate:
            node.merge(duplicate)
        open_calls.append(node)


def _are_same_call(first: Node, second: Node) -> bool:
    left, right = first.info, second.info
    if left.kind != right.kind:
        return False
    layered = first.span.scope != second.span.scope or first.span.name != second.span.name
    if left.kind == "tool":
        if left.call_id and right.call_id:
            return layered and first.name == second.name and left.call_id == right.call_id
        return layered and first.name == second.name and left.input == right.input
    if left.response_id and left.response_id == right.response_id:
        return layered
    if not (layered and left.reply and right.reply and second.end_us <= first.end_us):
        return False
    return _content(left) == _content(right) and first.span.scope != second.span.scope


def _content(info: CallInfo) -> object:
    assert info.reply
    calls = [(call.name, call.arguments) for call in info.reply.calls]
    return info.model, [turn.text for turn in info.turns], info.reply.text, calls
