"""Sends one attempt's requests to real models, for both live modes."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from replay_engine import providers
from replay_engine.calls import ModelInvocation, Outcome, Request, Response, Send
from replay_engine.errors import UsageError
from replay_engine.options import ReplayPlan
from replay_engine.replaying.live import overrides, retries, transport
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.live.retries import UnansweredError
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep

_UNKNOWN_MODEL = (400, 401, 403, 404, 410, 422)


class ModelClient:
    """Call `prepare`, then `refusal`, then `ask`. Safe to share between threads."""

    def __init__(self, baseline: Run, plan: ReplayPlan, budget: Budget | None) -> None:
        self._options, self._replay_id = plan.options, plan.replay_id
        self._budget = budget
        self._revisions = overrides.revisions(baseline)

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        """The call with the user's overrides, and a `send` that goes to the right server."""
        options = self._options
        # `--only` is about the call as the agent made it, so this cannot wait until it is sent.
        redirected = options.only is None or overrides.overrides_apply(call, options)
        base_url, headers = (options.base_url, options.headers) if redirected else (None, {})
        other_model = redirected and options.model is not None
        send = _Route(call.provider, call.send, base_url, headers, other_model)
        return replace(overrides.with_overrides(call, options), send=send)

    def refusal(self, call: ModelInvocation) -> Stop | None:
        """The stop for a request that must not be sent, because the provider would act on it."""
        effects = (
            () if self._options.allow_provider_tools else providers.prompt_of(call).real_effects
        )
        if not effects:
            return None
        why = f"the request was not sent, because {' and '.join(effects)}"
        return Stop("refused", f"{why}. Pass --allow-provider-tools to send it")

    def ask(
        self, call: ModelInvocation, recorded: ModelStep | None, failed: retries.Observer
    ) -> Outcome:
        """Sends a prepared call, asking for the model's recorded revision if that still exists.

        It blocks, passes each failed try to `failed`, and raises `UnansweredError` if all fail.
        """
        assert call.send is not None
        send = partial(
            retries.send_with_retries,
            call.provider,
            transport=call.send,
            budget=self._budget,
            failed=failed,
        )
        model = overrides.model_of(call)
        revision = self._revisions.get((call.provider, model or ""))
        if recorded and (recorded.provider, recorded.model) == (call.provider, model):
            revision = recorded.revision or revision
        pinned = overrides.pinned_request(call, model, None if self._options.no_pin else revision)
        if pinned is call.request:
            return send(call.request)
        probe = _probe(self._replay_id, call.provider, model, revision)
        with probe.lock:
            if probe.available is None:
                return _ask_with_probe(probe, partial(send, pinned), partial(send, call.request))
        return send(pinned if probe.available else call.request)


@dataclass(slots=True)
class _Probe:
    """Whether a revision can be asked for. Other calls wait while the first one finds out."""

    available: bool | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_probes: dict[tuple[str | None, ...], _Probe] = {}


def _probe(*key: str | None) -> _Probe:
    return _probes.setdefault(key, _Probe())


def _ask_with_probe(
    probe: _Probe, pinned: Callable[[], Outcome], unpinned: Callable[[], Outcome]
) -> Outcome:
    try:
        outcome, probe.available = pinned(), True
        return outcome
    except UnansweredError as error:
        if error.http_status not in _UNKNOWN_MODEL:
            raise
    # The revision may be retired, or not a name that this key may ask for. If the alias now
    # serves another, the verdict is `confounded`.
    outcome, probe.available = unpinned(), False
    return outcome


@dataclass(frozen=True, slots=True)
class _Route:
    """Sends with the agent's own client if there is one. The address never comes from the log."""

    provider: str
    own: Send | None
    base_url: str | None
    headers: Mapping[str, str]
    other_model: bool

    def __call__(self, request: Request) -> Response:
        provider, base_url = self.provider, self.base_url
        rewritten = self.other_model or self.own is None
        request = providers.adapted(provider, request, written_for_another=rewritten)
        if self.own is not None:
            if provider != "local" and base_url is not None:
                request = providers.rewrite(provider, request, base_url=base_url)
            return self.own(self._with_headers(request))
        if provider == "local" and base_url is None:
            raise UsageError(
                "The run used a local model. Pass --agent, or the --base-url of a server that "
                "has it."
            )
        request = providers.addressed(provider, request, base_url=base_url)
        return transport.send(self._with_headers(request))

    def _with_headers(self, request: Request) -> Request:
        own = {name.lower(): value for name, value in request.headers.items()}
        return replace(request, headers={**own, **self.headers})
