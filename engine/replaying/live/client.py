"""Puts one attempt's requests to real models. Both live modes ask through here."""

from dataclasses import replace
from functools import partial

from replay_engine import providers
from replay_engine.calls import ModelInvocation, Outcome, Request, Response
from replay_engine.errors import UsageError
from replay_engine.options import ReplayOptions
from replay_engine.replaying.live import overrides, retries, transport
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.live.retries import Transport, UnansweredError
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep

_UNKNOWN_MODEL = (400, 403, 404, 410, 422)


class ModelClient:
    """Safe to share between threads."""

    def __init__(self, baseline: Run, options: ReplayOptions, budget: Budget | None) -> None:
        self._options = options
        self._budget = budget
        self._revisions = overrides.revisions(baseline)
        self._retired: set[str] = set()

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        """The call with the user's changes, and with a `send` that knows where it is to go."""
        options = self._options
        # `--only` is about the call as the agent made it, so this cannot wait until it is sent.
        redirected = options.only is None or overrides.applies(call, options)
        base_url = options.base_url if redirected else None
        send = partial(_routed, call.provider, call.send, base_url)
        return replace(overrides.changed(call, options), send=send)

    def vet(self, call: ModelInvocation) -> Stop | None:
        """Why the request must not be sent, if it must not."""
        effects = (
            () if self._options.allow_provider_tools else overrides.prompt_of(call).real_effects
        )
        if not effects:
            return None
        why = f"the request was not sent, because {' and '.join(effects)}"
        return Stop("refused", f"{why}. Pass --allow-provider-tools to send it")

    def ask(
        self, call: ModelInvocation, recorded: ModelStep | None, failed: retries.Observer
    ) -> Outcome:
        """The answer to a prepared call, from the recorded revision if that can still be had."""
        assert call.send is not None
        send = partial(
            retries.ask, call.provider, transport=call.send, budget=self._budget, failed=failed
        )
        model = overrides.model_of(call)
        revision = self._revisions.get((call.provider, model or ""))
        if recorded and (recorded.provider, recorded.model) == (call.provider, model):
            revision = recorded.revision or revision
        if revision is None or revision in self._retired:
            return send(call.request)
        request = overrides.pinned(call, model, revision)
        try:
            return send(request)
        except UnansweredError as error:
            if request is call.request or error.http_status not in _UNKNOWN_MODEL:
                raise
        # The revision may be retired, or not a name that can be asked for. If the alias now
        # serves another, the verdict is `confounded`.
        outcome = send(call.request)
        self._retired.add(revision)
        return outcome


def _routed(
    provider: str, own: Transport | None, base_url: str | None, request: Request
) -> Response:
    """Sends with the agent's own client if there is one. No address comes from the log."""
    if own is not None:
        local = provider == "local" or base_url is None
        return own(request if local else providers.rewrite(provider, request, base_url=base_url))
    if provider == "local" and base_url is None:
        raise UsageError(
            "The run used a local model. Pass --agent, or the --base-url of a server that has it."
        )
    return transport.send(providers.addressed(provider, request, base_url=base_url))
