"""The `details` field of a run's first and last events, as one typed model.

The event schema never changes, so a new fact about a run becomes a field here. The field names are
stored, and must stay as they are. A field that this release does not know is kept.
"""

import json
from typing import Literal, NamedTuple, Self, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from replay_engine.calls import AmbientAnswers, Fetched, Untested
from replay_engine.choices import MissSource
from replay_engine.errors import CorruptRunError, UsageError
from replay_engine.jsontext import Json, dumps
from replay_engine.options import ReplayPlan
from replay_engine.schemas import Effect
from replay_engine.schemas.trace import RunEnded, RunStarted

_E = TypeVar("_E", RunStarted, RunEnded)

MissingContent: TypeAlias = Literal["prompts", "responses", "arguments", "history"]

AttemptRole: TypeAlias = Literal["candidate", "repeat", "control", "probe"]
"""Only the first gets a verdict. The others are made for `--mode live --repeat`."""

MISSING_CONTENT: dict[MissingContent, str] = {
    "prompts": "no prompt for some model calls",
    "responses": "no response for some model calls",
    "arguments": "no arguments for some tool calls",
    "history": "no earlier turns for some model calls, as the provider kept them",
}
"""How each kind of missing content is put to the user, after the words `the source has`."""


class BaselineOffsets(NamedTuple):
    """Where a recorded run's events lay in their topic when the run was replayed."""

    partition: int
    first_offset: int
    last_offset: int


class ToolDeclaration(BaseModel):
    """What `@tool` declared about a tool."""

    effect: Effect | None
    ignore: tuple[str, ...]


class ActedOn(BaseModel):
    """What a tool call could act on besides its stored arguments."""

    values: dict[str, Json] = Field(default_factory=dict)
    """Plain data from an injected context, tracked state, and hidden attributes of arguments."""
    unknown: tuple[str, ...] = ()
    """Pointers to the parts of a context that a tool has changed. A replay cannot have them."""
    lost: tuple[str, ...] = ()
    """Pointers to the hidden attributes that could not be stored."""
    function: str | None = None
    """Which function it was, as `module:qualname`, if several tools have the same name."""


class Acceptance(BaseModel):
    """Which attempt `accept` turned into this recording, and when."""

    attempt_id: str
    at_us: int


class AnswerDetails(BaseModel):
    """The `details` of a step's answer. Most answers have none."""

    substitute: MissSource | None = None
    """What gave this answer in place of a recorded one. It stays with every copy of the answer."""
    carried: bool = False
    """The answer is state that the candidate's earlier turn left."""

    def dumps(self) -> str:
        return self.model_dump_json(exclude_defaults=True)


class Score(BaseModel):
    """What a check made of one run. With neither field set, it does not apply to that run."""

    value: bool | float | None = None
    error: str | None = None


class Rerun(BaseModel):
    """A further attempt on the same run, under `--mode live --repeat`."""

    attempt_id: str
    is_control: bool
    scores: dict[str, Score] = Field(default_factory=dict)
    stop: str | None = None
    """Why it did not reach its end."""
    substituted: int = 0
    simulated: bool = False
    live_model_calls: int = 0


class TurnPosition(BaseModel):
    """Where an attempt lies in a conversation that was replayed as a whole."""

    number: int
    """From 1."""
    first_changed_reply: int | None = None
    """The first earlier turn in which the candidate replied otherwise than the recording."""
    after_live: bool = False
    """A real model answered in an earlier turn."""
    after_simulated: bool = False


class RunDetails(BaseModel):
    """Facts that replay-engine stores with a run for its own use. Subscribers can ignore them."""

    model_config = ConfigDict(frozen=True, extra="allow")

    utc_offset: int | None = None
    """The recording machine's time zone, in seconds east of UTC."""
    time_zone: str | None = None
    """The same as a value of `TZ`."""
    hash_seed: int | None = None
    """The value of `PYTHONHASHSEED`, if it was set."""
    keys: tuple[str, ...] | None = None
    """The names of the providers' keys that were set. `None` if that is unknown."""
    endpoints: dict[str, str] = Field(default_factory=dict)
    """The variables, such as `OPENAI_BASE_URL`, that pointed an SDK at another server."""
    capture_version: int = 1
    """The `CAPTURE_VERSION` of the release that recorded the run."""
    draws: dict[str, list[Json]] = Field(default_factory=dict)
    """What the run drew from `uuid` and `random`, by kind, function and branch."""
    fetched: dict[str, Fetched] = Field(default_factory=dict)
    """What the process had fetched once and kept, such as a vocabulary, by method and address."""
    together: tuple[tuple[int, ...], ...] = ()
    """Groups of steps that finished before the event loop could wake whoever waited for them."""
    output_chosen: bool = False
    """Whether the stored output is what `@agent(output=)` chose of it."""
    issued: tuple[str, ...] = ()
    """Ids that a framework generated, which a diff masks. `x*` stands for `x` and any UUID."""
    ambient: tuple[AmbientAnswers, ...] = ()
    """Answers that the process had cached, such as an MCP server's list of tools."""
    yielded_at: tuple[tuple[int, int], ...] = ()
    """For a generator: how many events the run had, and how many items it yielded at that point."""
    left_after: int | None = None
    """For a generator whose caller stopped reading early, the number of items that it read."""
    writes: tuple[str, ...] | None = None
    """Digests of the names of files that were written outside tools. `None` if that is unknown."""
    tool_code: dict[str, str] = Field(default_factory=dict)
    """A digest of the source of each tool that was called, by the tool's name."""
    dispatched: tuple[str, ...] = ()
    """The tools that were called through `call_tool`."""
    all_tools_recorded: bool = False
    """The recorder saw a step for each tool that a model asked for, so a replay need not look."""
    libraries: dict[str, str] = Field(default_factory=dict)
    """The versions of the SDKs and frameworks that the process had loaded."""
    acted_on: dict[int, ActedOn | int] | None = None
    """By step, what a tool call had besides its arguments, or an earlier step that had the same.
    `None` if that is unknown."""
    saved: dict[str, Json] | None = None
    """What the run left in each checkpointer, store and session. `None` if that is unknown."""

    redaction_key: str | None = None
    """Identifies the key that made the run's placeholders, without revealing it."""
    redacted_late: dict[str, int] = Field(default_factory=dict)
    """The length of each secret, by placeholder, that was stored before it was known to be one."""

    missing: tuple[MissingContent, ...] | None = None
    """For an imported run, the content that its source lacked. Read it through `Run.missing`."""

    plan: ReplayPlan | None = None
    """For a candidate's run, the replay that it belongs to."""
    tools: dict[str, ToolDeclaration] = Field(default_factory=dict)
    """For a stepwise attempt, all declared tools, since a sample may call one that no step does."""
    source: BaselineOffsets | None = None
    """For a candidate's run, where the diff consumer can find its baseline without searching."""
    untested: tuple[Untested, ...] = ()
    """For a candidate's run, what its own process saw that the replay could not test."""
    baseline_output: Json = None
    """For a candidate with `@agent(output=)`, its choice from the output of a baseline without."""
    accepted: Acceptance | None = None
    role: AttemptRole = "candidate"
    turn: TurnPosition | None = None
    recorded_scores: dict[str, Score] = Field(default_factory=dict)
    """For an attempt, what each check made of its baseline."""
    scores: dict[str, Score] = Field(default_factory=dict)
    """What each check made of the attempt, if that reached its end."""
    reruns: tuple[Rerun, ...] = ()
    unusable_control: str | None = None
    """Why no control was run, although `--repeat` asked for one."""
    helper_calls: int = 0
    """Requests that the attempt made to the simulator, and to the judge of its rubrics."""

    @classmethod
    def parse(cls, *texts: str | None) -> Self:
        """Reads the `details` of one or more events. Raises `CorruptRunError`."""
        try:
            documents = [json.loads(text) for text in texts if text]
            return cls.model_validate({k: v for one in documents for k, v in one.items()})
        except (ValueError, AttributeError, UsageError) as error:
            raise CorruptRunError(f"A run's details cannot be read: {error}") from None

    def acted_on_at(self, step: int) -> ActedOn:
        entries = self.acted_on or {}
        entry = entries.get(step)
        entry = entries.get(entry) if isinstance(entry, int) else entry
        return entry if isinstance(entry, ActedOn) else ActedOn()

    def dumps(self) -> str | None:
        """The text to store in an event, or `None` if there is nothing to say."""
        document = self.model_dump(exclude_defaults=True)
        return dumps(document) if document else None


def with_details(event: _E, **changes: object) -> _E:
    """A copy of a run's first or last event, with these fields of its `details` set."""
    details = RunDetails.parse(event.details).model_copy(update=changes)
    return event.model_copy(update={"details": details.dumps()})
