"""Stops an attempt before the agent gets an answer that asks for a tool which is not captured."""

from functools import cache, cached_property, partial

from replay_engine.calls import CAPTURE_VERSION, ModelInvocation
from replay_engine.providers import prompt_of
from replay_engine.providers.neutral import Prompt, Reply, ToolCall
from replay_engine.recording.unrecorded import (
    is_contained,
    is_plain_function,
    remedy,
    why_it_would_run,
)
from replay_engine.rules import Rules
from replay_engine.runs.code import FINAL_ANSWER, called_functions
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep
from replay_engine.runs.tool_requests import (
    ToolRequest,
    ToolRequests,
    looks_like_hand_off,
    requested_calls,
    tool_requests,
)


class ToolGuard:
    """One for each attempt. Each check gives the stop for an answer, or `None` if it is safe."""

    def __init__(self, baseline: Run, rules: Rules) -> None:
        self._baseline, self._rules = baseline, rules

    def check_recorded(self, step: ModelStep) -> Stop | None:
        for request in self._unrecorded:
            if request.step == step.index and (fault := self._why_it_would_run(request)):
                return _stop(request.call, f"step {step.index} asks for", fault)
        for call in step.tool_calls if self._once_decorated else ():
            if self._lost_its_capture(call):
                return _stop(call, f"step {step.index} asks for", "is no longer captured")
        return None

    def check_live(self, call: ModelInvocation, reply: Reply) -> Stop | None:
        prompt = cache(partial(prompt_of, call))
        for asked in requested_calls(reply, prompt):
            unknown = not self._is_known(asked.name) and self._may_run(asked, reply, prompt())
            if unknown or self._lost_its_capture(asked):
                return _stop(asked, "the live model asked for", "is not captured")
        return None

    @cached_property
    def _requests(self) -> ToolRequests:
        return tool_requests(self._baseline)

    @cached_property
    def _unrecorded(self) -> list[ToolRequest]:
        return (
            [] if self._baseline.typed_details.all_tools_recorded else self._requests.unrecorded()
        )

    @cached_property
    def _once_decorated(self) -> set[str]:
        """The tools that had a decorator when they were recorded, and had none as this began."""
        details = self._baseline.typed_details
        decorated = details.tool_code.keys() - details.dispatched
        return {name for name in decorated if not self._is_contained(name)}

    @property
    def _capture_version(self) -> int:
        imported = self._baseline.origin is not None
        return CAPTURE_VERSION if imported else self._baseline.typed_details.capture_version

    def _is_contained(self, name: str) -> bool:
        return is_contained(name, self._rules, self._baseline.typed_details, self._capture_version)

    def _lost_its_capture(self, call: ToolCall) -> bool:
        """Whether a tool that had a decorator when it was recorded is now a plain function."""
        lost = call.name in self._once_decorated and not self._is_contained(call.name)
        return lost and is_plain_function(call)

    def _why_it_would_run(self, request: ToolRequest) -> str | None:
        details = self._baseline.typed_details
        return why_it_would_run(request, self._rules, details, self._capture_version)

    def _is_known(self, name: str) -> bool:
        """Whether the recording, or else this process, shows that the tool does no harm."""
        requests = self._requests
        if own := [one for one in self._unrecorded if one.call.name == name]:
            return not any(map(self._why_it_would_run, own))
        if name in requests.requested or name in requests.made or self._is_contained(name):
            return True
        # A tool that has steps and no declaration goes through `call_tool`, and so do its peers.
        return not all(map(self._is_contained, requests.requested & requests.made))

    def _may_run(self, call: ToolCall, reply: Reply, prompt: Prompt) -> bool:
        if looks_like_hand_off(call):
            return False
        if is_plain_function(call):
            return True
        if reply.tool_calls:
            offered = any(tool.name == call.name for tool in prompt.tools)
            return offered and call.name != prompt.forced_tool
        return call.arguments is not None or self._runs_code(reply)

    def _runs_code(self, reply: Reply) -> bool:
        """Whether the agent runs its model's code, as opposed to showing it to its user."""
        replies = (step.reply for step in self._baseline.steps if isinstance(step, ModelStep))
        if any(FINAL_ANSWER in called_functions(one.text) for one in (reply, *replies)):
            return True
        return bool(self._requests.requested & self._requests.made)


def _stop(call: ToolCall, asks: str, fault: str) -> Stop:
    why = f"{asks} the tool {call.name}, which {fault}, so it would really run"
    return Stop("unrecorded_tool", f"{why}. {remedy(call.name)}")
