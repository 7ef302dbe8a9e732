"""The tests that a framework's adapter must pass. Derive a test class from `AdapterContract`:

class TestAcme(AdapterContract):
    adapter = ADAPTER

    def ask(self, base_url, instructions, tool, question):
        return acme.Agent(acme.Model(base_url), instructions, [acme.tool(tool)]).run(question)
"""

import inspect
import json
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

import replay_engine
from replay_engine.adapters import Adapter, patch, registry
from replay_engine.jsontext import Json
from replay_engine.recording import setup
from replay_engine.runs.run import Run

_INSTRUCTIONS, _QUESTION = "You answer questions about orders.", "Where is order A7?"
_RESULT, _ANSWER = "A7 is in Lisbon", "It has shipped."


class AdapterContract:
    """Records an agent against a scripted model on loopback, and replays it with that stopped."""

    adapter: Adapter

    def ask(self, base_url: str, instructions: str, tool: Callable[..., Any], question: str) -> Any:
        """Builds an agent on the framework, runs it, and returns the framework's own result.

        The model speaks OpenAI Chat Completions at `base_url`, with any name and key. `tool` is a
        plain function, `get_order(order_id: str) -> str`. This method may be `async`.
        """
        raise NotImplementedError

    @pytest.fixture(autouse=True)
    def _isolated(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
        monkeypatch.setenv("REPLAY_ENGINE_LOG", str(tmp_path / "log.db"))
        setup.reset()
        registry.install()
        registry.register(self.adapter)
        self._model, self._calls = _ScriptedModel(), list[str]()
        yield
        self._model.stop()
        setup.reset()

    def test_the_installed_version_is_captured(self) -> None:
        self._record(self._tool())
        status = registry.status_of(self.adapter)
        assert status is not None, "No module that the adapter patches has been imported."
        assert status.problem is None, status.problem

    def test_recording_changes_no_request(self) -> None:
        _finish(self.ask(self._model.url, _INSTRUCTIONS, self._tool(), _QUESTION))
        plain, self._model.requests = self._model.requests, []
        self._record(self._tool())
        assert self._model.requests == plain
        assert self._calls == ["A7", "A7"]

    def test_a_tool_call_is_one_step(self) -> None:
        run = self._record(self._tool())
        steps = [step for step in run.steps if step.kind == "tool"]
        assert [(step.name, step.arguments) for step in steps] == [
            ("get_order", {"order_id": "A7"})
        ]
        assert (run.status, run.stored_output.lost) == ("ok", {})

    def test_an_unchanged_agent_is_identical_and_runs_no_tool(self) -> None:
        result = self._replay(self._record(self._tool()), self._tool())
        assert (result.verdict, result.reason) == ("identical", None)

    def test_a_tools_exception_is_raised_again(self) -> None:
        run = self._record(self._tool(fails=True))
        assert "failed" in [step.status for step in run.steps if step.kind == "tool"]
        result = self._replay(run, self._tool(fails=True))
        assert (result.verdict, result.reason) == ("identical", None)

    def test_a_declared_tool_is_still_one_step(self) -> None:
        declared = replay_engine.tool(effect="read")(self._tool())
        run = self._record(declared)
        assert [step.call.effect for step in run.steps if step.kind == "tool"] == ["read"]
        assert self._replay(run, declared).verdict == "identical"

    def test_a_changed_prompt_diverges(self) -> None:
        result = self._replay(self._record(self._tool()), self._tool(), "You dodge questions.")
        assert (result.verdict, result.divergences[0].type) == ("diverged", "request_changed")

    def test_a_call_with_no_recorded_answer_ends_the_attempt(self) -> None:
        renamed = replay_engine.tool(name="fetch_order")(self._tool())
        result = self._replay(self._record(self._tool()), renamed)
        assert result.candidate.stop is not None
        assert (result.verdict, result.candidate.stop.kind) == ("diverged", "miss")

    def test_a_run_passes_a_method_that_shows_the_framework_in_use(self) -> None:
        used: list[Any] = []
        undo: list[Callable[[], None]] = []
        with patch.collecting_undo(undo):
            for target in self.adapter.used_through:
                import_module(target.partition(":")[0])
                owner, _, name = target.rpartition(".")
                kind = pkgutil.resolve_name(owner)
                patch.replace_attribute(
                    kind, name, _NotedMethod(inspect.getattr_static(kind, name), used)
                )
        try:
            self._record(self._tool())
        finally:
            while undo:
                undo.pop()()
        assert used or not self.adapter.used_through

    def _tool(self, *, fails: bool = False) -> Callable[..., Any]:
        def get_order(order_id: str) -> str:
            """Looks up an order.

            Args:
                order_id: The order's id.
            """
            self._calls.append(order_id)
            if fails:
                raise LookupError(_RESULT)
            return _RESULT

        return get_order

    def _agent(self, tool: Callable[..., Any], instructions: str) -> Callable[[str], Any]:
        def contract(question: str) -> Any:
            return self.ask(self._model.url, instructions, tool, question)

        return replay_engine.agent(contract)

    def _record(self, tool: Callable[..., Any]) -> Run:
        with suppress(LookupError):
            _finish(self._agent(tool, _INSTRUCTIONS)(_QUESTION))
        assert replay_engine.flush()
        return replay_engine.load_run(next(replay_engine.list_runs()).id)

    def _replay(
        self, run: Run, tool: Callable[..., Any], instructions: str = _INSTRUCTIONS
    ) -> replay_engine.Result:
        self._model.stop()
        self._calls.clear()
        result = replay_engine.replay_run(run, self._agent(tool, instructions))
        assert not self._calls, "The tool really ran in a replay."
        return result


class _NotedMethod:
    """Takes a method's place in its class, and adds it to a list whenever it is looked up."""

    def __init__(self, method: Any, used: list[Any]) -> None:
        self._method, self._used = method, used

    def __get__(self, instance: Any, owner: type) -> Any:
        self._used.append(self._method)
        return self._method.__get__(instance, owner)


def _finish(result: Any) -> Any:
    import asyncio

    return asyncio.run(result) if asyncio.iscoroutine(result) else result


class _ScriptedModel(ThreadingHTTPServer):
    """Asks for `get_order`, and answers once it has seen the result."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _ChatHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[Json] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _ChatHandler(BaseHTTPRequestHandler):
    server: _ScriptedModel

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        message, streams = _next_message(body), bool(body.get("stream"))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "delta" if streams else "message": message, "finish_reason": finish}
        answer = {"id": "chatcmpl-1", "created": 1, "model": body["model"], "choices": [choice]}
        answer["object"] = "chat.completion.chunk" if streams else "chat.completion"
        answer["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        text = f"data: {json.dumps(answer)}\n\ndata: [DONE]\n\n" if streams else json.dumps(answer)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _next_message(body: Json) -> Json:
    """Calls tools in the provider's way if the request offers any, and otherwise as ReAct text."""
    offered = [tool["function"]["name"] for tool in body.get("tools") or ()]
    roles = [message["role"] for message in body["messages"]]
    has_result = "tool" in roles or _RESULT in json.dumps(body["messages"])
    if not offered:
        action = 'Action: get_order\nAction Input: {"order_id": "A7"}'
        text = f"Final Answer: {_ANSWER}" if has_result else action
        return {"role": "assistant", "content": f"Thought: I can help.\n{text}"}
    if has_result and "final_answer" not in offered:
        return {"role": "assistant", "content": _ANSWER}
    name, given = (
        ("final_answer", {"answer": _ANSWER}) if has_result else ("get_order", {"order_id": "A7"})
    )
    function = {"name": name, "arguments": json.dumps(given)}
    call = {"index": 0, "id": f"call_{len(roles)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
