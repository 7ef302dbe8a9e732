"""Sends records in order and checks every acknowledgement."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from kafka import errors

from replay_engine.log.kafka.clients import Clients
from replay_engine.log.kafka.records import Record

_WINDOW = 4096
_REJECTIONS = (
    errors.CorruptRecordError,
    errors.InvalidRecordError,
    errors.InvalidTimestampError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
)
_REFUSALS_OF_TOPIC = (errors.InvalidTopicError, errors.TopicAuthorizationFailedError)


@dataclass(frozen=True, slots=True)
class Placed:
    partition: int
    offset: int


@dataclass(frozen=True, slots=True)
class Rejected:
    reason: str


class Sender:
    """One producer, replaced after any failure: one rejected record fails every later send."""

    def __init__(self, clients: Clients, patience: float) -> None:
        self._clients = clients
        self._patience = patience
        self._producer: Any = None
        self._mutex = threading.Lock()

    def send(
        self, topic: str, events: Sequence[Sequence[Record]], *, past_rejections: bool
    ) -> list[Placed | Rejected]:
        """What became of each event, given as its records. Raises `LogError` in an outage.

        Unless `past_rejections`, the answer ends at the first event that was rejected.
        """
        outcomes: dict[int, Placed | Rejected] = {}
        waiting = deque(range(len(events)))
        window = _WINDOW
        with self._mutex, self._clients.translating(f"write to the topic {topic!r}"):
            while waiting:
                batch = list(islice(waiting, window))
                try:
                    self._send(topic, ((index, events[index]) for index in batch), outcomes)
                    window = min(window * 2, _WINDOW)
                except (*_REJECTIONS, *_REFUSALS_OF_TOPIC) as error:
                    # The error falls on the innocent too. Only one that was sent alone is guilty.
                    window = 1
                    guilty = waiting if isinstance(error, _REFUSALS_OF_TOPIC) else batch
                    if guilty is waiting or len(batch) == 1:
                        failure = self._clients.failure(f"write to the topic {topic!r}", error)
                        outcomes = dict.fromkeys(guilty, Rejected(str(failure))) | outcomes
                        if not past_rejections:
                            return [outcomes[index] for index in range(waiting[0] + 1)]
                waiting = deque(index for index in waiting if index not in outcomes)
        return [outcomes[index] for index in range(len(events))]

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.abandon()

    def _send(
        self,
        topic: str,
        events: Iterable[tuple[int, Sequence[Record]]],
        outcomes: dict[int, Placed | Rejected],
    ) -> None:
        self._producer = producer = self._producer or self._clients.producer()
        sent: list[tuple[int, list[Any]]] = []
        try:
            for index, records in events:
                futures = [
                    producer.send(topic, value, key, list(headers))
                    for key, value, headers in records
                ]
                sent.append((index, futures))
            # `flush` returns normally for records that have failed: only the futures can tell.
            for _, futures in sent:
                for future in futures:
                    future.get(self._patience)
        except BaseException as error:
            self.close()
            # A user who may write to no topic is refused a producer id. kafka-python says so
            # only in the text of a plain `KafkaError`.
            if errors.ClusterAuthorizationFailedError.__name__ in str(error):
                raise errors.TopicAuthorizationFailedError(topic) from error
            raise
        finally:
            for index, futures in sent:
                if all(future.succeeded() for future in futures):
                    outcomes[index] = Placed(futures[0].value.partition, futures[0].value.offset)
