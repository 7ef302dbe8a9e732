"""Captures the LLM caches of LangChain, DSPy and LiteLLM.

An answer from a cache is a model step with the provider `local`. A lookup that finds nothing is no
step, since the real call follows. A replay gets the recorded hits, and never touches the cache.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap, wrap_subclasses
from replay_engine.adapters.storage import StorageAccess, skipped_write, value_step, within_storage
from replay_engine.calls import Call, ModelInvocation, Outcome, Request, Response
from replay_engine.capture.boundary import current_scope, unless_replaying
from replay_engine.capture.invocation import ResultCodec, invoke
from replay_engine.capture.values.decode import restore
from replay_engine.capture.values.encode import store
from replay_engine.jsontext import Json, dumps
from replay_engine.providers import tolerant_json as tj
from replay_engine.stored import Stored


@dataclass(frozen=True, slots=True)
class CacheLookup:
    """Wraps the method of a cache that gives a value, or `None`."""

    name: str
    describe: Callable[..., Call]
    """Takes the method's arguments, and describes the step of a hit."""
    codec: ResultCodec[Any]

    def __call__(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope()
        if within_storage.get() or (scope and scope.state.predates_capture):
            return method(*args, **kwargs)

        def real() -> Any:
            return method(*args, **kwargs)

        async def look_up() -> Any:
            return self._answer(await StorageAccess().amake(real), args, kwargs)

        if inspect.iscoroutinefunction(method):
            return look_up()
        return self._answer(StorageAccess().make(real), args, kwargs)

    def _answer(self, found: Any, args: Any, kwargs: Any) -> Any:
        if (scope := current_scope()) is None:
            return found
        is_hit = found is not None
        if not scope.executing:
            if scope.handler.blocks and self.describe is not tool_lookup:
                return None  # A live replay is to ask a model.
            is_hit = scope.state.draws.take("hit", scope.branch.name, self.name, lambda: is_hit)
        if not is_hit:
            return None
        return invoke(lambda: self.describe(*args, **kwargs), lambda: found, self.codec)


def tool_lookup(cache: Any, tool: str, input: str) -> Call:
    """Describes a hit in CrewAI's cache of tools' results."""
    return replace(value_step("crewai:cache", {"tool": tool, "input": input}), since=2)


def patch_langchain(module: ModuleType) -> None:
    def describe(cache: Any, prompt: str, llm_string: str) -> Call:
        return _model_call(_langchain_model(llm_string), _langchain_messages(prompt))

    def said(generations: Any) -> Json:
        calls = getattr(getattr(generations[0], "message", None), "tool_calls", ())
        functions = [{"function": {"name": c["name"], "arguments": c["args"]}} for c in calls]
        return {"role": "assistant", "content": generations[0].text, "tool_calls": functions}

    def classes() -> Any:
        text = getattr(sys.modules["langchain_core.messages.base"], "TextAccessor", None)
        return [sys.modules["langchain_core.outputs"].Generation, text]

    lookup = CacheLookup("langchain:cache", describe, _codec(said, classes))
    writes = dict.fromkeys(("update", "aupdate", "clear", "aclear"), skipped_write)
    wrap_subclasses(module.BaseCache, {"lookup": lookup, "alookup": lookup, **writes})


def patch_dspy(module: ModuleType) -> None:
    def describe(cache: Any, request: Any, *_: Any, **__: Any) -> Call:
        return _described(request)

    def said(found: Any) -> Json:
        value = store(found).value
        output = tj.at(value, "outputs", 0)
        if isinstance(output, dict):
            return {"content": output.get("text"), "tool_calls": output.get("tool_calls")}
        return value if output is None else {"content": output}

    wrap(module.Cache, "get", CacheLookup("dspy:cache", describe, _codec(said, _litellm_classes)))
    wrap(module.Cache, "put", skipped_write)
    wrap(module.Cache, "__init__", _without_disk_in_replay)


def _without_disk_in_replay(method: Any, /, *args: Any, **kwargs: Any) -> None:
    """Merely opening DSPy's cache writes to sixteen databases."""
    if unless_replaying(False, True) and kwargs.get("enable_disk_cache"):
        kwargs["enable_disk_cache"] = False
    method(*args, **kwargs)


def patch_litellm(module: ModuleType) -> None:
    codec = _codec(lambda found: store(found).value, _litellm_classes)
    lookup = CacheLookup("litellm:cache", lambda *_, **request: _described(request), codec)
    for name in ("get_cache", "async_get_cache"):
        wrap(module.Cache, name, lookup)
    for name in ("add_cache", "async_add_cache", "async_add_cache_pipeline"):
        wrap(module.Cache, name, skipped_write)


def _codec(said: Callable[[Any], Json], classes: Callable[[], Any]) -> ResultCodec[Any]:
    """Stores a cached value as it is, and beside it what it says, as an OpenAI message."""

    def save(found: Any) -> Outcome:
        message = said(found)
        body = dumps(message if isinstance(message, dict) else {}).encode()
        response = Response(200, body, {"content-type": "application/json"})
        return Outcome(result=store(found), response=response)

    return ResultCodec(save, lambda outcome: restore(outcome.result or Stored(), classes()))


def _litellm_classes() -> Any:
    names = ("ModelResponse", "Choices", "Message", "Usage", "EmbeddingResponse", "OpenAIObject")
    return [getattr(sys.modules.get("litellm.types.utils"), name, None) for name in names]


# A request also holds keys, addresses and live objects, so only these members are stored.
_ASKED = (
    "tools",
    "tool_choice",
    "response_format",
    "temperature",
    "top_p",
    "max_tokens",
    "n",
    "stop",
)


def _described(request: Any) -> Call:
    asked = next(
        (request[key] for key in ("messages", "request", "prompt", "input") if request.get(key)), ""
    )
    messages = store(asked).value
    if not all(isinstance(tj.at(one, "role"), str) for one in tj.as_dicts(messages) or [{}]):
        messages = [{"role": "user", "content": tj.to_text(messages)}]
    settings = store({name: request[name] for name in _ASKED if request.get(name) is not None})
    return _model_call({"model": str(request.get("model", "cache")), **settings.value}, messages)


def _langchain_model(llm_string: str) -> dict[str, Json]:
    """The model and its settings, from a text of its constructor's arguments and the call's."""
    constructor, _, per_call = llm_string.partition("---")
    given = tj.as_dict(tj.at(tj.parse(constructor.encode()), "kwargs"))
    model = given.get("model_name") or given.get("model") or "cache"
    return {
        "model": model,
        **{name: given[name] for name in _ASKED if name in given},
        "call": per_call,
    }


def _langchain_messages(prompt: str) -> Json:
    roles = {"human": "user", "ai": "assistant"}
    given = [tj.as_dict(one.get("kwargs")) for one in tj.as_dicts(tj.parse(prompt.encode()))]
    messages = [
        {"role": roles.get(one.get("type", ""), one.get("type")), "content": one.get("content")}
        | ({"calls": one["tool_calls"]} if one.get("tool_calls") else {})
        for one in given
    ]
    return messages or [{"role": "user", "content": prompt}]


def _model_call(settings: dict[str, Json], messages: Json) -> ModelInvocation:
    body = settings | {"messages": messages, "cached": True}
    return ModelInvocation("local", Request("POST", "", dumps(body).encode()), body)
