import datetime as dt
import logging
import time
from datetime import date
from pathlib import Path

import time_machine

import replay_engine
from replay_engine import agent, model, now, replay_run, uuid4
from replay_engine.replaying.sandbox.clock import pinned_wall_clock
from tests.support.recording import record

LAST_YEAR = dt.datetime(2025, 6, 1, 12, tzinfo=dt.UTC)


@model
def ask(messages):
    return "fine"


def asking(prompt):
    return agent(name="asker")(lambda: ask([{"role": "system", "content": prompt()}]))


def test_recorded_values_come_back():
    drawing = agent(lambda: [now(), uuid4(), replay_engine.random()])
    run = record(drawing)
    assert [step.name for step in run.steps] == ["now", "uuid4", "random"]
    assert replay_run(run, drawing).candidate.output == run.output


def test_todays_date_in_a_prompt_is_the_recordings():
    dated = asking(lambda: f"{date.today()} {dt.datetime.now():%H} {time.strftime('%Y')}")
    with time_machine.travel(LAST_YEAR):
        run = record(dated)
    assert run.steps[0].prompt.system.endswith("2025")
    assert replay_run(run, dated).verdict == "identical"
    assert date.today().year > 2025


def test_the_engine_logs_and_request_signing_keep_the_real_clock():
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    def years():
        request = AWSRequest("POST", "http://127.0.0.1/")
        SigV4Auth(Credentials("a", "b"), "bedrock", "us-east-1").add_auth(request)
        logged = time.gmtime(logging.makeLogRecord({}).created).tm_year
        return [date.today().year, int(request.headers["X-Amz-Date"][:4]), logged]

    with time_machine.travel(LAST_YEAR):
        run = record(asking(str))
    candidate = replay_run(run, years).candidate
    assert candidate.output == [2025, date.today().year, date.today().year]
    assert candidate.started_us > run.started_us + 10**12


def test_mask_covers_text_that_the_clock_cannot():
    run = record(asking(lambda: "Built on 2025-01-01."))
    later = asking(lambda: "Built on 2026-02-02.")
    assert replay_run(run, later).verdict == "diverged"
    Path("pyproject.toml").write_text("[tool.replay-engine]\nmask = ['\\d{4}-\\d\\d-\\d\\d']")
    assert replay_run(run, later).verdict == "identical"


def test_a_thread_that_asks_just_as_the_replay_ends_gets_the_real_time():
    with pinned_wall_clock():
        already_entered = time_machine.traveller_stack[-1].time_ns
    before = time.time_ns()
    assert before <= already_entered() <= time.time_ns()
