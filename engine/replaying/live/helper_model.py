"""A model that the engine asks for its own purposes: a judge, or the simulator."""

from collections.abc import Callable
from dataclasses import dataclass

from replay_engine import providers
from replay_engine.calls import Request
from replay_engine.errors import UsageError
from replay_engine.jsontext import Json, dumps
from replay_engine.replaying.live import retries, transport
from replay_engine.replaying.live.budget import Budget

# By vendor: the wire format, the path, and the body for given instructions and a question.
_REQUESTS: dict[str, tuple[str, str, Callable[[str, str], Json]]] = {
    "openai": (
        "openai-chat",
        "/v1/chat/completions",
        lambda system, text: {
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]
        },
    ),
    "anthropic": (
        "anthropic",
        "/v1/messages",
        lambda system, text: {
            "system": system,
            "messages": [{"role": "user", "content": text}],
            "max_tokens": 4096,
        },
    ),
    "gemini": (
        "gemini",
        "/v1beta/models/judge:generateContent",
        lambda system, text: {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": text}]}],
        },
    ),
    "bedrock": (
        "bedrock",
        "/model/judge/converse",
        lambda system, text: {
            "system": [{"text": system}],
            "messages": [{"role": "user", "content": [{"text": text}]}],
        },
    ),
}
VENDORS = tuple(_REQUESTS)


def names_a_model(spec: str) -> bool:
    vendor, _, model = spec.partition("/")
    return vendor in VENDORS and bool(model)


@dataclass(frozen=True, slots=True)
class HelperModel:
    """The model that `provider/model` names, at the provider's usual variables."""

    spec: str
    budget: Budget | None = None

    @property
    def name(self) -> str:
        return self.spec.partition("/")[2]

    def check(self, flag: str) -> None:
        """Raises `UsageError` for a wrong name or a missing key, before anything is paid for."""
        if not names_a_model(self.spec):
            raise UsageError(
                f"{flag} is written provider/model, not {self.spec!r}. "
                f"The providers are {', '.join(VENDORS)}."
            )
        self._request("", "")

    def ask(self, instructions: str, data: Json) -> str:
        """Returns the model's text, or raises `UnansweredError`. It blocks.

        Recorded text belongs in `data`. That is sent as JSON, in a message of its own, so no text
        can end its string or pose as a part of the instructions.
        """
        provider, request = self._request(instructions, dumps(data))
        outcome = retries.send_with_retries(provider, request, transport.send, self.budget)
        return providers.read_reply(provider, outcome.response).text if outcome.response else ""

    def _request(self, instructions: str, question: str) -> tuple[str, Request]:
        provider, path, body = _REQUESTS[self.spec.partition("/")[0]]
        request = Request("POST", path, dumps(body(instructions, question)).encode())
        named = providers.rewrite(provider, request, model=self.name)
        return provider, providers.addressed(provider, named)
