"""Observes the public surface of the installed replay-engine, by using it.

    python -m tests.compatibility.surface tests/compatibility/surfaces/VERSION.json

Run that once for each release, with the release installed. `test_surface.py` runs it again on
today's code and compares. Exports, commands and flags are discovered. A new route, setting,
`--json` output or keyword of `replay_run` needs a line here.
"""

import asyncio
import json
import os
import shutil
import sys
import time
import traceback
import typing
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from unittest import mock

import click
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import replay_engine
from replay_engine.consumers.cli import main
from tests.compatibility import describe, shop
from tests.compatibility.commands import (
    PATIENCE_S,
    background,
    cli,
    closed_port,
    dashboard,
    empty_project,
    get,
    python,
    wait_for,
)
from tests.support.model_server import ModelServer

DEMO = "replay_engine.consumers.demo"


def exports():
    values = {name: getattr(replay_engine, name) for name in replay_engine.__all__}
    classes = [value for value in values.values() if isinstance(value, type)]
    for name, value in values.items():
        if value in classes:
            yield from describe.cls(f"python {name}", value, classes)
        elif members := typing.get_args(value):
            yield f"python {name}", {"members": [member.__name__ for member in members]}
        else:
            yield from describe.function(f"python {name}", value)


def commands():
    # `main` is documented and the click group behind it is not, so catch the group as it starts.
    with mock.patch.object(click.Command, "main", autospec=True) as started, suppress(SystemExit):
        main([])
    yield from describe.command("command replay-engine", started.call_args.args[0])


def returned_objects():
    """What the exported functions return, where the class itself is not exported."""
    entry, failed = replay_engine.list_runs()
    run = replay_engine.load_run(entry.id)
    model_step = next(step for step in run.steps if step.kind == "model")
    result = replay_engine.replay_run(run, shop.faulty)
    active = []
    replay_engine.replay_run(run, lambda question: active.append(replay_engine.current_run()))
    for name, value in {
        "list_runs() entry": entry,
        "Run.error": replay_engine.load_run(failed.id).error,
        "Run.stop": result.candidate.stop,
        "ModelStep.usage": model_step.usage,
        "ModelStep.tool_calls item": model_step.tool_calls[0],
        "Result.event": result.event,
        "Result.divergences item": result.divergences[0],
        "current_run()": active[0],
    }.items():
        yield from describe.instance(f"python {name}", value)
    yield from describe.function("python current_run().tag", active[0].tag)


def replay_keywords():
    """`replay_run` takes `**options`, so its signature does not show them."""
    run = replay_engine.load_run(next(replay_engine.list_runs()).id)
    Path("prompt.txt").write_text("Help more.")
    for mode, keyword, value in [
        *(("offline", "on_miss", value) for value in ("stop", "error", "live")),
        *(("offline", "compare", value) for value in ("exact", "decisions", "effects")),
        ("offline", "judge", lambda recorded, candidate: True),
        ("offline", "timeout", 600),
        ("offline", "allow_host", [os.environ["OPENAI_BASE_URL"].split("/")[2]]),
        ("offline", "break_at", 3),
        ("offline", "break_on_divergence", True),
        ("live", "fork_at", 3),
        ("live", "model", "another"),
        ("live", "system_prompt", "Help more."),
        ("live", "system_prompt", Path("prompt.txt")),
        ("live", "base_url", os.environ["OPENAI_BASE_URL"]),
        ("live", "set", {"temperature": 0}),
        ("live", "only", "stand-in"),
        ("live", "max_calls", 10),
        ("live", "allow_provider_tools", True),
        ("stepwise", "repeat", 2),
    ]:
        shown = value if keyword in ("on_miss", "compare") else type(value).__name__
        options = {"mode": mode, keyword: value}
        with suppress(replay_engine.UsageError, TypeError):
            replay_engine.replay_run(run, shop.support, **options)
            yield f"python replay_run({keyword}={shown})", {}
        with suppress(replay_engine.UsageError, TypeError):
            asyncio.run(replay_engine.areplay_run(run, shop.support, **options))
            yield f"python areplay_run({keyword}={shown})", {}


def json_output():
    """The keys and the exit code of each command that ends by itself."""
    first, second = (entry.id for entry in replay_engine.list_runs())
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]
    Path("chats.jsonl").write_text(json.dumps({"messages": chat}) + "\nnot JSON\n")
    for line in [
        "init",
        "list",
        "show FIRST",
        "show SECOND",
        "show FIRST --at 4",
        "show FIRST --at 6",
        "show no-such-run",
        "tag FIRST feedback=bad",
        "diff FIRST SECOND",
        "doctor",
        "export suite.avro",
        "export sample.avro --sample 1",
        "export nothing.avro --name nobody",
        "run --agent shop:faulty --replay-id faulty",
        "run --no-agent --mode stepwise --dry-run",
        "run --agent shop:support --suite suite.avro",
        "accept --suite suite.avro",
        "results",
        "report --replay faulty",
        "import chats.jsonl --topic imported",
        "ship",
        "demo",
    ]:
        words = line.replace("FIRST", first).replace("SECOND", second).split()
        output = cli(*words, "--json")
        yield f"exit code of {line}", {"value": output.code}
        yield from describe.documents(f"output of {line} --json", output.lines)


def spool_output():
    """`ship` with events waiting, for a broker that is down."""
    with closed_port() as port:
        down = {"REPLAY_ENGINE_LOG": f"kafka://127.0.0.1:{port}", "REPLAY_ENGINE_SPOOL": "waiting"}
        # A normal exit would wait for the broker.
        python("-c", "import os, shop; shop.support('Refund 1'); os._exit(0)", **down)
        output = cli("ship", "--timeout", 0.1, "--json", **down)
    yield "exit code of ship with a backlog", {"value": output.code}
    yield from describe.documents("output of ship --json with a backlog", output.lines)


def routes():
    run = next(replay_engine.list_runs()).id
    with dashboard() as url:
        group = json.load(get(f"{url}/api/replays/faulty/groups"))["items"][0]["key"]
        for route in [
            "/",
            "/replays/REPLAY",
            "/replays/REPLAY/groups/KEY",
            "/replays/REPLAY/runs/RUN",
            "/runs",
            "/runs/RUN",
            "/runs/RUN/steps/3",
            "/healthz",
            "/metrics",
            "/api/replays",
            "/api/replays/REPLAY",
            "/api/replays/REPLAY/groups",
            "/api/replays/REPLAY/runs",
            "/api/replays/REPLAY/runs?verdict=identical",
            "/api/replays/REPLAY/runs?group=KEY",
            "/api/replays/REPLAY/runs?group=none",
            "/api/replays/REPLAY/runs/RUN",
            "/api/runs",
            *(f"/api/runs?{name}=none" for name in ("text", "name", "tool", "model")),
            "/api/runs?status=failed",
            "/api/runs?since=2999-01-01",
            "/api/runs?tag=tier=none",
            "/api/runs?limit=1",
            "/api/runs?offset=1",
            "/api/runs?limit=none",
            "/api/runs/RUN",
            "/api/runs/RUN?replay=none",
            "/api/runs/RUN/steps",
            "/api/runs/RUN/steps?replay=none",
        ]:
            path = route.replace("REPLAY", "faulty").replace("KEY", group).replace("RUN", run)
            with get(url + path) as response:
                kind, body = response.headers.get_content_type(), response.read()
            properties = {"status": response.status, "content type": kind}
            if kind == "application/json":
                document = json.loads(body)
                yield from describe.documents(f"JSON of {route}", [document])
                # A parameter that was no longer read would show as a longer list.
                if "?" in route and "items" in document:
                    properties["items"] = len(document["items"])
            yield f"route {route}", properties
        yield from describe.metrics("metric of serve", get(f"{url}/metrics").read().decode())
        with get(f"{url}/api/events?replay=streamed") as stream:
            cli("run", "--agent", "shop:faulty", "--replay-id", "streamed")
            yield "route /api/events", {"content type": stream.headers.get_content_type()}
            yield from _server_sent_events(stream)


def _server_sent_events(stream):
    fields = {}
    deadline = time.monotonic() + PATIENCE_S
    for line in stream:
        assert time.monotonic() < deadline, "no summary came"
        name, _, value = line.decode().strip().partition(": ")
        if name:
            fields[name] = value
        elif "data" in fields:
            name = f"event {fields['event']} of /api/events"
            yield name, {"fields": sorted(fields.keys() & {"id", "event", "data"})}
            yield from describe.documents(name, [json.loads(fields["data"])])
            if fields["event"] == "summary":
                return
            fields = {}


def services():
    """The metrics, JSON output and log lines of the commands that keep going."""
    lines = {
        "consume replay": "consume replay --agent shop:faulty --replay-topic r1 --results-topic s1",
        "consume diff": "consume diff --replay-topic r1 --results-topic s1",
        "run --follow": "run --follow --agent shop:faulty --replay-topic r2 --results-topic s2",
        "ship --follow": "ship --follow",
    }
    for number in "12":
        cli("init", "--replay-topic", f"r{number}", "--results-topic", f"s{number}")
    with ExitStack() as stack:
        ports = {name: stack.enter_context(closed_port()) for name in lines}
    with ExitStack() as stack:
        started = {
            name: stack.enter_context(
                background(*line.split(), "--json", "--metrics-port", ports[name])
            )
            for name, line in lines.items()
        }
        for name, output in started.items():
            yield from describe.metrics(f"metric of {name}", _scrape(ports[name], output))
        for name in ("consume diff", "run --follow"):
            output = started[name]
            wait_for(lambda output=output: output().of_kind("verdict"))
            yield from describe.documents(f"output of {name} --json", output().lines)
        logged = map(json.loads, started["consume replay"]().stderr.split("\n")[:-1])
        assigned = next(line for line in logged if line["message"] == "assigned")
    yield f"logger {assigned['logger']}", {}
    yield from describe.documents("log line 'assigned'", [assigned])


def _scrape(port, output):
    """Waits until each metric has a sample, since only a sample shows the labels."""

    def complete():
        output()  # Fails if the command has exited.
        with suppress(OSError):
            text = get(f"http://127.0.0.1:{port}/metrics").read().decode()
            return all(family.samples for family in text_string_to_metric_families(text)) and text

    return wait_for(complete)


def import_paths():
    for point in distribution("replay-engine").entry_points:
        point.load()
        yield f"entry point {point.group} {point.name}", {"target": point.value}
    collector = import_module("replay_engine.consumers.metrics").RecorderCollector
    registry = CollectorRegistry()
    registry.register(collector())
    yield from describe.metrics("metric of RecorderCollector", generate_latest(registry).decode())
    yield (
        "python -m replay_engine.consumers.cli",
        {"exit code": python("-m", "replay_engine.consumers.cli", "--version").code},
    )
    python("-m", DEMO, "--every", 0, "--runs", 50, REPLAY_ENGINE_TOPIC="produced")
    recorded = cli("list", "--topic", "produced", "--json").lines
    yield f"python -m {DEMO} --every 0 --runs 50", {"runs": len(recorded)}
    yield "default of sample", {"runs kept of 50": len(recorded)}
    for name in ("support", "faulty"):
        target = getattr(import_module(f"{DEMO}.agents"), name)
        yield from describe.function(f"python {DEMO}.agents:{name}", target)


_SUITE_TEST = """
import pytest, shop

@pytest.mark.replay_suite("suite.avro", name="support", tags={"tier": "gold"}, status="ok")
def test_call(replay):
    assert replay(shop.support, compare="effects").candidate.output == replay.run.output

@pytest.mark.replay_suite("suite.avro", status="failed", compare="exact")
async def test_await(replay):
    await replay("shop:support")

@pytest.mark.replay_suite("suite.avro", status="ok")
def test_divergence(replay):
    replay(shop.faulty)
"""


def pytest_plugin():
    Path("test_suite.py").write_text(_SUITE_TEST)
    flags = ("-p", "replay_engine", "--strict-markers", "--verbose")
    output = python("-m", "pytest", *flags, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    text = output.stdout
    for entry in replay_engine.list_runs():
        text = text.replace(entry.id[-12:], "RUN")
    for line in text.splitlines():
        if line.startswith("test_suite.py::"):
            case, outcome = line.removeprefix("test_suite.py::").split()[:2]
            yield f"pytest case {case}", {"outcome": outcome}


def settings():
    """A setting counts as read if a command's output or exit code changes when it is set."""
    with closed_port() as port:
        kafka = f"list --log kafka://127.0.0.1:{port}"
        # Each value shows in the command's output, if only in an error.
        echoed = {
            "log": ("list", "other.db"),
            "topic": ("init --json", "other-traces"),
            "replay_topic": ("init --json", "other-replays"),
            "results_topic": ("init --json", "other-results"),
            "spool": ("ship --json", "other-spool"),
            "kafka_config": (kafka, "other.properties"),
            "agent": ("run", "other_agent"),
            "setup": ("run --agent shop:support", "other_setup"),
        }
        for name, (line, value) in echoed.items():
            outputs = _with_setting(name, value, line).items()
            places = [place for place, out in outputs if value in out.stdout + out.stderr]
            yield f"setting {name}", {"places": places}
        # The first value is accepted and the second refused. The registry is never contacted.
        checked = [
            ("schema_registry", f"http://127.0.0.1:{port}", "no URL"),
            ("spool_limit_mb", 0.5, -1),
            ("sample", 0.5, 2),
            ("strict", True, "perhaps"),
            ("ignore", ["a.b"], 1),
            ("mask", ["a+"], ["("]),
            ("redact", {"paths": ["a"], "patterns": ["a+"]}, {"patterns": ["("]}),
            ("tools", {"a*": {"effect": "none", "ignore": ["a"], "failure": "a+"}}, {"a": 1}),
        ]
        for name, good, bad in checked:
            accepted = _with_setting(name, good, "list")
            refused = _with_setting(name, bad, kafka if name == "schema_registry" else "list")
            places = [p for p in accepted if (accepted[p].code, refused[p].code) == (0, 2)]
            yield f"setting {name}", {"places": places}


def _with_setting(name, value, line):
    """Runs a command with the setting in a file, and again with it in its variable."""
    Path("pyproject.toml").write_text(f"[tool.replay-engine]\n{name} = {_toml(value)}\n")
    in_file = cli(*line.split())
    Path("pyproject.toml").unlink()
    variable = f"REPLAY_ENGINE_{name.upper()}"
    text = value if isinstance(value, str) else json.dumps(value)
    return {"pyproject.toml": in_file, variable: cli(*line.split(), **{variable: text})}


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_toml(item)}' for key, item in value.items()) + "}"
    return json.dumps(value)


_UNWRITABLE = """
import logging, shop
logging.basicConfig(format="logger %(name)s")
shop.support("Refund 1")
"""


def defaults_and_variables():
    files = {path.as_posix() for path in Path().rglob("*.db")}
    yield "default of log", {"files": sorted(files & {".replay-engine/log.db"})}
    yield "default of the topics", {"names": [t["topic"] for t in cli("init", "--json").lines]}
    [spool] = cli("ship", "--json").lines
    yield "default of spool", {"value": os.path.relpath(spool["path"])}
    unwritable = python("-c", _UNWRITABLE, REPLAY_ENGINE_LOG="shop.py/log.db")
    yield "default of strict", {"raises": unwritable.code != 0}
    for line in unwritable.stderr.splitlines():
        if line.startswith("logger "):
            yield line, {}

    Path("other.toml").write_text('[tool.replay-engine]\nredact = { paths = ["question"] }\n')
    variables = {"CONFIG": "other.toml", "COMMIT": "abc123", "REDACT_KEY": "k" * 32, "TOPIC": "v"}
    python("shop.py", "Refund 1", **{f"REPLAY_ENGINE_{k}": v for k, v in variables.items()})
    run = replay_engine.load_run(next(replay_engine.list_runs(topic="v")).id, topic="v")
    yield "variable REPLAY_ENGINE_COMMIT", {"commit": run.commit}
    yield "variable REPLAY_ENGINE_CONFIG", {"redacts": run.input["question"] != "Refund 1"}
    yield "variable REPLAY_ENGINE_REDACT_KEY", {"placeholder": run.input["question"]}


# In this order, because the later ones use the replays and the suite that `json_output` makes.
OBSERVERS = [
    exports,
    commands,
    json_output,
    spool_output,
    routes,
    services,
    pytest_plugin,
    settings,
    defaults_and_variables,
    import_paths,
    returned_objects,
    replay_keywords,
]


def observe():
    """Returns the surface, and whether it is whole. One observer's failure stops no other."""
    surface, whole = {}, True
    with empty_project(), ModelServer(shop.model) as server:
        os.environ.update(server.environment, PYTHONBREAKPOINT="0")
        shutil.copy(shop.__file__, "shop.py")
        python("shop.py", "Refund 10", "Refund -1")
        for observer in OBSERVERS:
            try:
                surface.update(observer())
            except Exception:
                traceback.print_exc()
                whole = False
    return surface, whole


if __name__ == "__main__":
    surface, whole = observe()
    entries = (f"{json.dumps(name)}: {json.dumps(surface[name])}" for name in sorted(surface))
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(entries) + "\n}\n")
    sys.exit(0 if whole else 1)
