"""LangSmith runs: `list_runs` and bulk exports, nested trees, and the SDK's posts and patches."""

from collections.abc import Iterator

from replay_engine.importing.fields import Malformed, moment, scalars
from replay_engine.importing.spans import Span, present
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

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
    run_id = tj.first_text(run, "id", "run_id")
    if run_id is None:
        raise Malformed(f"the run {tj.first_text(run, 'name') or ''!r} has no id")
    path = [
        step[-_UUID_LENGTH:]
        for step in (tj.first_text(run, "dotted_order") or "").split(".")
        if step
    ]
    parent = tj.first_text(run, "parent_run_id") or parent or (path[-2] if len(path) > 1 else None)
    is_root = parent is None and tj.first_text(run, "run_type") is not None
    trace = (
        tj.first_text(run, "trace_id")
        or trace
        or (path[0] if path else run_id if is_root else None)
    )
    extra = tj.load_dict(run.get("extra"))
    metadata = tj.load_dict(tj.first(extra, "metadata") or run.get("metadata"))
    settings = {key[3:]: value for key, value in metadata.items() if key.startswith("ls_")}
    request = settings | tj.load_dict(settings.get("invocation_params"))
    request |= tj.load_dict(extra.get("invocation_params"))
    failed = tj.first_text(run, "error") or run.get("status") == "error"
    tokens = {key: run[key] for key in ("prompt_tokens", "completion_tokens") if run.get(key)}
    kind = _KINDS.get((tj.first_text(run, "run_type") or "").lower())
    returned_none = kind == "tool" and tj.load_container(run.get("outputs")) == {"output": None}
    yield Span(
        "langsmith",
        trace,
        run_id,
        parent=parent,
        name=tj.first_text(run, "name"),
        start_us=moment(run, "start_time"),
        end_us=moment(run, "end_time"),
        error=(tj.first_text(run, "error") or "") if failed else None,
        stated=present(
            kind=kind,
            input=tj.load_container(run.get("inputs")),
            output=_output(run),
            model=tj.first_text(metadata, "ls_model_name"),
            request=request or None,
            usage=tj.load_dict(metadata.get("usage_metadata")) or tokens or None,
            call_id=tj.first_text(extra, "tool_call_id"),
        )
        | ({"output": None} if returned_none else {}),
        tags=_tags(run, metadata, trace) if parent is None else {},
    )
    for child in tj.load_dicts(run.get("child_runs")):
        yield from _run(child, trace, run_id)


def _output(run: dict[str, Json]) -> Json:
    """LangSmith stores only objects, and puts any other value under `output`."""
    outputs = tj.load_container(run.get("outputs"))
    if isinstance(outputs, dict) and outputs.keys() == {"output"}:
        return outputs["output"]
    return outputs or None


def _tags(run: dict[str, Json], metadata: dict[str, Json], trace: str | None) -> dict[str, str]:
    labels = [label for label in tj.load_list(run.get("tags")) if isinstance(label, str)]
    own = {
        key: value
        for key, value in metadata.items()
        if not key.startswith(("ls_", "LANGSMITH_", "LANGCHAIN_"))
    }
    conversation = tj.first_text(metadata, "thread_id", "session_id", "conversation_id")
    named = present(trace_id=trace, conversation=conversation)
    feedback = tj.load_dict(run.get("feedback_stats"))
    scores = {f"score.{key}": tj.load_dict(stats).get("avg") for key, stats in feedback.items()}
    return scalars(dict.fromkeys(labels, True) | own | scores | named)
