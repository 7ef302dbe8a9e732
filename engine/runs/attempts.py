"""Where the answers in a candidate's run came from."""

from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep


def live_model_calls(attempt: Run) -> int:
    """How many requests it sent to real models, with those of a simulator and of rubrics."""
    steps = (step for step in attempt.steps if isinstance(step, ModelStep))
    own = sum(len(s.samples) + (s.source == "executed" and s.status != "missed") for s in steps)
    return own + attempt.typed_details.helper_calls


def is_sampled(attempt: Run) -> bool:
    """Whether a real model decided anything in it, or in an earlier turn of its conversation."""
    turn = attempt.typed_details.turn
    return bool(turn and turn.after_live) or any(
        isinstance(step, ModelStep) and step.source == "executed" and step.provider != "embeddings"
        for step in attempt.steps
    )


def is_simulated(attempt: Run) -> bool:
    """Whether the simulator answered in it, or in an earlier turn of its conversation."""
    turn = attempt.typed_details.turn
    return bool(turn and turn.after_simulated) or any(s.source == "simulate" for s in attempt.steps)


def substitutions(attempt: Run) -> int:
    return sum(step.substituted for step in attempt.steps)
