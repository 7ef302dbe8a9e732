"""What `make_golden.py` and `test_golden.py` share.

`tests/golden/VERSION/` is a small project as a user of that release would have left it: agents,
settings, files to import, a log, a spool and suites. `expected.json.gz` holds what the release
printed for it.
"""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import fastavro

from tests.compatibility.commands import background, cli, dashboard, get, wait_for

ROOT = Path(__file__).parents[2]
FOLDERS = sorted(path.parent for path in (ROOT / "tests" / "golden").glob("*/expected.json.gz"))
VARIABLES = {
    "REPLAY_ENGINE_LOG": "log.db",
    "REPLAY_ENGINE_REDACT_KEY": "the key of the golden data",
    "LANGSMITH_TRACING": "false",
}


def unreachable_model(port):
    """Variables that point the agents at a closed port."""
    return {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "none"}


def stored_files(folder):
    """The files of a golden folder, without the caches that Python and ruff leave in it."""
    caches = {"__pycache__", ".ruff_cache"}
    return {path for path in folder.rglob("*") if path.is_file() and caches.isdisjoint(path.parts)}


def copy_project(folder):
    """Copies a golden folder into the current one, since even reading a log leaves lock files."""
    shutil.copytree(folder, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))


def exported_events(*arguments):
    """Every event that `export` finds with these flags, as format 1 has it."""
    output = cli("export", "exported.avro", "--replace", *arguments)
    assert output.code == 0, output.stderr
    schema = json.loads((ROOT / "schemas" / "trace.v1.avsc").read_text())
    with open("exported.avro", "rb") as file:
        return list(fastavro.reader(file, schema))


def event_digests(*arguments):
    """For each run, a digest of every field of every event."""
    digests = {}
    for event in exported_events(*arguments):
        text = json.dumps(event, sort_keys=True, default=bytes.hex)
        digests.setdefault(event["run_id"], hashlib.sha256()).update(text.encode())
    return {run_id: digest.hexdigest()[:16] for run_id, digest in digests.items()}


def groups(replay_ids):
    """The key, kind and size of each replay's groups. The keys are part of the dashboard's URLs."""
    found = {}
    with dashboard() as url:
        for replay_id in replay_ids:
            with get(f"{url}/api/replays/{replay_id}/groups") as response:
                items = json.load(response)["items"]
            found[replay_id] = sorted([item["key"], item["kind"], item["runs"]] for item in items)
    return found


def consume_diff(replay_id, verdicts):
    """Runs the diff consumer until it has printed that many verdicts. Returns its lines."""
    with background("consume", "diff", "--replay-id", replay_id, "--json") as output:
        wait_for(lambda: len(output().of_kind("verdict")) >= verdicts)
        return output().lines


def deliver_spool(broker, topic):
    """Ships the project's spool. Returns the output of `ship`, and the digests of what arrived."""
    # A spool delivers only to the broker that it was recorded for, so this copy is readdressed.
    with closing(sqlite3.connect("spool/spool.db")) as spool, spool:
        spool.execute("UPDATE destinations SET url = ?", [f"kafka://{broker}"])
        spool.execute("UPDATE blocks SET topic = ?", [topic])
    log = ("--log", f"kafka://{broker}")
    output = cli("ship", "--spool", "spool", "--timeout", 120, "--json", *log)
    assert output.code == 0, output.stderr
    return output.lines[0], event_digests("--topic", topic, *log)
