import asyncio
import inspect
import subprocess
import sys

import pytest

import replay_engine
from replay_engine import (
    UsageError,
    acall_tool,
    agent,
    call_tool,
    current_run,
    load_run,
    model,
    recorded,
    replay_run,
    tag_run,
    tool,
)
from tests.support.needs import need
from tests.support.recording import record, record_all


@tool(effect="read")
def get_order(order_id: str, detail: bool = False) -> dict:
    """Looks an order up."""
    return {"id": order_id, "total": 10}


@tool
async def refund(order_id, amount):
    raise ValueError(f"cannot refund {amount}")


def test_a_run_holds_input_steps_and_output():
    @model(name="tiny")
    def ask(messages, temperature=0.0):
        return {"role": "assistant", "content": "ten"}

    @recorded
    def next_message():
        return "thanks"

    @agent(name="support", tags={"version": 2})
    def support(question, tone="kind"):
        current_run().tag(customer=7)
        get_order("A1")
        return [ask([{"role": "user", "content": question}])["content"], next_message()]

    run = record(support, "how much?")
    assert (run.name, run.status, run.tags) == ("support", "ok", {"version": "2", "customer": "7"})
    assert (run.input, run.output) == ({"question": "how much?"}, ["ten", "thanks"])
    looked, asked, heard = run.steps
    assert [(s.index, s.kind) for s in run.steps] == [(1, "tool"), (2, "model"), (3, "value")]
    assert (looked.arguments, looked.effect) == ({"order_id": "A1", "detail": False}, "read")
    assert looked.result == {"id": "A1", "total": 10}
    assert (asked.model, asked.text, asked.parameters) == ("tiny", "ten", {"temperature": 0.0})
    assert heard.result == "thanks"
    assert replay_run(run, support).verdict == "identical"


def test_exceptions_are_recorded_with_their_type():
    @agent
    async def support():
        await refund("A1", amount=5)

    run = record(support)
    assert (run.status, run.error.type) == ("failed", "ValueError")
    assert (run.steps[0].effect, str(run.steps[0].error)) == (
        "write",
        "ValueError: cannot refund 5",
    )
    assert replay_run(run, support).verdict == "identical"


def test_decorators_keep_the_signature_and_call_straight_through_outside_a_run(tmp_path):
    assert list(inspect.signature(get_order).parameters) == ["order_id", "detail"]
    assert get_order.__doc__ == "Looks an order up."
    assert inspect.iscoroutinefunction(refund)
    assert get_order("A1")["total"] == call_tool("ten", {}, lambda: 10)
    assert current_run() is None
    assert not list(tmp_path.iterdir())


def test_self_and_omitted_arguments_are_not_stored_and_a_wrapper_supplies_them():
    class Desk:
        @tool(omit=["connection"])
        def query(self, connection, *parts, **options):
            return connection()

        @staticmethod
        @tool
        def ping():
            return "pong"

        @agent(omit="connection")
        def answer(self, question, /, connection):
            return [self.query(connection, question, "x", limit=1), self.ping()]

    run = record(Desk().answer, "q", lambda: "row")
    assert run.input == {"question": "q"}
    assert run.steps[0].arguments == {"parts": ["q", "x"], "limit": 1}

    def wrapper(question):
        Desk().answer(question, None)

    assert replay_run(run, wrapper).verdict == "identical"
    unbuilt = replay_run(run, Desk.answer)
    assert (unbuilt.verdict, "wrapper" in unbuilt.reason) == ("unjudged", True)


def test_arguments_and_results_are_stored_as_they_were_at_the_time():
    @tool
    def extend(items):
        items.append("during")
        return items

    @agent
    def loop(items):
        extend(items).append("after")

    run = record(loop, [])
    assert (run.input, run.steps[0].arguments) == ({"items": []}, {"items": []})
    assert run.steps[0].result == ["during"]
    assert [replay_run(run, loop).verdict for _ in range(2)] == ["identical"] * 2


def test_a_loop_can_dispatch_by_name():
    @agent
    async def loop():
        first = call_tool("add", {"a": 1}, lambda: 2)
        return first + await acall_tool("wait", {}, lambda: asyncio.sleep(0, 3))

    run = record(loop)
    assert ([step.name for step in run.steps], run.output) == (["add", "wait"], 5)
    assert replay_run(run, loop).verdict == "identical"


@agent
def streaming(count):
    for number in range(count):
        yield get_order(str(number))["id"]


@agent
async def streaming_async(count):
    for number in range(count):
        yield get_order(str(number))["id"]


@pytest.mark.parametrize("generator", [streaming, streaming_async])
def test_a_generator_agent_records_what_it_yields(generator):
    run = record(generator, 2)
    assert (run.output, len(run.steps)) == (["0", "1"], 2)
    assert replay_run(run, generator).verdict == "identical"


def test_the_reader_of_a_generator_is_outside_its_run_and_may_leave_early():
    def read():
        items = streaming(5)
        next(items)
        get_order("not a step")
        items.close()

    (run,) = record_all(read)
    assert (run.status, run.output, len(run.steps)) == ("ok", ["0"], 1)
    assert replay_run(run, streaming).verdict == "identical"


def test_generator_tools_are_answered_from_the_log():
    ran = []

    @tool(effect="read")
    def rows():
        ran.append(1)
        yield from [(1,), (2,)]

    @tool(effect="read")
    async def pages():
        ran.append(2)
        yield b"a"
        raise OSError("torn")

    @agent
    async def reader():
        seen = list(rows())
        try:
            async for page in pages():
                seen.append(page)
        except OSError as error:
            return repr([*seen, error])

    run = record(reader)
    assert run.output == "[(1,), (2,), b'a', OSError('torn')]"
    assert (replay_run(run, reader).verdict, ran) == ("identical", [1, 2])


def test_sub_agents_and_children_belong_to_the_run():
    @model
    def think(messages):
        return "idea"

    @agent
    def researcher():
        return think([])

    @tool(effect="read")
    def research():
        return researcher()

    @tool(effect="read", live=True)
    def delegate():
        return researcher()

    @agent
    def boss():
        return research() + delegate()

    run = record(boss)
    assert [(s.name, s.parent, s.agent) for s in run.steps] == [
        ("research", None, ""),
        ("think", 1, "researcher"),
        ("delegate", None, ""),
        ("think", 3, "researcher"),
    ]
    result = replay_run(run, boss)
    assert [step.name for step in result.candidate.steps] == ["research", "delegate", "think"]
    assert (result.verdict, result.events()[-1].not_exercised) == ("identical", 1)


def test_tags_added_after_the_end_are_seen():
    run = record(streaming, 1)
    tag_run(run.id, feedback="up")
    tag_run(run.id, feedback="down")
    assert load_run(run.id).tags == {"feedback": "down"}


def test_the_commit_is_recorded():
    need("git")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (
        ["init", "-q"],
        ["commit", "-qm", "x", "--allow-empty"],
        ["pack-refs", "--all"],
    ):
        subprocess.run([*git, *command], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert record(streaming, 1).commit == head


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": "reads"}, "Use 'read', 'write' or 'none'"),
        ({"live": True}, "a replay really runs it"),
        ({"omit": ["conn"]}, "no such parameter"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        tool(**options)(lambda connection: None)


def test_every_public_name_exists_and_decorating_imports_nothing_heavy():
    assert all(getattr(replay_engine, name) for name in replay_engine.__all__)
    code = "import sys; from replay_engine import agent, tool, configure; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "fastavro", "kafka", "sqlite3", "click", "asyncio"} & set(loaded)
