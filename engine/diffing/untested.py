"""Lists what a replay did not test, such as the code of the tools that the log answered."""

from collections.abc import Iterator

from replay_engine.calls import Untested
from replay_engine.diffing.align import Alignment
from replay_engine.diffing.context import DiffContext
from replay_engine.diffing.unjudged import stored_prompt
from replay_engine.errors import CorruptRunError
from replay_engine.options import ReplayOptions
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep, Step

_OLDER = Untested(
    "The recording is an import or older than this release, so it cannot show a tool's source, "
    "its context, what a turn saved, or which files were written."
)
_STORED_PROMPT = Untested(
    "A run goes on from a conversation that the provider keeps, so it was given the recorded "
    "prompt. Only the conversation's first run tests a new one."
)


def find_untested(alignment: Alignment, context: DiffContext) -> Iterator[Untested]:
    if not context.is_replay:
        return
    recorded, candidate = context.recorded, context.candidate
    yield from candidate.typed_details.untested
    yield from _model_calls_in_tools(recorded, context.options)
    yield from _made_up_answers(recorded, candidate)
    yield from _conversation(candidate)
    if candidate.plan is None or candidate.plan.agent is None:
        return  # No code was under test.
    if context.options.mode != "offline" and stored_prompt(alignment, context.options):
        yield _STORED_PROMPT
    if recorded.typed_details.acted_on is None:
        yield _OLDER
    answered = {step.name for step in candidate.steps if step.source == "log"}
    for name in sorted(answered & edited_tools(recorded, candidate)):
        text = f"The code of the tool {name} has changed, and a replay never runs it."
        yield Untested(text, changed=True)


def edited_tools(recorded: Run, candidate: Run) -> set[str]:
    """The tools that both runs call, and whose source differs."""
    before, after = recorded.typed_details.tool_code, candidate.typed_details.tool_code
    return {name for name in before.keys() & after.keys() if before[name] != after[name]}


def _made_up_answers(recorded: Run, candidate: Run) -> Iterator[Untested]:
    for name in sorted({step.name for step in candidate.steps if step.source == "simulate"}):
        yield Untested(f"A simulator answered {name}, and the real one may not agree.", True)
    for step in recorded.steps:
        if step.substituted:
            text = f"The recording was accepted with an answer to {step.name} from {step.source}."
            yield Untested(text)


def _conversation(candidate: Run) -> Iterator[Untested]:
    turn = candidate.typed_details.turn
    if turn is None or turn.first_changed_reply is None:
        return
    yield Untested(
        f"The recorded user turns may no longer fit from turn {turn.first_changed_reply + 1} on: "
        f"the candidate replied otherwise in turn {turn.first_changed_reply}."
    )
    values = [step for step in candidate.steps if step.kind == "value"]
    if not any(step.answer_details.carried for step in values):
        text = (
            "A turn went on from the recorded conversation, and not from the candidate's: it reads "
            "no checkpointer, session or tracked state that the turn before had left."
        )
        yield Untested(text, changed=True)
        return
    # Adapters name their steps `framework:what`.
    for name in sorted({step.name for step in values if step.source == "log" and ":" in step.name}):
        yield Untested(f"In a later turn, {name} was read from the recording.")


def _model_calls_in_tools(recorded: Run, options: ReplayOptions) -> Iterator[Untested]:
    exposed = set(recorded.exposed_steps)
    outermost: dict[int | None, Step] = {}
    for step in recorded.steps:
        outermost[step.index] = step if step in exposed else outermost.get(step.parent, step)
        if isinstance(step, ModelStep) and step not in exposed:
            text = f"The tool {outermost[step.index].name} calls a model, and was not run."
            changed = _would_be_overridden(step, options)
            yield Untested(f"{text} The change applies to that call." if changed else text, changed)


def _would_be_overridden(step: ModelStep, options: ReplayOptions) -> bool:
    other_model = options.model not in (None, step.model)
    changes = other_model or options.system_prompt is not None or options.set or options.base_url
    if not changes or step.provider == "embeddings":
        return False
    try:
        return options.selects(step.model, step.prompt.system)
    except CorruptRunError:
        return True
