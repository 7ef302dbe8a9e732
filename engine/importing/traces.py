"""Makes one run of the spans of one trace."""

from dataclasses import replace

from replay_engine.importing.chat.payloads import Reading
from replay_engine.importing.chat.turns import Gaps, Turn, paired
from replay_engine.importing.conventions import openinference
from replay_engine.importing.drafts import Draft, DraftStep
from replay_engine.importing.layers import Node, build_tree
from replay_engine.importing.spans import HEADER, Span, merged
from replay_engine.importing.toolcalls import (
    Asked,
    arguments_of,
    in_causal_order,
    join_calls,
    mark_plain_tools,
    result_shown,
)
from replay_engine.jsontext import Json
from replay_engine.runs.details import MISSING_CONTENT
from replay_engine.stored import Raised, Stored

_LEFT_OUT = {
    "embedding": "embedding calls are left out, since they hold no decision",
    "retrieval": "retriever spans are left out; what they found is in the model's requests",
}


def read_trace(parts: list[Span]) -> Draft | None:
    """The run, or `None` for a trace with no model or tool call in it."""
    spans = merged(parts)
    header = next((span for span in spans if span.id == HEADER), Span("", None, HEADER))
    gaps: Gaps = set()
    nodes = build_tree([span for span in spans if span.id != HEADER], gaps)
    mark_plain_tools(nodes)
    calls = [node for node in nodes if node.is_call]
    if not calls:
        return None
    gaps |= {_LEFT_OUT[kind] for node in nodes if (kind := node.reading.kind or "") in _LEFT_OUT}
    around = _around_all(calls)
    steps = _steps(calls, set(around), gaps)
    agent = next((node for node in around if node.reading.kind == "agent"), None)
    root = around[-1] if around else None
    named = agent or root
    top = [step for step in steps if step.parent is None]
    unfinished = _unfinished(calls, root, top[-1])
    failed = next((node for node in reversed(around) if node.reading.error is not None), None)
    # An error that a span further out, with a result of its own, came through was handled.
    outer = around[around.index(failed) + 1 :] if failed else []
    error = _error(failed) if failed and not any(n.reading.output for n in outer) else None
    tags = {key: value for node in reversed(nodes) for key, value in node.span.tags.items()}
    return Draft(
        _origin(spans),
        header.name or (named and named.name) or tags.get("service") or "trace",
        [span.identity() for span in sorted(spans, key=lambda span: span.id)],
        _input(header, around, top),
        _output(header, around, top),
        steps,
        gaps,
        tags | header.tags,
        min((node.start_us for node in nodes if node.start_us), default=None),
        max(node.end_us for node in nodes) or None,
        error if around else top[-1].error,
        unfinished,
    )


def _origin(spans: list[Span]) -> str:
    if spans[0].source != "otel":
        return spans[0].source
    by_arize = any(openinference.KIND in span.attributes for span in spans)
    return "openinference" if by_arize else "otel-genai"


def _around_all(calls: list[Node]) -> list[Node]:
    """The spans that hold every call, innermost first."""
    shared = set.intersection(*(set(node.ancestors()) for node in calls))
    return [node for node in calls[0].ancestors() if node in shared]


def _unfinished(calls: list[Node], root: Node | None, last: DraftStep) -> str | None:
    if root and root.span.start_us and root.span.end_us is None:
        return "it had not ended when it was exported"
    reply = last.exchange.reply if last.exchange else None
    is_cut_off = calls[-1].span.parent is not None and calls[-1].parent is None
    if is_cut_off and (last.kind == "tool" or (reply and reply.calls)):
        return "the export stops before its end: there is no root span and no final answer"
    return None


def _steps(calls: list[Node], around: set[Node], gaps: Gaps) -> list[DraftStep]:
    asked = join_calls(calls)
    calls = in_causal_order(calls, asked)
    by_span = {entry.span: entry for entry in asked if entry.span}
    spanless: dict[Node, list[Asked]] = {}
    for entry in asked:
        if entry.span is None:
            spanless.setdefault(entry.model, []).append(entry)
    models = [node for node in calls if node.reading.kind == "model"]
    parallel = _overlapping(calls)
    steps: list[DraftStep] = []
    places: dict[Node, int] = {}
    for node in calls:
        step = _placed(node, places, around)
        step = replace(step, parallel=node in parallel)
        places[node] = len(steps)
        if node.reading.kind == "tool":
            steps.append(_tool(step, node, by_span.get(node), models, gaps))
            continue
        steps.append(replace(step, exchange=_exchange(node)))
        for entry in spanless.get(node, ()):
            if shown := result_shown(entry, _after(node, models)):
                gaps.add("some tool calls have no span; their results come from later requests")
                steps.append(_answered(_recovered(step, entry), shown))
            else:
                gaps.add("the source does not show whether some requested tool calls were made")
    return steps


def _placed(node: Node, places: dict[Node, int], around: set[Node]) -> DraftStep:
    inside = [outer for outer in node.ancestors() if outer not in around]
    tool = next((outer for outer in inside if outer.reading.kind == "tool"), None)
    agents = [outer.name for outer in reversed(inside) if outer.reading.kind == "agent"]
    return DraftStep(
        node.reading.kind or "",
        error=_error(node),
        start_us=node.start_us or None,
        end_us=node.end_us or None,
        parent=places.get(tool) if tool else None,
        agent="/".join(agents),
    )


def _overlapping(calls: list[Node]) -> set[Node]:
    """Calls that were under way together, other than a call and those inside it."""
    found: set[Node] = set()
    under_way: list[Node] = []
    for node in calls:
        under_way = [other for other in under_way if other.end_us > node.start_us]
        outer = set(node.ancestors())
        # A streamed answer may still be arriving while the tools that it named run.
        beside = [n for n in under_way if n not in outer and n.reading.kind == node.reading.kind]
        if beside:
            found.update(beside, [node])
        under_way.append(node)
    return found


def _exchange(node: Node) -> Reading:
    reading = node.reading
    if node.parent and node.parent.reading.kind == "agent":
        reading |= Reading(parameters=node.parent.reading.parameters)
    model = reading.model or reading.label or reading.revision
    served = reading.revision or (reading.label if reading.label != model else None)
    return replace(reading, model=model, revision=served, turns=paired(reading.turns))


def _after(model: Node, models: list[Node]) -> list[Node]:
    return models[models.index(model) + 1 :]


def _tool(
    step: DraftStep, node: Node, asked: Asked | None, models: list[Node], gaps: Gaps
) -> DraftStep:
    arguments = arguments_of(node, asked)
    if arguments is None:
        gaps.add(f"the source has {MISSING_CONTENT['arguments']}")
    step = replace(
        step,
        name=asked.call.name if asked else node.name,
        arguments={} if arguments is None else arguments,
        lacks_arguments=arguments is None,
        result=None if step.error else node.reading.output,
        parallel=step.parallel or bool(asked and asked.has_siblings),
    )
    if asked and not (step.result or step.error):
        shown = result_shown(asked, _after(asked.model, models))
        return _answered(step, shown) if shown else step
    return step


def _recovered(model: DraftStep, asked: Asked) -> DraftStep:
    return DraftStep(
        "tool",
        asked.call.name,
        asked.call.arguments,
        start_us=model.end_us,
        parent=model.parent,
        agent=model.agent,
        parallel=model.parallel or asked.has_siblings,
    )


def _answered(step: DraftStep, shown: Turn) -> DraftStep:
    if shown.failed:
        return replace(step, error=Raised("ToolError", shown.content))
    return replace(step, result=Stored(shown.result))


def _error(node: Node) -> Raised | None:
    if node.reading.error is None:
        return None
    return Raised(node.span.error_type or "Error", node.reading.error)


def _input(header: Span, around: list[Node], top: list[DraftStep]) -> dict[str, Json]:
    given = [header.stated.get("input"), *(node.reading.input for node in reversed(around))]
    if value := next((value for value in given if value), None):
        return value if isinstance(value, dict) else {"input": value}
    turns = next((step.exchange.turns for step in top if step.exchange), [])
    messages = [turn.to_chat() for turn in turns if turn.role not in ("system", "developer")]
    return {"messages": messages} if messages else {}


def _output(header: Span, around: list[Node], top: list[DraftStep]) -> Json:
    if "output" in header.stated:
        return header.stated["output"]
    if stated := next((n.reading.output for n in reversed(around) if n.reading.output), None):
        return stated.value
    last = top[-1].exchange
    return last.reply.content if last and last.reply else None
