"""A run as plain JSON that a model can read: what was said, what was called, and what came back."""

from collections.abc import Iterable, Iterator

from replay_engine.calls import Outcome
from replay_engine.jsontext import Json, dumps
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step


def transcript(run: Run) -> dict[str, Json]:
    """The whole run. It holds no times and no call ids, so runs that went alike read alike."""
    ending = {"error": str(run.error)} if run.error else {"output": run.output}
    return {"input": run.input, "steps": list(entries(run.exposed_steps)), **ending}


def entries(steps: Iterable[Step]) -> Iterator[dict[str, Json]]:
    """An entry for each answered step. A framework's own values, such as checkpoints, have none."""
    heard: set[str] = set()
    for step in steps:
        if isinstance(step, ModelStep):
            for message in step.prompt.messages if step.is_decision and step.body else ():
                if message.role == "user" and message.text and message.text not in heard:
                    heard.add(message.text)
                    yield {"user_says": message.text}
            if step.text:
                yield {"model_says": step.text}
        elif (outcome := step.outcome) and (step.kind == "tool" or ":" not in step.name):
            yield {"call": step.name, "arguments": step.arguments, **answer_entry(outcome)}


def answer_entry(outcome: Outcome) -> dict[str, Json]:
    if outcome.error:
        return {"error": {"type": outcome.error.type, "message": outcome.error.message}}
    return {"result": outcome.result and outcome.result.value}


def shortened(entry: dict[str, Json], limit: int) -> dict[str, Json]:
    """The entry with each member of more than `limit` characters cut, and marked as cut."""
    texts = {name: dumps(value) for name, value in entry.items()}
    return {
        name: entry[name] if len(text) <= limit else f"{text[:limit]}… (cut)"
        for name, text in texts.items()
    }
