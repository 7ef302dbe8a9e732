"""Canaries for the private names that the adapters rely on, and for how they are installed."""

import inspect
import subprocess
import sys
from functools import reduce
from importlib import import_module

import pytest

from replay_engine.adapters import builtin, patch, registry
from replay_engine.adapters.langgraph import graphs, interrupts

WRAPPED = {
    "agents.run_internal.session_persistence:_call_session_method": "method",
    "agents.run_internal.tool_actions:ComputerAction._execute_action_and_capture": "computer",
    "agents.run_internal.tool_actions:ApplyPatchAction.execute": "call",
    "agents.run_internal.tool_actions:CustomToolAction.execute": "call",
    "agents.run_internal.tool_actions:LocalShellAction.execute": "call",
    "agents.run_internal.tool_actions:ShellAction.execute": "call",
    "agents.run_internal.tool_execution:_invoke_function_tool_with_metadata": "function_tool",
    "agents.tool:_invoke_function_tool_with_metadata": "function_tool",
    "agents.tracing.processors:BatchTraceProcessor._export_batches": "self",
    "langchain_core.messages.base:ensure_id": "id_val",
    "langchain_core.tools:BaseTool.arun": "tool_call_id",
    "langchain_core.tools:BaseTool.run": "tool_call_id",
    "langchain_core.tools:StructuredTool._arun": "config",
    "langchain_core.tools:StructuredTool._run": "config",
    "langgraph.pregel._messages:_new_id": "index",
    "langgraph.pregel.main:Pregel._resolve_checkpointer": "config",
    "mcp.client.session:ClientSession.__aenter__": "self",
    "pydantic_ai.toolsets:FunctionToolset.call_tool": "name tool_args ctx tool",
}
USED = [
    "agents.items:ItemHelpers._convert_tool_output",
    "agents.memory.session:_current_history_window",
    "agents.run_internal.tool_actions:ComputerAction._iter_actions",
    "agents.tool:FunctionTool._agent_instance",
    "agents.tool:FunctionTool._is_agent_tool",
    "agents.tool:FunctionTool._mcp_server_ref",
    "agents.tool:_FailureHandlingFunctionToolInvoker",
    "langchain_core.tools.base:BaseTool._filter_injected_args",
    "langchain_core.tools.base:_format_output",
    "langchain_core.tools.base:_get_runnable_config_param",
    "langgraph.checkpoint.serde.types:_TranscriptWrite",
    "pydantic_ai.messages:tool_return_ta",
    *(
        f"{module}:{name}"
        for module, names in graphs._OWN_CLASSES.items()
        for name in names.split()
    ),
]


def find(target):
    registry.install()
    module, _, path = target.partition(":")
    return reduce(getattr, path.split("."), import_module(module))


@pytest.mark.parametrize("target", WRAPPED)
def test_a_hook_is_there_and_is_wrapped(target):
    hook = find(target)
    assert getattr(hook, "__func__", hook) in patch._wrappers
    assert set(WRAPPED[target].split()) <= inspect.signature(hook).parameters.keys()


def test_the_private_names_that_adapters_read_are_there():
    assert len([find(target) for target in USED]) == len(USED)
    assert find("langgraph._internal._constants:CONFIG_KEY_SCRATCHPAD") == interrupts._SCRATCHPAD


@pytest.mark.parametrize(
    "target", ["stdio:stdio_client", "sse:sse_client", "streamable_http:streamable_http_client"]
)
def test_an_mcp_transport_is_replaced_from_within(target):
    (cell,) = find(f"mcp.client.{target}").__closure__
    assert cell.cell_contents.__module__ == "replay_engine.adapters.mcp.transports"


def test_every_watched_module_exists():
    watched = [name for one in builtin.FIRST for name in one.patches if name != "uvloop"]
    assert [import_module(name).__name__ for name in watched] == list(watched)
    assert [one for one in registry.loaded_libraries() if one.problem] == []


def test_a_checkpointer_has_no_method_that_a_replay_would_leave_real():
    saver = find("langgraph.checkpoint.base:BaseCheckpointSaver")
    methods = {name: m for name, m in vars(saver).items() if inspect.isfunction(m)}
    unwrapped = {name for name, method in methods.items() if method not in patch._wrappers}
    assert unwrapped == {"__init__", "get", "aget", "get_next_version"}


def test_an_agent_without_a_framework_imports_none():
    program = (
        "import re, sys; from replay_engine import agent; agent(lambda: 1)();"
        "print([m for m in sys.modules if m.startswith(('lang', 'agents', 'mcp', 'pydantic_ai'))"
        " or re.match(r'replay_engine.adapters.(lang|mcp|openai|pydantic|tools|storage)', m)])"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (printed.stdout, printed.stderr) == ("[]\n", "")


def test_a_method_that_a_tracing_library_has_replaced_with_a_proxy_still_gets_its_self():
    class Proxy:
        def __get__(self, instance, owner):
            return self if instance is None else lambda: instance

        def __call__(self, *args):
            raise TypeError("The proxy was not bound.")

    class Client:
        send = Proxy()

    patch.wrap(Client, "send", lambda method, client: method(client), always=True)

    assert (client := Client()).send() is client
