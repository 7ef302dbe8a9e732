"""LangSmith runs: `list_runs` and bulk exports, nested trees, and the SDK's posts and patches."""

from collections.abc import Iterator

from replay_engine.importing.shapes import (
    Malformed,
    items,
    moment,
    pick,
    scalars,
    structured,
    table,
    tables,
    word,
)
from replay_engine.importing.spans import Span, present
from replay_engine.jsontext import Json

_KINDS = {"llm": "model", "tool": "tool", "embedding": "embedding", "retriever": "retrieval"}
_UUID_LENGTH = 36


def recognises(record: dict[str, Json]) -> bool:
    marked = not record.keys().isdisjoint(("run_type", "dotted_order", "parent_run_id"))
    is_patch = "id" in record and (
        record.get("operation") == "patch" or record.keys() >= {"outputs", "end_time"}
    )
    return marked or is_patch


def spans(record: dict[str, Json]) -> Iterator[Span]:
    return _run(record, None, None)


def _run(run: dict[str, Json], trace: str | None, parent: str | None) -> Iterator[Span]:
    run_id = word(run, "id", "run_id")
    if run_id is None:
        raise Malformed(f"the run {word(run, 'name') or ''!r} has no id")
    path = [step[-_UUID_LENGTH:] for step in (word(run, "dotted_order") or "").split(".") if step]
    parent = word(run, "parent_run_id") or parent or (path[-2] if len(path) > 1 else None)
    is_root = parent is None and word(run, "run_type") is not None
    trace = word(run, "trace_id") or trace or (path[0] if path else run_id if is_root else None)
    extra = table(run.get("extra"))
    metadata = table(pick(extra, "metadata") or run.get("metadata"))
    settings = {key[3:]: value for key, value in metadata.items() if key.startswith("ls_")}
    request = settings | table(settings.get("invocation_params"))
    request |= table(extra.get("invocation_params"))
    failed = word(run, "error") or run.get("status") == "error"
    tokens = {key: run[key] for key in ("prompt_tokens", "completion_tokens") if run.get(key)}
    kind = _KINDS.get((word(run, "run_type") or "").lower())
    returned_none = kind == "tool" and structured(run.get("outputs")) == {"output": None}
    yield Span(
        "langsmith",
        trace,
        run_id,
        parent=parent,
        name=word(run, "name"),
        start_us=moment(run, "start_time"),
        end_us=moment(run, "end_time"),
        error=(word(run, "error") or "") if failed else None,
        stated=present(
            kind=kind,
            input=structured(run.get("inputs")),
            output=_output(run),
            model=word(metadata, "ls_model_name"),
            request=request or None,
            usage=table(metadata.get("usage_metadata")) or tokens or None,
            call_id=word(extra, "tool_call_id"),
        )
        | ({"output": None} if returned_none else {}),
        tags=_tags(run, metadata, trace) if parent is None else {},
    )
    for child in tables(run.get("child_runs")):
        yield from _run(child, trace, run_id)


def _output(run: dict[str, Json]) -> Json:
    """LangSmith stores only objects, and puts any other value under `output`."""
    outputs = structured(run.get("outputs"))
    if isinstance(outputs, dict) and outputs.keys() == {"output"}:
        return outputs["output"]
    return outputs or None


def _tags(run: dict[str, Json], metadata: dict[str, Json], trace: str | None) -> dict[str, str]:
    labels = [label for label in items(run.get("tags")) if isinstance(label, str)]
    own = {
        key: value
        for key, value in metadata.items()
        if not key.startswith(("ls_", "LANGSMITH_", "LANGCHAIN_"))
    }
    conversation = word(metadata, "thread_id", "session_id", "conversation_id")
    named = present(trace_id=trace, conversation=conversation)
    feedback = table(run.get("feedback_stats"))
    scores = {f"score.{key}": table(stats).get("avg") for key, stats in feedback.items()}
    return scalars(dict.fromkeys(labels, True) | own | scores | named)
