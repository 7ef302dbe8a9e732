"""The parts of a process's environment that change what an agent does, and that a replay restores.

They are the time zone, the seed of string hashing, which providers' keys are set, and where their
SDKs are pointed.
"""

import functools
import os
import re
import time
from collections.abc import Mapping

KEY_VARIABLES = (
    *("ANTHROPIC_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AZURE_OPENAI_API_KEY"),
    *("CEREBRAS_API_KEY", "DEEPSEEK_API_KEY", "FIREWORKS_API_KEY", "GEMINI_API_KEY"),
    *("GROQ_API_KEY", "MISTRAL_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
    *("TOGETHER_API_KEY", "XAI_API_KEY"),
)
"""One key for each model provider. SDKs refuse to start without theirs."""
KNOWN_KEYS = (
    *KEY_VARIABLES,
    *("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_API_KEY", "COHERE_API_KEY"),
    *("GOOGLE_API_KEY", "NVIDIA_API_KEY", "PERPLEXITY_API_KEY", "VOYAGE_API_KEY"),
)
PAIRED_KEYS = {"AWS_ACCESS_KEY_ID": "AWS_SECRET_ACCESS_KEY"}
"""A recording names only the first of a pair, since the second's name alarms secret scanners."""
DUMMY_KEY = "replay-engine-offline"
ENDPOINT_VARIABLES = (
    *("ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    *("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT", "GOOGLE_GEMINI_BASE_URL"),
    *("GOOGLE_VERTEX_BASE_URL", "OPENAI_API_BASE", "OPENAI_BASE_URL"),
)
"""Frameworks shape their requests by these. LangChain, for one, asks only OpenAI for usage."""

# A zone's name or a POSIX rule. The C library would also take the path of a file.
_ZONE = re.compile(r"(?!.*\.\.)[A-Za-z<][\w+\-/<>:,.]{0,80}", re.ASCII)
# No user, password or query, which may be credentials.
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]{1,260}(/[\w./~-]{0,500})?", re.ASCII)


def keys_set() -> tuple[str, ...]:
    """The names of the providers' keys that this process has."""
    return tuple(
        name for name in KNOWN_KEYS if os.environ.get(name) and name not in PAIRED_KEYS.values()
    )


def endpoints(variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Those of the variables that point a provider's SDK at a plain URL."""
    given = {name: variables.get(name) for name in ENDPOINT_VARIABLES}
    return {name: url for name, url in given.items() if url and _ENDPOINT.fullmatch(url)}


def hash_seed() -> int | None:
    """The value of `PYTHONHASHSEED`, unless hashing is random."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    return int(seed) if re.fullmatch("[0-9]{1,10}", seed) else None


def time_zone() -> str:
    """A value of `TZ` that gives this process's local time on any machine."""
    named = os.environ.get("TZ", _system_zone()).removeprefix(":").rpartition("zoneinfo/")[2]
    if is_time_zone(named):
        return named
    local = time.localtime()
    hours, minutes = divmod(abs(local.tm_gmtoff) // 60, 60)
    name = local.tm_zone if re.fullmatch(r"[A-Za-z0-9+-]{3,6}", local.tm_zone) else "LOCAL"
    return f"<{name}>{'-' if local.tm_gmtoff > 0 else '+'}{hours}:{minutes:02}"


def is_time_zone(text: str) -> bool:
    return _ZONE.fullmatch(text) is not None


@functools.cache
def _system_zone() -> str:
    return os.path.realpath("/etc/localtime")
