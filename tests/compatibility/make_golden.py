"""Writes a release's golden data, with that release installed. It needs Linux and Kafka.

    python -m tests.compatibility.make_golden tests/golden/VERSION

The folder must hold the agents, the settings and `sources/`: copy those of the previous release,
and add to them and to this script whatever the new release stores for the first time. The data is
written once. After that neither it nor the agents may change.
"""

import gzip
import hashlib
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.compatibility import golden
from tests.compatibility.commands import (
    background,
    cli,
    closed_port,
    empty_project,
    python,
    wait_for,
)
from tests.kafka.servers import Broker
from tests.support.model_server import ModelServer, Say

DATA = ("log.db", "spool/spool.db", "before-accept.avro", "suite.avro")
FRAMEWORKS = ("langchain", "langgraph", "openai_agents", "pydantic_ai", "mcp")
LIBRARIES = (
    *("langchain", "langchain-core", "langchain-openai", "langgraph", "langgraph-prebuilt"),
    *("mcp", "openai", "openai-agents", "pydantic", "pydantic-ai-slim"),
)
"""An upgrade of one of these may change the requests of the agents that use a framework."""
HERE = "/proc/self/cwd"
"""A replay stores its suite's absolute path, and this one says nothing about the machine."""

REFUND = ("refund", {"order_id": "A1", "amount": 10})
TURNS = {
    "Refund A1.": [[("get_order", {"order_id": "A1"})], [REFUND]],
    "Refund K4.": [[("refund", {"order_id": "K4", "amount": 4})]],
    "Compare A1 and B2.": [[("get_order", {"order_id": order}) for order in ("A1", "B2")]],
    "Say it in French.": [[("translate", {"text": "It has shipped."})]],
    "Where is Z9?": [[("get_order", {"order_id": "Z9"})]],
    "Where is a1?": [[("get_order", {"order_id": order})] for order in ("a1", "A1")],
    "I want my money back.": [[("to_refunds", {})], [REFUND]],
}
"""For each question, the tools that the model calls in each turn before it answers."""

OFFLINE = {
    "unchanged": "--agent plain:support",
    "overpaying": "--agent plain:overpaying --name support",
    "overpaying-on": "--agent plain:overpaying --name support --on-miss error --compare effects",
    "reworded": "--agent plain:reworded --name support --compare decisions",
    "survey": "--agent plain:survey",
    "narrate": "--agent plain:narrate",
    "pay": "--agent plain:pay --config redacting.toml --tag key=golden",
    **{name: f"--agent on_{name}:support" for name in FRAMEWORKS},
}
OFFLINE["mcp"] += " --setup on_mcp:lifespan"
LIVE = {
    "repeated": "--agent plain:support --status ok --limit 2 --mode stepwise --repeat 3 "
    "--model stand-in-2 --system-prompt prompt.txt --set temperature=1 --only stand-in",
    "forked": "--agent plain:support --limit 1 --mode live --fork-at 1",
}


def answer(request):
    """The model. `stand-in-2` refunds another amount."""
    items = request.json.get("messages") or request.json.get("input") or []
    users = [index for index, item in enumerate(items) if item.get("role") == "user"]
    if not users or "What is in stock?" in request.body.decode():
        return Say("Let me look, señor.", [("stock", {"item": "kettle"})])
    question, *later = items[users[-1] :]
    results = sum(i.get("role") == "tool" or i.get("type") == "function_call_output" for i in later)
    for calls in TURNS.get(str(question["content"]), ()):
        if results == 0:
            if calls == [REFUND] and request.json["model"] == "stand-in-2":
                calls = [("refund", {"order_id": "A1", "amount": 5})]
            return Say(calls=calls)
        results -= len(calls)
    return "All done, in 2 days."


def call(line, codes=(0,)):
    """Runs a command with `--json`, and returns what `expected.json.gz` keeps of it."""
    output = cli(*line.split(), "--json")
    assert output.code in codes, (line, output)
    return {"command": line.replace(f"{HERE}/", ""), "code": output.code, "lines": output.lines}


def judge(line):
    return call(line, codes=(0, 1, 3))


def record(module, function="record", **variables):
    output = python("-c", f"import {module}; {module}.{function}()", TZ="JST-9", **variables)
    assert output.code == 0, output.stderr


def ids(flags=""):
    return [line["id"] for line in call(f"list {flags}")["lines"]]


def write_data(server):
    """Records, imports, replays and exports. Returns the imports' output."""
    for module in ("plain", *(f"on_{name}" for name in FRAMEWORKS)):
        record(module)
    record("plain", "record_payment", REPLAY_ENGINE_CONFIG="redacting.toml")
    call(f"tag {ids('--name pay')[0]} key=golden")
    other_key = {"REPLAY_ENGINE_CONFIG": "redacting.toml", "REPLAY_ENGINE_REDACT_KEY": "another"}
    record("plain", "record_payment", **other_key)

    imports = [call(f"import {file} --name imported --tag file={file.stem}") for file in _sources()]
    imports += [call("import sources/openai.jsonl --config redacting.toml")]

    for name, flags in (OFFLINE | LIVE).items():
        judge(f"run {flags} --replay-id {name}")
    judge(f"run {OFFLINE['unchanged']} --limit 1 --replay-id begun")
    # A consumer's attempts, which wait in the log for `consume diff`.
    before = len(ids("--topic replays"))
    with background("consume", "replay", "--agent", "plain:survey", "--replay-id", "consumed"):
        wait_for(lambda: len(ids("--topic replays")) == before + len(ids("--name survey")))
    resend = f"--no-agent --mode stepwise --base-url {server.url}/v1"
    for name in ("otlp", "no-prompts"):
        judge(f"run {resend} --tag file={name} --replay-id resent-{name}")

    call("export before-accept.avro --name support --limit 2")
    suite = f"--suite {HERE}/before-accept.avro"
    judge(f"run --agent plain:reworded {suite} --mode live --limit 1 --replay-id renewed")
    shutil.copy("before-accept.avro", "suite.avro")
    call("accept --suite suite.avro --replay renewed")

    with closed_port() as port:
        down = {"REPLAY_ENGINE_LOG": f"kafka://127.0.0.1:{port}", "REPLAY_ENGINE_SPOOL": "spool"}
        record("plain", "record_to_spool", **down)
        # This delivers nothing, but it closes the file properly.
        call("ship --spool spool --timeout 0.1", codes=(3,))
    assert not list(Path().rglob("*-wal")), "a database is still open"
    return imports


def read_data():
    """What the release prints for the data. Only the last three entries add to the log."""
    results = call("results")
    verdicts = [line for line in results["lines"] if line["kind"] == "verdict"]
    replay_ids = sorted({verdict["replay_id"] for verdict in verdicts})
    sources = ("", "--topic replays", "--suite suite.avro")
    imported = {file.stem: ids(f"--tag file={file.stem}")[0] for file in _sources()}
    pairs = [
        ids("--name pay"),
        ids("--name support --limit 2"),
        *([imported["otlp"], other] for other in imported.values()),
        *([run_id] * 2 for name, run_id in imported.items() if name.startswith("no-")),
    ]
    return {
        "versions": {name: version(name) for name in LIBRARIES},
        "events": {flags: golden.event_digests(*flags.split()) for flags in sources},
        "stored": [
            *(call(f"list {flags}") for flags in sources),
            *(call(f"show {run_id} {flags}") for flags in sources for run_id in ids(flags)),
            call(f"show {ids('--tag feedback=bad')[0]} --at 11"),
            *(call(f"report --replay {replay_id}") for replay_id in replay_ids),
            results,
        ],
        "attempts": [judge(f"diff {v['run_id']} {v['attempt_id']}") for v in verdicts],
        "pairs": [judge(f"diff {first} {second}") for first, second in pairs],
        "doctor": [judge("doctor"), judge("doctor --suite suite.avro")],
        "groups": golden.groups(replay_ids),
        "accepted": [
            call("accept --suite before-accept.avro --replay renewed"),
            call("accept --suite suite.avro --replay renewed"),
        ],
        "consumed": golden.consume_diff("consumed", len(ids("--name survey"))),
        "resumed": [
            judge(f"run {OFFLINE['unchanged']} --replay-id begun"),
            judge(f"run {LIVE['repeated']} --replay-id repeated"),
        ],
        "replays": {
            name: judge(f"run {flags} --replay-id again-{name}")
            for name, flags in {
                **OFFLINE,
                "suite": f"--agent plain:reworded --suite {HERE}/suite.avro",
            }.items()
        },
    }


def _sources():
    return sorted(Path("sources").iterdir())


def check_anonymous(expected, *private):
    """Fails if the data, once decompressed, names a folder of this machine."""
    events = [golden.exported_events(*flags.split()) for flags in expected["events"]]
    text = repr([expected, events])
    for path in private:
        before, found, after = text.partition(str(path))
        assert not found, f"the data names {path}: {before[-200:]}{found}{after[:200]}"


def write_checksums(folder):
    released = [
        *golden.ROOT.glob("schemas/*.avsc"),
        *golden.ROOT.glob("tests/golden/v*/*"),
        *golden.ROOT.glob("tests/golden/suite/*.avro"),
        *golden.stored_files(folder),
    ]
    lines = (
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(golden.ROOT)}\n"
        for path in sorted(released)
    )
    (folder / "SHA256SUMS").write_text("".join(lines))


def main(folder):
    if any((folder / name).exists() for name in (*DATA, "SHA256SUMS")):
        sys.exit(f"{folder} has its data already, and released data never changes.")
    with empty_project():
        os.environ.update(golden.VARIABLES)
        golden.copy_project(folder)
        with ModelServer(answer) as server:
            os.environ.update(server.environment)
            imports = write_data(server)
        (folder / "spool").mkdir()
        for name in DATA:
            shutil.copyfile(name, folder / name)
        with closed_port() as port:
            os.environ.update(golden.unreachable_model(port))
            expected = {"imports": imports, **read_data()}
        with tempfile.TemporaryDirectory() as scratch, Broker(Path(scratch)) as broker:
            status, digests = golden.deliver_spool(broker.address, "traces")
        expected["spool"] = {"delivered": status["delivered"], "events": digests}
        check_anonymous(expected, Path.cwd(), Path.home(), golden.ROOT, sys.prefix)
    (folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))
    write_checksums(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
