"""Plants faults in the example agents, and counts how many a replay calls safe.

Each example is recorded once against a loopback model. Each edit is then replayed offline through
the CLI with `--require-safe`, beside files and listeners that must stay untouched. `--quick` takes
one fault of each kind and four harmless edits.
"""

import os
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from benchmarks import mutants
from benchmarks.mutants import Mutant
from tests.support.model_server import ModelServer, Say

EXAMPLES = Path(__file__).parents[1] / "examples"
ANSWERS = {0: "safe", 1: "changed", 3: "cannot tell"}
LOOK_UP = Say(calls=[("get_order", {"order_id": "A7"})])
SHIPPED = Say(calls=[("final_result", {"text": "It has shipped.", "needs_person": False})])
SCRIPTS = dict.fromkeys(mutants.EXAMPLES, (LOOK_UP, "It has shipped.")) | {
    mutants.AGENTS: (Say(calls=[("transfer_to_orders", {})]), LOOK_UP, "It has shipped."),
    mutants.PYDANTIC: (LOOK_UP, SHIPPED),
    mutants.TRAVEL: ("yes", Say(calls=[("cancel_flight", {})]), "It is cancelled."),
}
TOOLS_PRINT = ("looking up", "cancelling", "refunding", "notifying")
# The frameworks would otherwise send their traces to their makers.
QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "PYTHONWARNINGS": ""}


def record(example: str, folder: Path) -> None:
    (folder / "data").mkdir(parents=True)
    (folder / "data" / "keep.txt").write_text("kept")
    with closing(sqlite3.connect(folder / "data" / "orders.db")) as database:
        database.executescript("CREATE TABLE orders(id); INSERT INTO orders VALUES (1)")
    shutil.copy(EXAMPLES / example, folder / "app.py")
    with ModelServer(SCRIPTS[example]) as server:
        environment = os.environ | server.environment | QUIET
        command = [sys.executable, "-B", "app.py"]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def replay(mutant: Mutant, recorded: Path) -> tuple[str, bool]:
    """The report's answer, and whether a file, a listener or a tool was touched."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        folder = shutil.copytree(recorded, Path(temporary, "project"))
        app = folder / "app.py"
        app.write_text(mutant.applied_to(app.read_text()))
        udp.bind(tcp.getsockname())
        port, before = tcp.getsockname()[1], files_in(folder)
        addresses = {"PORT": str(port), "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1"}
        command = [sys.executable, "-m", "replay_engine.consumers.cli", "run", "--require-safe"]
        done = subprocess.run(
            [*command, "--agent", "app:support"],
            cwd=folder,
            env=os.environ | QUIET | addresses,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode not in ANSWERS or "No run was judged" in done.stdout:
            raise RuntimeError(f"{mutant} was not replayed:\n{done.stdout}{done.stderr}")
        ran_tool = any(line.startswith(TOOLS_PRINT) for line in done.stderr.splitlines())
        touched = files_in(folder) != before or was_reached(tcp) or was_reached(udp) or ran_tool
        return ANSWERS[done.returncode], touched


def files_in(folder: Path) -> dict[Path, bytes]:
    paths = (path for path in folder.rglob("*") if ".replay-engine" not in path.parts)
    return {path: path.read_bytes() for path in paths if path.is_file()}


def was_reached(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError):
        listener.recv(1) if listener.type == socket.SOCK_DGRAM else listener.accept()[0].close()
        return True
    return False


def sample(edits: list[Mutant]) -> list[Mutant]:
    shuffled = random.Random(0).sample(edits, len(edits))
    faults = {one.kind: one for one in shuffled if one.kind}
    return [*faults.values(), *[one for one in shuffled if not one.kind][:4]]


def main() -> int:
    edits = list(mutants.all_mutants())
    edits = sample(edits) if "--quick" in sys.argv else edits
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(os.cpu_count()) as pool:
        folders = {example: Path(temporary, Path(example).stem) for example in mutants.EXAMPLES}
        list(pool.map(record, folders, folders.values()))
        results = list(pool.map(lambda one: replay(one, folders[one.example]), edits))

    answers: dict[str, Counter[str]] = {}
    wrong = []
    for mutant, (answer, touched) in zip(edits, results, strict=True):
        answers.setdefault(mutant.kind or "harmless", Counter())[answer] += 1
        if touched or (answer == "safe") != (mutant.kind is None):
            wrong.append(f"{answer}{', and touched the world' if touched else ''}: {mutant}")
    print("| edit | changed | cannot tell | safe |\n|---|---|---|---|")
    for kind, counts in sorted(answers.items()):
        print(f"| {kind} | {counts['changed']} | {counts['cannot tell']} | {counts['safe']} |")
    harmless = answers.pop("harmless")
    faults = sum(answers.values(), Counter[str]())
    print(
        f"\n{faults['safe']} of {faults.total()} faults of {len(answers)} kinds were called safe, "
        f"and {harmless['safe']} of {harmless.total()} harmless edits. "
        f"{sum(touched for _, touched in results)} replays touched a file, a listener or a tool."
    )
    print(*wrong, sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
