"""What a model call costs, by the price list that ships inside `genai-prices`."""

import importlib
import re
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias

from replay_engine.providers.formats import split_url
from replay_engine.providers.neutral import Usage

_ON_AWS = re.compile(
    r"(?:[a-z-]+\.)?(?:ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen)\."
)
_LOCAL = re.compile(r"(?![a-z-]+\.[a-z])[\w.-]+:[\w.-]+")
"""Ollama's `name:tag`."""

_Listing: TypeAlias = tuple[str, str | None, str | None]
"""A model's name, and its seller's id or address."""

_unlisted: set[_Listing] = set()


def preload() -> None:
    """Starts loading the price list in a thread, since it takes long enough to delay a replay."""
    threading.Thread(target=importlib.import_module, args=("genai_prices",)).start()


def cost(usage: Usage, *names: str | None, url: str = "") -> float | None:
    """US dollars at today's list price, or `None` if there is none.

    `names` are the model's, the most exact first and the one that was asked for last. That one and
    the request's URL say who sells it.
    """
    given = [name for name in names if name]
    if usage.input is None or not given or _LOCAL.fullmatch(given[-1]):
        return None
    import genai_prices

    cached = min(usage.cached or 0, usage.input)
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=cached,
        cache_write_tokens=min(usage.cache_written or 0, usage.input - cached),
        output_tokens=usage.output or 0,
    )
    for listing in _listings(given, url):
        name, seller, address = listing
        if listing not in _unlisted:
            try:
                where: Any = {"provider_api_url": address} if address else {"provider_id": seller}
                return float(genai_prices.calc_price(tokens, name, **where).total_price)
            except LookupError:
                _unlisted.add(listing)
            except ValueError:  # The counts that a provider gave do not add up.
                return None
    return None


def _listings(names: list[str], url: str) -> Iterator[_Listing]:
    if _ON_AWS.match(names[-1]):
        yield names[-1], "aws", None  # Its prefix, such as `us.`, changes the price.
        return
    if url.startswith("https://"):
        yield from ((name, None, split_url(url)[0]) for name in names)
    for name in names:
        yield name, "openrouter" if "/" in name.removeprefix("models/") else None, None
