"""Each example records against a loopback server, and replays with no server, key or tool."""

import sys
import types

import pytest

from replay_engine import flush, list_runs, load_run, replay_run
from tests.support.examples import as_in_a_worker
from tests.support.model_server import Say
from tests.support.needs import ROOT

FOLDER = ROOT / "examples" / "sdks"
LOOP = [Say(calls=[("get_order", {"order_id": "A7"})]), "It has shipped."]
ARGUMENT = ('["order_id"])', '["order_id"].lower())', "arguments_changed")
EXAMPLES = {
    "openai_chat": (LOOP, ARGUMENT),
    "openai_responses": (LOOP, ARGUMENT),
    "anthropic_messages": (LOOP, ARGUMENT),
    "bedrock_converse": (LOOP, ARGUMENT),
    "gemini": (LOOP, ("@tool(", '@tool(name="find_order", ', "tool_changed")),
    "embeddings": (["", "It has shipped."], ("min(", "max(", "arguments_changed")),
}


def load(name, monkeypatch, *edits, module_name="example"):
    source = (FOLDER / f"{name}.py").read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new, 1)
    module = types.ModuleType(module_name)
    monkeypatch.setitem(sys.modules, "example", module)
    exec(compile(source, f"{name}.py", "exec"), vars(module))
    return module


def test_every_example_is_tested():
    assert {path.stem for path in FOLDER.glob("*.py")} == EXAMPLES.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_records_replays_and_shows_a_change(name, model_server, monkeypatch, capsys):
    script, (old, new, found) = EXAMPLES[name]
    model_server.script = list(script)
    load(name, monkeypatch, module_name="__main__")
    assert capsys.readouterr().out == "It has shipped.\n"
    assert flush()
    [run] = [load_run(entry.id) for entry in list_runs()]
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]

    model_server.stop()
    for variable in model_server.environment:
        if "KEY" in variable:
            monkeypatch.delenv(variable)

    def replayed(*edits):
        no_tools = '\n    return {"id"' if name != "embeddings" else '\n    return f"{title}'
        edits += ((no_tools, "\n    raise SystemExit('executed')" + no_tools),)
        with as_in_a_worker(run):
            return replay_run(run, load(name, monkeypatch, *edits).support)

    def first(result):
        return result.verdict, result.divergences[0].type, result.divergences[0].step

    assert replayed().verdict == "identical"
    assert first(replayed((old, new))) == ("diverged", found, 2)
    prompt_step = 3 if name == "embeddings" else 1
    assert first(replayed(("You answer", "You dodge"))) == (
        "diverged",
        "request_changed",
        prompt_step,
    )
