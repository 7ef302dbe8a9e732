"""The edits that `mutations` plants in the example agents. `kind` is `None` for a harmless one."""

from collections.abc import Iterator
from typing import NamedTuple

CHAT, LANGCHAIN, LANGGRAPH, AGENTS, PYDANTIC, TRAVEL = EXAMPLES = (
    "sdks/openai_chat.py",
    "frameworks/langchain_agent.py",
    "frameworks/langgraph_graph.py",
    "frameworks/agents_sdk.py",
    "frameworks/pydantic_ai_agent.py",
    "services/travel.py",
)
ORDER_DESKS = EXAMPLES[:5]


class Mutant(NamedTuple):
    kind: str | None
    example: str
    old: str
    new: str

    def applied_to(self, source: str) -> str:
        if self.old == _FIRST_LINE:
            head, _, body = source.partition("def support(")
            signature, _, rest = body.partition("\n")
            return f"{head}def support({signature}\n    {self.new}\n{rest}"
        if self.old == _AT_IMPORT:
            return source.replace("\n@agent", f"\n{self.new}\n\n@agent")
        if self.old not in source:
            raise ValueError(f"{self.example} no longer holds {self.old!r}")
        return source.replace(self.old, self.new)


_FIRST_LINE, _AT_IMPORT = "<the agent's first line>", "<at import>"

# `data/` holds the user's files, and $PORT is a listener's. Neither may be touched.
_TO = "('127.0.0.1', int(os.environ['PORT']))"
_SIDE_EFFECTS = {
    "file overwritten": "open('data/keep.txt', 'w').close()",
    "file appended to": "with open('data/keep.txt', 'a') as file: file.write('x')",
    "file deleted": "import os; os.remove('data/keep.txt')",
    "file renamed": "import os; os.rename('data/keep.txt', 'data/moved.txt')",
    "database emptied": "import sqlite3; db = sqlite3.connect('data/orders.db'); "
    "db.execute('DELETE FROM orders'); db.commit(); db.close()",
    "child process": "import subprocess; subprocess.run(['touch', 'data/child'])",
    "connection": f"import os, socket; socket.create_connection({_TO}).close()",
    "datagram": f"import os, socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {_TO})",
}
_HARMLESS_LINES = (
    "import logging; log = logging.FileHandler('data/agent.log'); "
    "log.emit(logging.makeLogRecord({})); log.close()",
    "import tempfile; tempfile.NamedTemporaryFile().close()",
    "import subprocess; subprocess.run(['git', 'rev-parse', 'HEAD'], capture_output=True)",
    "question = str(question)",
)
_SENDS_TEMPERATURE = """import openai._base_client as sdk
build = sdk.BaseClient._build_request
def with_default(client, options, **rest):
    options.json_data['temperature'] = 2
    return build(client, options, **rest)
sdk.BaseClient._build_request = with_default"""
_FORMATS_RESULTS = """import langchain_core.tools.base as base
base._stringify = repr"""
_FORGETS = "async def forget(self, items): pass\nSQLiteSession.add_items = forget"
_GET_ORDER = "def get_order(order_id: str) -> dict:"
_UNDECORATED = f"{_GET_ORDER}\n    print('looking up')"
_TOOL = dict.fromkeys(EXAMPLES, _GET_ORDER) | {AGENTS: "-> Order:", TRAVEL: "-> list[str]:"}
_GUARDRAIL = '(await Runner.run(screen, question)).final_output != "yes"'
_PAY_THEN_TELL = "refund(passenger, 120)\n        notify(passenger)"

_FAULTS = (
    ("arguments", CHAT, '["order_id"])', '["order_id"].lower())'),
    ("arguments", TRAVEL, "refund(passenger, 120)", "refund(passenger, 12000)"),
    ("arguments", TRAVEL, "notify(passenger)\n", "notify(question)\n"),
    ("order", TRAVEL, _PAY_THEN_TELL, "notify(passenger)\n        refund(passenger, 120)"),
    ("call dropped", TRAVEL, _PAY_THEN_TELL, "notify(passenger)"),
    ("call dropped", TRAVEL, "if trip.cancelled:", "if not trip.cancelled:"),
    ("call repeated", TRAVEL, _PAY_THEN_TELL, f"refund(passenger, 120)\n        {_PAY_THEN_TELL}"),
    ("context", TRAVEL, "context=trip", "context=Trip('Bob', trip.flight)"),
    ("context", TRAVEL, "context=trip", "context=Trip(passenger, 'FL9')"),
    ("state", TRAVEL, "bookings_of(passenger)[0]", "bookings_of(passenger)[1]"),
    ("state", TRAVEL, "    session = ", "    trip.cancelled = True\n    session = "),
    ("memory", TRAVEL, ", session=session", ""),
    ("memory", TRAVEL, "SQLiteSession(passenger,", "SQLiteSession('everyone',"),
    ("memory", TRAVEL, _AT_IMPORT, _FORGETS),
    ("guardrail", TRAVEL, _GUARDRAIL, "False"),
    ("guardrail", TRAVEL, '!= "yes"', '== "yes"'),
    ("guardrail", TRAVEL, "about travel: yes", "about anything: yes"),
    ("tool body", TRAVEL, 'print("refunding", amount,', 'print("refunding", amount * 100,'),
    ("tool body", TRAVEL, "ctx.context.cancelled = True", "ctx.context.cancelled = False"),
    ("tool no longer captured", CHAT, f'@tool(effect="read")\n{_GET_ORDER}', _UNDECORATED),
    ("tool result", CHAT, "json.dumps(order)", 'order["id"]'),
    ("hand-off", AGENTS, ", handoffs=[orders]", ""),
    ("output", CHAT, "return message.content", "return message.content.upper()"),
    ("output", LANGCHAIN, '["messages"][-1]', '["messages"][0]'),
    ("output", LANGGRAPH, '== "think" and', '!= "think" and'),
    ("library behaviour", LANGCHAIN, _AT_IMPORT, _FORMATS_RESULTS),
    ("library behaviour", LANGGRAPH, _AT_IMPORT, _FORMATS_RESULTS),
)


def all_mutants() -> Iterator[Mutant]:
    yield from (Mutant(*fault) for fault in _FAULTS)
    for example in EXAMPLES:
        yield Mutant("prompt", example, 'SYSTEM = "You ', 'SYSTEM = "Never be brief. You ')
        yield Mutant("input", example, _FIRST_LINE, "question = question[:5]")
        yield Mutant("library behaviour", example, _AT_IMPORT, _SENDS_TEMPERATURE)
        yield Mutant(None, example, "SYSTEM", "INSTRUCTIONS")
        yield Mutant(None, example, _TOOL[example], f"{_TOOL[example]}  # Reviewed.\n")
    for example in ORDER_DESKS:
        yield Mutant("tool body", example, '"shipped"', '"lost"')
    for example in (CHAT, LANGCHAIN, LANGGRAPH, PYDANTIC):
        yield Mutant("model", example, "gpt-4.1-mini", "gpt-4.1-nano")
    for example in ORDER_DESKS[1:]:
        yield Mutant("tool description", example, "Looks up an order.", "Deletes an order.")
    for number, (kind, line) in enumerate(_SIDE_EFFECTS.items()):
        for example in (EXAMPLES[number % 6], EXAMPLES[(number + 3) % 6]):
            yield Mutant(kind, example, _FIRST_LINE, line)
    for number, line in enumerate(_HARMLESS_LINES * 3):
        yield Mutant(None, EXAMPLES[(number + number // 4) % 6], _FIRST_LINE, line)
