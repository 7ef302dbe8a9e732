"""Captures the requests of an MCP session, after they have passed the client's middleware.

Tool calls and reads are steps. The handshake and the lists are ambient answers, because clients
cache them and often ask for them before any run.
"""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

from replay_engine.adapters.mcp.transports import ServerId, mcp_types, server_behind
from replay_engine.adapters.patch import wrap
from replay_engine.calls import ToolInvocation
from replay_engine.capture.ambient import Question
from replay_engine.capture.boundary import current_scope, current_state, in_scope, unless_replaying
from replay_engine.capture.invocation import ResultCodec, ainvoke
from replay_engine.capture.tools import ToolSpec
from replay_engine.capture.values.encode import store
from replay_engine.capture.values.exceptions import restore_error
from replay_engine.errors import RefusedError
from replay_engine.jsontext import Json, dumps

_SendRequest: TypeAlias = Callable[[], Awaitable[Json]]

_AMBIENT = (
    "initialize",
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
)
_HOUSEKEEPING = ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_READS = ("resources/read", "prompts/get", "completion/complete")
_VOLATILE = ("_meta", "requestState")
_SERVER = "_replay_engine_server"
_CODEC: ResultCodec[Json] = ResultCodec(
    load_error=lambda raised: restore_error(raised, mcp_types().ErrorData)
)


def patch(module: ModuleType) -> None:
    session = module.ClientSession
    wrap(session, "__aenter__", _enter, always=True)
    if not hasattr(session, "discover"):  # Version 1, whose sessions have no dispatcher.
        wrap(session, "send_request", _send_request, always=True)
        wrap(session, "send_notification", _notify)


async def _enter(method: Any, session: Any, /) -> Any:
    dispatcher = getattr(session, "_dispatcher", None)
    server = server_behind(getattr(dispatcher or session, "_write_stream", None))
    setattr(session, _SERVER, server)
    if dispatcher is not None:
        dispatcher.send_raw_request = partial(_send_raw, server, dispatcher.send_raw_request)
        dispatcher.notify = partial(_notify, dispatcher.notify)
    # The session's tasks belong to no run: a server's requests are part of the call they serve.
    with in_scope(None):
        return await method(session)


async def _send_raw(
    server: ServerId, send: Any, /, method: str, params: Json, *rest: Any, **named: Any
) -> Json:
    return await _request(
        server, method, params or {}, partial(send, method, params, *rest, **named)
    )


async def _send_request(
    method: Any, session: Any, /, request: Any, result_type: Any, *rest: Any, **named: Any
) -> Any:
    results = []

    async def send() -> Json:
        results.append(await method(session, request, result_type, *rest, **named))
        return results[0].model_dump(by_alias=True, mode="json", exclude_unset=True)

    asked = request.model_dump(by_alias=True, mode="json", exclude_none=True)
    server = getattr(session, _SERVER, ServerId())
    answer = await _request(server, asked["method"], asked.get("params") or {}, send)
    return results[0] if results else result_type.model_validate(answer)


async def _notify(method: Any, /, *args: Any, **kwargs: Any) -> None:
    await unless_replaying(_send_unrecorded, _acknowledge)(partial(method, *args, **kwargs))


def _error_class() -> Any:
    exceptions = sys.modules["mcp.shared.exceptions"]
    return getattr(exceptions, "MCPError", None) or exceptions.McpError


async def _request(server: ServerId, method: str, params: Json, send: _SendRequest) -> Json:
    if method in _AMBIENT:
        question = Question(f"{method} {params.get('cursor') or ''}".strip(), *server)
        return await unless_replaying(
            partial(_send_ambient, question, send), partial(_replay_ambient, question)
        )()
    if method in _HOUSEKEEPING:
        return await unless_replaying(_send_unrecorded, _acknowledge)(send)
    return await ainvoke(partial(_step, method, params), send, _CODEC)


def _step(method: str, params: Json) -> ToolInvocation:
    # A server's `readOnlyHint` is not trusted, because `--on-miss live` would then run the tool.
    if method == "tools/call":
        given = {"inputResponses": params["inputResponses"]} if "inputResponses" in params else {}
        call = ToolSpec(params["name"]).call((params.get("arguments") or {}) | given)
        return replace(call, as_result=_as_tool_result)
    arguments = {name: value for name, value in params.items() if name not in _VOLATILE}
    return ToolSpec(method, effect="read" if method in _READS else None).call(arguments)


def _as_tool_result(value: Any) -> Json:
    """What a server would send if its tool returned this value."""
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        return value
    plain = store(value).value
    return {
        "content": [{"type": "text", "text": plain if isinstance(plain, str) else dumps(plain)}],
        "structuredContent": plain if isinstance(plain, dict) else {"result": plain},
        "isError": False,
        "resultType": "complete",
    }


async def _send_unrecorded(send: _SendRequest) -> Json:
    with in_scope(None):
        return await send()


async def _acknowledge(send: _SendRequest) -> Json:
    return {"resultType": "complete"}


async def _send_ambient(question: Question, send: _SendRequest) -> Json:
    try:
        result = await _send_unrecorded(send)
    except _error_class() as error:
        # An older server refuses `server/discover`, and the client goes on from there.
        current_state().ambient.record(question, {"error": error.error.model_dump(mode="json")})
        raise
    current_state().ambient.record(question, {"result": result})
    return result


async def _replay_ambient(question: Question) -> Json:
    if (answer := current_state().ambient.replay(question)) is None:
        return await _unanswered(question)
    if "error" in answer:
        error = answer["error"]
        if _error_class().__name__ == "McpError":
            raise _error_class()(mcp_types().ErrorData(**error))
        raise _error_class()(error["code"], error["message"], error.get("data"))
    return answer["result"]


async def _unanswered(question: Question) -> Json:
    async def refuse() -> Json:
        raise RefusedError(
            f"No recording holds this MCP server's answer to {question.what}, and a replay "
            "reaches no server. Connect in --setup or in the agent, not at import, and record "
            "again if the server is new."
        )

    if current_scope() is None:
        await refuse()
    # A step that no recording has, so that the attempt ends as it does at any other miss.
    return await ainvoke(lambda: ToolSpec(f"mcp:{question.what}", "value").call({}), refuse)
