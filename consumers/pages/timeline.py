"""One run, step by step, showing only what is new at each step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from replay_engine.consumers.text import readable
from replay_engine.errors import CorruptRunError
from replay_engine.jsontext import Json
from replay_engine.providers.neutral import Message, Prompt, Reply
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step

# Each request repeats the whole chat, so reading all of a long run's would take seconds.
_REQUEST_BYTES_PER_PAGE = 1 << 20
_NEW_MESSAGES = 6


class LabelledValue(NamedTuple):
    label: str
    value: Json


@dataclass(frozen=True, slots=True)
class TimelineStep:
    """A step as the timeline shows it. `start` and `width` place it in the run, in percent."""

    step: Step
    depth: int
    parts: tuple[LabelledValue, ...]
    start: float
    width: float


def timeline_steps(run: Run, steps: Sequence[Step]) -> list[TimelineStep]:
    depths: dict[int | None, int] = {None: -1}
    for step in run.steps:
        depths[step.index] = depths.get(step.parent, -1) + 1
    length = max((run.ended or run.events[-1]).timestamp_us - run.started_us, 1)
    new_messages = _NewMessages(run)
    result = []
    for step in steps:
        parts = (*new_messages.at(step), *parts_of(step))
        start = min(max(100 * (step.call.timestamp_us - run.started_us) / length, 0), 99)
        width = min(max(100 * (step.duration_us or 0) / length, 1), 100 - start)
        depth = max(depths[step.index], len(step.agent.split("/")) if step.agent else 0)
        result.append(TimelineStep(step, min(depth, 3), parts, round(start, 1), round(width, 1)))
    return result


def parts_of(step: Step) -> Iterator[LabelledValue]:
    """A model step's answer, or another step's arguments and its result or error."""
    if isinstance(step, ModelStep):
        yield from _reply_parts(step.reply)
        for sample in step.samples:
            yield from (
                LabelledValue(sample.event.role, part.value) for part in _reply_parts(sample.reply)
            )
        return
    if step.arguments:
        yield LabelledValue("with", step.arguments)
    if step.error:
        yield LabelledValue("error", str(step.error))
    elif step.status == "ok":
        yield LabelledValue("result", step.result)


def prompt_of(step: ModelStep) -> Prompt | None:
    """The step's prompt, or `None` if its request is not stored whole."""
    try:
        return step.prompt
    except (CorruptRunError, ValueError):
        return None


def message_parts(message: Message) -> Iterator[LabelledValue]:
    if message.text:
        yield LabelledValue(message.role, message.text)
    yield from (LabelledValue("attached", attachment) for attachment in message.attachments)
    yield from (
        LabelledValue("calls", f"{one.name} {readable(one.arguments)}")
        for one in message.tool_calls
    )


def _reply_parts(reply: Reply) -> Iterator[LabelledValue]:
    if reply.text:
        yield LabelledValue("says", reply.text)
    for label, calls in (("calls", reply.tool_calls), ("ran", reply.provider_calls)):
        yield from (
            LabelledValue(label, f"{call.name} {readable(call.arguments)}") for call in calls
        )
    if reply.error:
        yield LabelledValue("error", reply.error)


class _NewMessages:
    """Finds what a request tells the model that the timeline has not shown yet."""

    def __init__(self, run: Run) -> None:
        self._budget = _REQUEST_BYTES_PER_PAGE
        given = run.input.values() if isinstance(run.input, dict) else [run.input]
        self._shown = {value for value in given if isinstance(value, str)}

    def at(self, step: Step) -> Iterator[LabelledValue]:
        if not isinstance(step, ModelStep):
            if isinstance(step.result, str):
                self._shown.add(step.result)
            return
        size = len(step.call.body or b"") + sum(step.call.copies[2::3])
        self._budget -= size
        if self._budget < 0 or (prompt := prompt_of(step)) is None:
            return
        if prompt.system and prompt.system not in self._shown:
            self._shown.add(prompt.system)
            yield LabelledValue("system", prompt.system)
        for message in _since_last_answer(prompt.messages)[-_NEW_MESSAGES:]:
            if message.role != "tool" and (message.text not in self._shown or message.attachments):
                yield from message_parts(message)


def _since_last_answer(messages: Sequence[Message]) -> Sequence[Message]:
    answers = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return messages[answers[-1] + 1 :] if answers else messages
