"""Decides whether a tool that a model asked for would really run, and warns of it once."""

import json
import sys
from collections.abc import Callable, Collection
from functools import partial

from replay_engine.adapters import registry
from replay_engine.calls import CAPTURE_VERSION, ModelInvocation
from replay_engine.capture.project import has_plain_function, unrelated_functions
from replay_engine.capture.tools import code_of_tools, declared_tools
from replay_engine.providers import prompt_of
from replay_engine.providers.neutral import Reply, ToolCall
from replay_engine.recording.counters import logger
from replay_engine.recording.journal import OpenStep
from replay_engine.rules import Rules
from replay_engine.runs.details import RunDetails
from replay_engine.runs.tool_requests import ToolRequest, ToolRequests

_MAX_REMEMBERED = 1000

_examined: set[str] = set()
"""The tools that this process has warned of, or has found to be captured."""


def remedy(name: str) -> str:
    """What to do about a tool that is not captured."""
    return (
        "Put @tool on it and record again. If it touches nothing, set "
        f'{json.dumps(name)} = {{ effect = "none" }} in [tool.replay-engine.tools]'
    )


def is_contained(
    name: str, rules: Rules, details: RunDetails, version: int = CAPTURE_VERSION
) -> bool:
    """Whether the tool is captured in this process, or is declared to have no effect.

    Adapters that came after the `CAPTURE_VERSION` given do not count.
    """
    return (
        rules.declared_effect(name) == "none"
        or any(spec.name == name for spec in declared_tools())
        or name in _mcp_tools(details)
        or registry.is_framework_tool(name, version)
    )


def why_it_would_run(
    request: ToolRequest, rules: Rules, details: RunDetails, version: int = CAPTURE_VERSION
) -> str | None:
    """Why a replay would really run the tool of a request that has no step, or `None`.

    The text completes "the tool refund, which ...".
    """
    if place := _plain_namesake(request.call, rules):
        return f"may be the plain function at {place}"
    if _has_code(request) and not is_contained(request.call.name, rules, details, version):
        return "no step records"
    return None


def _has_code(request: ToolRequest) -> bool:
    """Whether anything suggests that the agent has code behind a request that no step answers.

    A run's last call is often structured output, and a model may invent a tool's name.
    """
    offered = [tool.name for tool in request.prompt().tools]
    if request.went_on and (request.call.name in offered or not offered):
        return True
    return is_plain_function(request.call)


def is_plain_function(call: ToolCall) -> bool:
    return has_plain_function(call.name, _argument_names(call))


def _plain_namesake(call: ToolCall, rules: Rules) -> str | None:
    """The file and line of a plain function that the call may mean, in place of its `@tool`."""
    if rules.declared_effect(call.name) == "none":
        return None
    module, _, function = (rules.stub(call.name) or "").partition(":")
    stub = getattr(getattr(sys.modules.get(module), function, None), "__code__", None)
    found = unrelated_functions(call.name, _argument_names(call), code_of_tools(call.name))
    places = [f"{code.co_filename}:{code.co_firstlineno}" for code in found if code != stub]
    # A framework's tool may be made from a plain function, which is captured all the same.
    return places[0] if places and not registry.is_framework_tool(call.name) else None


class UnrecordedToolWatch:
    """Follows a run that is being recorded, on the writer thread. Call `warn` at its end."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._requests = ToolRequests()
        self._is_sound = True
        self._entered: set[int | None] = {None}

    def call(self, step: OpenStep) -> None:
        event = step.event
        if event.parent not in self._entered:
            return
        if isinstance(step.call, ModelInvocation):
            self._requests.model_call(event.agent, partial(prompt_of, step.call))
        elif event.step_kind == "tool":
            self._requests.tool_call(event.name, event.agent)
            self._entered |= {event.step} if event.live else set()

    def reply(self, step: OpenStep, reply: Reply) -> None:
        if step.event.parent in self._entered and isinstance(step.call, ModelInvocation):
            prompt = partial(prompt_of, step.call)
            self._requests.model_reply(step.index, step.event.agent, reply, prompt)

    def follow(self, check: Callable[..., None], *arguments: object) -> None:
        """Runs one of its other methods. They only advise, so a failure must not cost the run."""
        try:
            check(*arguments)
        except Exception:
            self._is_sound = False
            logger.debug("The check for unrecorded tools failed.", exc_info=True)

    def found_none(self) -> bool:
        return self._is_sound and not self._requests.unrecorded()

    def warn(self, details: RunDetails) -> None:
        for request in self._requests.unrecorded():
            name = request.call.name
            if name in _examined or len(_examined) >= _MAX_REMEMBERED:
                continue
            _examined.add(name)
            if why_it_would_run(request, self._rules, details):
                logger.warning(
                    "The model asked for the tool %r, and no step records it, so a replay will "
                    "stop there. %s.",
                    name,
                    remedy(name),
                )


def _argument_names(call: ToolCall) -> Collection[str]:
    return call.arguments if isinstance(call.arguments, dict) else ()


def _mcp_tools(details: RunDetails) -> set[str]:
    lists = (entry.answers for entry in details.ambient if entry.what.startswith("tools/list"))
    results = (answer.get("result", {}) for answers in lists for answer in answers)
    return {tool.get("name") for result in results for tool in result.get("tools", ())}
