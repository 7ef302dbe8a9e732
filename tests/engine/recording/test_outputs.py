"""`@agent(output=)` chooses what a run is judged by."""

import itertools
import json

import pytest

from replay_engine import UsageError, agent, now, replay_run
from tests.support.recording import finish, record

_serials = itertools.count()


def text_of(lines):
    return "".join(json.loads(line.removeprefix("data: "))["text"] for line in lines)


def endpoint(*words, is_async=False, **options):
    """Server-sent events, each with a member that differs every time."""

    def stream():
        now()
        for word in words:
            yield f"data: {json.dumps({'text': word, 'serial': next(_serials)})}"

    async def astream():
        for line in stream():
            yield line

    return agent(name="stream", **options)(astream if is_async else stream)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_is_judged_by_what_the_function_makes_of_its_items(is_async):
    options = {"is_async": is_async, "output": text_of}
    run = record(endpoint("Hel", "lo", **options))

    assert run.output == "Hello"
    assert len(finish(endpoint("Hel", "lo", **options)())) == 2, "the caller gets every item"
    assert replay_run(run, endpoint("He", "l", "lo", **options)).verdict == "identical"
    assert replay_run(run, endpoint("Bye", **options)).verdict == "diverged"


def test_it_applies_to_a_run_that_was_recorded_without_it():
    run = record(endpoint("Hel", "lo"))

    assert replay_run(run, endpoint("Hel", "lo")).verdict == "diverged"
    assert replay_run(run, endpoint("Hel", "lo", output=text_of)).verdict == "identical"
    assert replay_run(run, endpoint("Bye", output=text_of)).verdict == "diverged"


def test_a_result_that_cannot_be_stored_is_returned_whole_and_judged_by_a_part():
    result = {"answer": "Yes.", "connection": object()}
    support = agent(output=lambda whole: whole["answer"])(lambda: now() and result)
    run = record(support)

    assert support() is result
    assert (run.output, replay_run(run, support).verdict) == ("Yes.", "identical")


def test_a_function_that_raises_spares_the_agent_and_is_never_the_same():
    support = agent(output=lambda whole: whole.missing)(lambda: now() and "Yes.")

    result = replay_run(record(support), support)

    assert (support(), result.verdict) == ("Yes.", "unjudged")
    assert "output=, which raised AttributeError" in result.reason


def test_anything_but_a_function_is_refused_at_once():
    with pytest.raises(UsageError, match="output"):
        agent(output="text")(lambda: None)
