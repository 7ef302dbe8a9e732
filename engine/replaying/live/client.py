"""Sends one attempt's requests to real models, for both live modes."""

from dataclasses import replace
from functools import partial

from replay_engine import providers
from replay_engine.calls import ModelInvocation, Outcome, Request, Response, Send
from replay_engine.errors import UsageError
from replay_engine.options import ReplayOptions
from replay_engine.replaying.live import overrides, retries, transport
from replay_engine.replaying.live.budget import Budget
from replay_engine.replaying.live.retries import UnansweredError
from replay_engine.runs.run import Run, Stop
from replay_engine.runs.steps import ModelStep

_UNKNOWN_MODEL = (400, 403, 404, 410, 422)


class ModelClient:
    """Call `prepare`, then `refusal`, then `ask`. Safe to share between threads."""

    def __init__(self, baseline: Run, options: ReplayOptions, budget: Budget | None) -> None:
        self._options = options
        self._budget = budget
        self._revisions = overrides.revisions(baseline)
        self._unavailable: set[str] = set()

    def prepare(self, call: ModelInvocation) -> ModelInvocation:
        """The call with the user's overrides, and a `send` that goes to the right server."""
        options = self._options
        # `--only` is about the call as the agent made it, so this cannot wait until it is sent.
        redirected = options.only is None or overrides.overrides_apply(call, options)
        base_url = options.base_url if redirected else None
        send = partial(_routed, call.provider, call.send, base_url)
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
        if revision is None or revision in self._unavailable:
            return send(call.request)
        request = overrides.pinned_request(call, model, revision)
        try:
            return send(request)
        except UnansweredError as error:
            if request is call.request or error.http_status not in _UNKNOWN_MODEL:
                raise
        # The revision may be retired, or not a name that can be asked for. If the alias now
        # serves another, the verdict is `confounded`.
        outcome = send(call.request)
        self._unavailable.add(revision)
        return outcome


def _routed(provider: str, own: Send | None, base_url: str | None, request: Request) -> Response:
    """Sends with the agent's own client if there is one. The address never comes from the log."""
    if own is not None:
        local = provider == "local" or base_url is None
        return own(request if local else providers.rewrite(provider, request, base_url=base_url))
    if provider == "local" and base_url is None:
        raise UsageError(
            "The run used a local model. Pass --agent, or the --base-url of a server that has it."
        )
    return transport.send(providers.addressed(provider, request, base_url=base_url))
