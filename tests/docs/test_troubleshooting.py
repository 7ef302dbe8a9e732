"""Makes the mistakes of docs/troubleshooting.md, and looks for each message that it quotes."""

import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.docs.reader import execute
from tests.support.model_server import fail
from tests.support.needs import ROOT

PAGE = (ROOT / "docs" / "troubleshooting.md").read_text(encoding="utf-8")
FROM_THE_SHELL = "replay-engine: command not found"

AGENTS = """
import dataclasses, os, queue, secrets, socket, threading
from datetime import datetime
from replay_engine import agent, is_replaying, model, tool

STARTED = datetime.now()
jobs = queue.Queue()

@dataclasses.dataclass
class Order:
    id: str

@model
def chat(messages): return "Done."

@tool(effect="read")
def look_up(key): return {"order": Order("A1"), "lock": threading.Lock()}.get(key)

def serve_job():
    jobs.get()
    try:
        look_up("queued")
    finally:
        jobs.task_done()

threading.Thread(target=serve_job, daemon=True).start()

@agent
def support(mistake):
    match mistake:
        case "date": chat([{"role": "user", "content": f"It is {STARTED}"}])
        case "id": chat([{"role": "user", "content": f"Request {secrets.token_hex()}"}])
        case "miss": look_up(is_replaying())
        case "order" | "lock": look_up(mistake)
        case "socket": socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))).close()
        case "thread": jobs.put(None), jobs.join()
    look_up("last")

class Desk:
    @agent
    def answer(self): look_up("desk")

def wrapper(): ...

if __name__ == "__main__":
    for mistake in ("date", "id", "miss", "order", "lock", "socket", "thread"):
        support(mistake)
    Desk().answer()
"""
FILES = {
    "app.py": AGENTS,
    "eager.py": "import app\napp.look_up('at import')",
    "keyed.py": """
from openai import OpenAI
from replay_engine import agent
client = OpenAI()
@agent
def ask(): client.responses.create(model="gpt-4.1", input="Hello")
""",
    "unsupported.py": "import pydantic_ai.toolsets.abstract\nfrom app import support",
    # A release of the framework that has none of the names that its adapter patches.
    "pydantic_ai/__init__.py": "",
    "pydantic_ai/toolsets/abstract.py": "",
    "no_extra.py": """
import sys
from replay_engine.consumers.cli import main
sys.modules["uvicorn"] = None
main()
""",
    "pointer.avro": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
}
COMMANDS = """
replay-engine list
python app.py
python -c 'import keyed; keyed.ask()'
replay-engine run
replay-engine run --agent app.py
replay-engine run --agent absent:support
replay-engine run --agent app:wrapper
replay-engine run --agent app:support --name renamed
replay-engine run --agent eager:support
replay-engine run --agent app:support --replay-id first
replay-engine run --agent app:support --replay-id first --compare effects
replay-engine results --replay first
replay-engine run --agent app:Desk.answer
replay-engine run --agent unsupported:support --limit 1
replay-engine list --suite pointer.avro
OPENAI_API_KEY= replay-engine run --no-agent --mode stepwise --name ask
python no_extra.py serve
replay-engine list --log kafka://{tls}
REPLAY_ENGINE_LOG=kafka://{closed} REPLAY_ENGINE_SPOOL_LIMIT_MB=0.0001 python app.py
"""


def quoted(text):
    """The messages in the first column of the tables."""
    cells = re.findall(r"^\| (`.*?`) \|", text, re.MULTILINE)
    return [message for cell in cells for message in re.findall(r"`(.*?)`", cell)]


UNJUDGED = PAGE.partition("## Why a run is unjudged")[2].partition("\n## ")[0]
CAUSES = [message for message in quoted(UNJUDGED) if re.fullmatch(r"[a-z -]+", message)]


@contextmanager
def broken_brokers():
    """The addresses of a closed port, and of a port that answers once with a TLS alert."""

    def alert():
        with tls.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(b"\x15\x03\x03\x00\x02\x02\x50")

    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as tls:
        closed.bind(("127.0.0.1", 0))
        threading.Thread(target=alert, daemon=True).start()
        yield [f"127.0.0.1:{one.getsockname()[1]}" for one in (closed, tls)]


def test_each_quoted_message_is_printed_after_its_mistake(model_server, monkeypatch):
    model_server.script = ["Hello.", fail(401)]
    monkeypatch.setenv("PORT", str(model_server.port))
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    with broken_brokers() as (closed, tls):
        lines = COMMANDS.format(closed=closed, tls=tls).strip().splitlines()
        outputs = [execute(line).stdout for line in lines]
    monkeypatch.delenv("OPENAI_API_KEY")
    outputs.append(execute("replay-engine run --agent keyed:ask --mode live").stdout)

    def printed(message):
        pattern = ".{1,200}?".join(map(re.escape, message.split("…")))
        return any(re.search(pattern, " ".join(output.split()) + " ") for output in outputs)

    messages = [one for one in quoted(PAGE) if one not in (*CAUSES, FROM_THE_SHELL)]
    assert messages
    assert [one for one in messages if not printed(one)] == [], "\n".join(outputs)


def test_each_cause_of_an_unjudged_run_is_one_that_the_source_gives():
    files = [path for folder in ("engine", "consumers") for path in (ROOT / folder).rglob("*.py")]
    source = "".join(path.read_text(encoding="utf-8") for path in files)
    assert CAUSES
    assert [cause for cause in CAUSES if not re.search(f'"{cause}("|: )', source)] == []
