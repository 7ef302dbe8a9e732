"""What an agent draws from `uuid` and `random` comes back in a replay."""

import asyncio
import random
import secrets
import uuid
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from replay_engine import agent, replay_run, tool
from replay_engine.capture.draw_log import MAX_DRAWS
from tests.support.examples import record_and_replay
from tests.support.recording import record, stored_bytes


class Ticket(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid4)


@tool(effect="write")
def file_under(name):
    return "filed"


def filing(draw):
    return agent(name="clerk")(lambda: [name := str(draw()), file_under(name)])


DRAWS = {
    "uuid4": lambda: uuid.uuid4().hex[:12],
    "imported uuid4": uuid4,
    "uuid1": lambda: uuid.uuid1(),
    "a model's default": lambda: Ticket().id,
    "random": lambda: random.random(),
    "randint": lambda: random.randint(0, 10**12),
    "choices": lambda: "".join(random.choices("ABCDEFGH", k=20)),
    "sample": lambda: random.sample(range(1000), 9),
    "randbytes": lambda: random.randbytes(9).hex(),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_drawn_id_is_fresh_in_each_recording_and_the_same_in_its_replay(draw):
    first, second = record(filing(draw)), record(filing(draw))

    assert first.output != second.output
    assert [step.name for step in first.steps] == ["file_under"]
    result = replay_run(first, filing(draw))
    assert (result.verdict, result.candidate.output) == ("identical", first.output)


def test_recording_neither_seeds_nor_skips_the_programs_generator():
    random.seed(7)
    plain = [random.random() for _ in range(3)]
    random.seed(7)

    run = record(agent(lambda: [random.random(), random.random()]))

    assert [*run.output, random.random()] == plain


def test_secrets_are_not_stored_and_not_repeated():
    made = []
    minting = agent(lambda: made.append(secrets.token_hex(16) + str(secrets.randbits(64))))
    run = record(minting)
    replay_run(run, minting)

    assert made[0] != made[1]
    assert made[0][:32].encode() not in stored_bytes(run)
    assert not run.typed_details.draws


def test_parallel_tasks_each_get_their_own_draws_whichever_goes_first():
    def in_order(delays):
        async def one(number):
            await asyncio.sleep(delays[number])
            return file_under(f"{number} {uuid4()}")

        @agent
        async def clerk():
            return await asyncio.gather(one(0), one(1))

        return clerk

    assert replay_run(record(in_order([0, 0.02])), in_order([0.02, 0])).verdict == "identical"


def test_a_candidate_that_draws_anew_where_the_recording_reused_an_id_diverges():
    def paying(retry_key):
        return agent(name="pay")(
            lambda: [file_under(key := str(uuid4())), file_under(retry_key(key))]
        )

    result = replay_run(record(paying(lambda key: key)), paying(lambda _: str(uuid4())))

    assert (result.verdict, result.divergences[0].step) == ("diverged", 2)


@pytest.mark.parametrize(
    "changed", [lambda: random.randint(10**13, 10**14), lambda: random.seed(2) or random.random()]
)
def test_a_change_to_what_is_drawn_is_not_hidden(changed):
    run = record(filing(lambda: random.randint(0, 10**12)))
    assert replay_run(run, filing(changed)).verdict == "diverged"


def test_a_run_stores_a_bounded_number_of_draws():
    run = record(agent(lambda: len([random.random() for _ in range(MAX_DRAWS + 50)])))
    assert sum(map(len, run.typed_details.draws.values())) == MAX_DRAWS


def test_draws_replay_in_another_process_with_random_imported_first():
    source = """
        from random import choice, random
        from uuid import uuid4
        from replay_engine import agent, tool

        book = tool(name="book")(lambda code: "booked")
        main = agent(name="main")(lambda: book(f"{uuid4()} {random()} {choice(range(10**9))}"))
    """
    assert record_and_replay(source, "main(); main()") == [("identical", None)] * 2
