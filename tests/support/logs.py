"""Small runs to put in a log, and ways to get them out."""

from replay_engine.clock import new_id, now_us
from replay_engine.errors import LogError
from replay_engine.schemas.trace import (
    UNSEQUENCED,
    CallAnswered,
    CallMade,
    RunEnded,
    RunStarted,
    Tagged,
)
from tests.support.wait import PATIENCE_S, eventually


def short_run(run_id=None):
    """The four events of a run with one tool call."""
    common = {"run_id": run_id or new_id(), "timestamp_us": now_us()}
    step = {"step": 1, "step_kind": "tool", "name": "look_up"}
    return [
        RunStarted(**common, seq=0, name="clerk", payload="{}"),
        CallMade(**common, **step, seq=1, payload='{"order":7}'),
        CallAnswered(**common, **step, seq=2, status="ok", payload='"shipped"'),
        RunEnded(**common, seq=3, name="clerk", status="ok", payload='"It has shipped."'),
    ]


def late_tag(run, **tags):
    return Tagged(run_id=run[0].run_id, seq=UNSEQUENCED, timestamp_us=now_us(), tags=tags)


def big_event(event, body):
    return event.model_copy(update={"body": body})


def events_of(entries):
    return [entry.event for entry in entries]


def raw_records(kafka, topic, count):
    """The first records of a topic with one partition, as a plain consumer sees them."""
    from kafka import KafkaConsumer

    options = {"auto_offset_reset": "earliest", "consumer_timeout_ms": PATIENCE_S * 1000}
    with KafkaConsumer(topic, bootstrap_servers=kafka, **options) as consumer:
        return [next(consumer) for _ in range(count)]


def succeeds(action):
    """For `eventually`: rights, for one, reach a broker a moment after they are granted."""
    try:
        action()
    except LogError:
        return False
    return True


def collect(subscription, count, timeout=0.2):
    """Polls until `count` entries have come."""
    found = []
    eventually(lambda: found.extend(subscription.poll(timeout)) or len(found) >= count)
    return found


def poll_until(subscription, condition):
    eventually(lambda: subscription.poll(0.1) is None or condition())
