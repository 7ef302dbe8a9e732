"""LangSmith runs: `list_runs` and bulk exports, nested trees, and the SDK's posts and patches."""

from collections.abc import Iterator

from replay_engine.importing.fields import FormatError, as_tags, read_time, without_none
from replay_engine.importing.spans import Span
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_KINDS = {"llm": "model", "tool": "tool", "embedding": "embedding", "retriever": "retrieval"}
_UUID_LENGTH = 36
_INTERNAL = ("ls_", "LANGSMITH_", "LANGCHAIN_")


def recognises(record: tj.Object) -> bool:
    is_patch = record.get("operation") == "patch" or record.keys() >= {"outputs", "end_time"}
    is_run = not record.keys().isdisjoint(("run_type", "dotted_order", "parent_run_id"))
    return is_run or (is_patch and "id" in record)


def read(run: tj.Object, trace: str | None = None, parent: str | None = None) -> Iterator[Span]:
    run_id = tj.get_text(run, "id", "run_id")
    if run_id is None:
        raise FormatError(f"the run {tj.get_text(run, 'name') or ''!r} has no id")
    order = tj.get_text(run, "dotted_order") or ""
    path = [step[-_UUID_LENGTH:] for step in order.split(".") if step]
    parent = tj.get_text(run, "parent_run_id") or parent or (path[-2] if len(path) > 1 else None)
    is_root = parent is None and tj.get_text(run, "run_type") is not None
    root = path[0] if path else run_id if is_root else None
    trace = tj.get_text(run, "trace_id") or trace or root
    extra = tj.get_dict(run, "extra")
    metadata = tj.load_dict(tj.get(extra, "metadata") or run.get("metadata"))
    settings = tj.with_prefix(metadata, "ls_")
    request = settings | tj.get_dict(settings, "invocation_params")
    request |= tj.get_dict(extra, "invocation_params")
    failed = tj.get_text(run, "error") or run.get("status") == "error"
    tokens = {key: run[key] for key in ("prompt_tokens", "completion_tokens") if run.get(key)}
    kind = _KINDS.get((tj.get_text(run, "run_type") or "").lower())
    returned_none = kind == "tool" and tj.load_container(run.get("outputs")) == {"output": None}
    yield Span(
        "langsmith",
        trace,
        run_id,
        parent=parent,
        name=tj.get_text(run, "name"),
        start_us=read_time(run, "start_time"),
        end_us=read_time(run, "end_time"),
        error=(tj.get_text(run, "error") or "") if failed else None,
        native=without_none(
            kind=kind,
            input=tj.load_container(run.get("inputs")),
            output=_output(run),
            model=tj.get_text(metadata, "ls_model_name"),
            request=request or None,
            usage=tj.get_dict(metadata, "usage_metadata") or tokens or None,
            call_id=tj.get_text(extra, "tool_call_id"),
        )
        | ({"output": None} if returned_none else {}),
        tags=_tags(run, metadata, trace) if parent is None else {},
    )
    for child in tj.get_dicts(run, "child_runs"):
        yield from read(child, trace, run_id)


def _output(run: tj.Object) -> Json:
    """Unwraps a run's output. LangSmith stores only objects, and puts the rest under `output`."""
    outputs = tj.load_container(run.get("outputs"))
    if isinstance(outputs, dict) and outputs.keys() == {"output"}:
        return outputs["output"]
    return outputs or None


def _tags(run: tj.Object, metadata: tj.Object, trace: str | None) -> dict[str, str]:
    own = {key: value for key, value in metadata.items() if not key.startswith(_INTERNAL)}
    conversation = tj.get_text(metadata, "thread_id", "session_id", "conversation_id")
    named = without_none(trace_id=trace, conversation=conversation)
    feedback = tj.get_dict(run, "feedback_stats")
    scores = {f"score.{key}": tj.load_dict(stats).get("avg") for key, stats in feedback.items()}
    return as_tags(own | scores | named, run.get("tags"))
