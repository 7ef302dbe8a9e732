"""Replays put into a log by the real diff, and a dashboard served over them."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager

import pytest

from replay_engine.diffing.verdicts import diff_runs
from replay_engine.log import open_log
from replay_engine.options import ReplayPlan
from replay_engine.results.tally import Tally
from replay_engine.runs.run import fold
from replay_engine.settings import load_settings
from tests.support.scripted_runs import Script
from tests.support.wait import PATIENCE_S, eventually

HOSTILE = (
    "<script>window.attacked=1</script><img src=x onerror=window.attacked=1>\"'></div>]]>"
    "``` `[a](javascript:1) @everyone | {{7*7}} \x1b[2J\x00\u202e\uffff"
)
"""Markup for every format that we write. It names no address."""


def refund(amount=10, order="A1", lookups=1, said="Refunded.", tool="refund", **start):
    script = Script(**start)
    for _ in range(lookups):
        script.model(calls=[("get_order", {"id": order})])
        script.tool("get_order", {"id": order}, {"total": 10})
    arguments = {"order": "A1", "amount": amount}
    script.model(calls=[(tool, arguments)]).tool(tool, arguments, effect="write")
    return script.model(said).end(said)


class Publisher:
    """Writes one replay to the three topics, as `run` would."""

    def __init__(self, settings=None, replay_id="nightly", agent="shop.app:support", **plan):
        self.settings = settings or load_settings()
        topics = {"topic": self.settings.topic, "replay_topic": self.settings.replay_topic}
        self.plan = ReplayPlan(replay_id=replay_id, agent=agent, **topics, **plan)
        self.tally = Tally(replay_id)

    def attempt(self, recorded, candidate, **changed):
        """Returns the result. `changed` replaces fields of its verdict."""
        link = {
            "baseline_id": recorded.id,
            "replay_id": self.plan.replay_id,
            "details": json.dumps({"plan": self.plan.model_dump(mode="json")}),
        }
        events = [candidate.events[0].model_copy(update=link), *candidate.events[1:]]
        result = diff_runs(recorded.run, fold(events))
        if self.plan.suite is None:
            self._append(self.settings.topic, recorded.events)
        self._append(self.settings.replay_topic, events)
        self.publish(*result.divergences, result.event.model_copy(update=changed))
        return result

    def publish(self, *events):
        for event in events:
            self.tally.add(event)
        self._append(self.settings.results_topic, events)

    def end(self, **changed):
        self.publish(self.tally.summary().model_copy(update=changed))
        return self

    def _append(self, topic, events):
        with closing(open_log(self.settings, create=True)) as log:
            log.append(topic, events)


def mixed_replay(settings=None):
    """Three runs change a read, two a write, one is unjudged and one is identical."""
    publisher = Publisher(settings, planned=7)
    for _ in range(3):
        publisher.attempt(refund(), refund(order="B2"))
    for _ in range(2):
        publisher.attempt(refund(), refund(amount=9999))
    publisher.attempt(refund(), refund(), verdict="unjudged", reason="time-out: it took 60 s")
    publisher.attempt(refund(), refund())
    return publisher.end()


def hostile_replay(settings=None):
    """Markup in every text that a run or a result can hold."""
    start = {"name": HOSTILE, "question": HOSTILE, "tags": {HOSTILE: HOSTILE}}
    publisher = Publisher(settings, replay_id=f"../%2F?#{HOSTILE}", agent=HOSTILE)
    recorded = refund(HOSTILE, said=HOSTILE, tool=HOSTILE, **start)
    candidate = refund(f"{HOSTILE}<b>more</b>", said=HOSTILE * 2, tool=HOSTILE, **start)
    remarks = {"changes": (f"{HOSTILE}\n+{HOSTILE}",), "notes": (HOSTILE,), "mode": HOSTILE}
    publisher.attempt(recorded, candidate, **remarks)
    publisher.attempt(refund(**start), refund(**start), verdict="unjudged", reason=HOSTILE)
    return publisher.end()


@contextmanager
def serving(settings=None, **access):
    """Yields a client of a real server on loopback, once that has read the log."""
    import httpx

    from replay_engine.consumers.dashboard.app import Server
    from replay_engine.consumers.dashboard.guard import Access

    server = Server(settings or load_settings(), Access(**access), 0)
    thread = threading.Thread(target=server.serve_until_stopped, args=(lambda: None,))
    thread.start()
    try:
        with httpx.Client(base_url=server.url, trust_env=False, timeout=PATIENCE_S) as client:
            eventually(lambda: "loading" not in client.get("/healthz").text)
            yield client
    finally:
        server.handle_exit(0, None)
        thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *settings, **access: stack.enter_context(serving(*settings, **access))
