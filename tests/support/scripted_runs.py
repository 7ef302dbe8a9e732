"""Runs written line by line, for tests of what reads them."""

import itertools
import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from replay_engine.calls import (
    Ending,
    ModelInvocation,
    Outcome,
    Request,
    Response,
    ToolInvocation,
)
from replay_engine.clock import new_id
from replay_engine.consumers.cli import cli
from replay_engine.log import open_log
from replay_engine.log.protocol import Entry
from replay_engine.recording.journal import Journal, StepPosition
from replay_engine.runs.run import fold
from replay_engine.schemas.trace import UNSEQUENCED, Tagged
from replay_engine.settings import load_settings
from replay_engine.stored import Raised, Stored

EPOCH_US = 1_780_000_000_000_000
MODEL = "gpt-4o-2024-08-06"

_seconds = itertools.count()


class Script:
    """Each method adds to the run, and returns the script."""

    def __init__(self, name="support", question="Where is order A1?", tags=None, at=None, id=None):
        self.at = at or EPOCH_US + next(_seconds) * 1_000_000
        self.id = id or new_id(self.at)
        self.events = []
        self.messages = [
            {"role": "system", "content": "Help the customer."},
            {"role": "user", "content": question},
        ]
        self.journal = Journal(self.id, self.events.append)
        self.journal.start(name, Stored({"question": question}), tags=tags, at=self.at)

    def model(self, text=None, calls=(), model=MODEL, revision=MODEL, temperature=0, **place):
        request = {"model": model, "messages": self.messages}
        if temperature is not None:
            request["temperature"] = temperature
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for number, (name, arguments) in enumerate(calls)
            ]
        reply = {
            "model": revision,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10},
        }
        url = "https://models.example/v1/chat/completions"
        call = ModelInvocation("openai-chat", Request("POST", url, json.dumps(request).encode()))
        step = self.journal.call(call, StepPosition(**place), at=self.tick())
        response = Response(200, json.dumps(reply).encode(), {"content-type": "application/json"})
        self.journal.answer(step, Outcome(response=response), at=self.tick())
        self.messages = [*self.messages, message]
        return self

    def begin(self, name, arguments=None, effect="read", live=False, **place):
        """Starts a tool call, and returns its step for `finish`."""
        call = ToolInvocation(name, Stored(arguments or {}), effect=effect, live=live)
        return self.journal.call(call, StepPosition(**place), at=self.tick())

    def finish(self, step, result="done", **outcome):
        stored = result if isinstance(result, Stored) else Stored(result)
        self.journal.answer(step, Outcome(result=stored, **outcome), at=self.tick())
        told = {"role": "tool", "tool_call_id": "call_0", "content": json.dumps(stored.value)}
        self.messages = [*self.messages, told]
        return self

    def tool(self, name, arguments=None, result="done", **more):
        return self.finish(self.begin(name, arguments, **more), result)

    def end(self, output="It has shipped."):
        self.journal.end(Ending("ok", Stored(output)), at=self.tick())
        return self

    def fail(self, message="out of stock"):
        self.journal.end(Ending("failed", error=Raised("ValueError", message)), at=self.tick())
        return self

    def late_tag(self, **tags):
        return Tagged(run_id=self.id, seq=UNSEQUENCED, timestamp_us=self.tick(), tags=tags)

    def tick(self):
        self.at += 5_000
        return self.at

    @property
    def run(self):
        return fold(self.events)


def healthy(*tools, **start):
    """A whole run that calls each tool as the model asks."""
    script = Script(**start)
    for name in tools or ["get_order"]:
        script.model(calls=[(name, {"id": "A1"})]).tool(name, {"id": "A1"}, {"total": 10})
    return script.model("It has shipped.").end()


def nested_run():
    """A failed run with a tool that has a child step, and two sub-agents."""
    script = Script("planner").model(calls=[("research", {"q": "May"}), ("mail", {"to": "ann"})])
    research = script.begin("research", {"q": "May"})
    script.model("Warm.", parent=2, agent="researcher")
    script.finish(research, "warm", state={"cart": Stored(["hat"])})
    return script.model("Go.", agent="writer").fail()


def store(*items, **flags):
    """Appends scripts and events to the log, and returns the settings that name it."""
    settings = load_settings(**flags)
    events = [event for item in items for event in getattr(item, "events", [item])]
    with closing(open_log(settings, create=True)) as log:
        log.append(settings.topic, events)
    return settings


def entries(events, first=0, partition=0, log_time_us=0):
    return [Entry(partition, n, event, log_time_us) for n, event in enumerate(events, first)]


def run_cli(*arguments, **options):
    """Runs the command line in this process. `.output` holds both `.stdout` and `.stderr`."""
    arguments = [str(argument) for argument in arguments]
    if not hasattr(CliRunner(), "mix_stderr"):
        return CliRunner().invoke(cli, arguments, **options)
    # Before click 8.2, a result has the two streams either apart or together.
    result = CliRunner(mix_stderr=False).invoke(cli, arguments, **options)
    out, err = result.stdout, result.stderr
    return SimpleNamespace(**vars(result), stdout=out, stderr=err, output=out + err)


@pytest.fixture
def command():
    """Runs the command line in this process. With `--json`, `.lines` is what it printed."""

    def invoke(*arguments, code=0):
        result = run_cli(*arguments, env={"COLUMNS": "120"})
        assert result.exit_code == code, result.output
        assert "Traceback" not in result.output or "--debug" in arguments
        if "--json" in arguments:
            result.lines = [json.loads(line) for line in result.stdout.splitlines()]
        return result

    return invoke
