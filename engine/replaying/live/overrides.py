"""Changes a request before a real model gets it: the user's overrides, and the pinned revision."""

import json
import re
from dataclasses import replace

from replay_engine import providers
from replay_engine.calls import ModelInvocation, Request
from replay_engine.jsontext import Json
from replay_engine.options import ReplayOptions
from replay_engine.runs.run import Run
from replay_engine.runs.steps import ModelStep

_VARIANT = re.compile(r"(?::[a-z]+|@preset/[\w-]+)+$")


def model_of(call: ModelInvocation) -> str | None:
    return providers.read_settings(call.provider, call.request.url, _parsed(call))[0]


def overrides_apply(call: ModelInvocation, options: ReplayOptions) -> bool:
    """Whether `--model`, `--system-prompt`, `--set` and `--base-url` are meant for this call."""
    if call.provider == "embeddings" or not call.request.body:
        return False
    if options.only is None:
        return True
    prompt = providers.prompt_of(call)
    return options.selects(prompt.model, prompt.system)


def with_overrides(call: ModelInvocation, options: ReplayOptions) -> ModelInvocation:
    """The call with `--model`, `--system-prompt` and `--set` applied."""
    wanted = options.model is not None or options.system_prompt is not None or options.set
    if not wanted or not overrides_apply(call, options):
        return call
    request = providers.rewrite(
        call.provider,
        call.request,
        model=options.model,
        system=options.system_prompt,
        set=options.set,
    )
    return call if request == call.request else replace(call, request=request, parsed=None)


def revisions(baseline: Run) -> dict[tuple[str, str], str]:
    """The revision that was served for each provider and model name."""
    return {
        (step.provider, step.model): step.revision
        for step in baseline.steps
        if isinstance(step, ModelStep) and step.model and step.revision
    }


def pinned_request(call: ModelInvocation, model: str | None, revision: str | None) -> Request:
    """The request with the recorded revision in place of the model's name, where possible."""
    # An Azure deployment is named by its owner, and a local model by its code. A Bedrock id has
    # its version already.
    nameless = call.provider == "local" or re.search("/(deployments|model)/", call.request.url)
    if revision is None or nameless or not call.request.body:
        return call.request
    # A router's variant, such as `:online`, is not in the name that it reports.
    variant = _VARIANT.search(model or "")
    if variant and "/" in revision and not revision.endswith(variant[0]):
        revision += variant[0]
    if revision == model:
        return call.request
    return providers.rewrite(call.provider, call.request, model=revision)


def _parsed(call: ModelInvocation) -> Json:
    body = call.request.body
    return json.loads(body) if call.parsed is None and body else call.parsed
