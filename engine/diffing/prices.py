"""What a model call costs, by the price list that ships inside `genai-prices`."""

import importlib
import threading

from replay_engine.providers.neutral import Usage

_unlisted: set[str] = set()


def preload() -> None:
    """Starts loading the price list in a thread, since it takes long enough to delay a replay."""
    threading.Thread(target=importlib.import_module, args=("genai_prices",)).start()


def cost(usage: Usage, *names: str | None) -> float | None:
    """US dollars at today's list price, under the first of the model's names that has one."""
    if usage.input is None:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=min(usage.cached or 0, usage.input),
        output_tokens=usage.output or 0,
    )
    for name in names:
        if name and name not in _unlisted:
            try:
                return float(genai_prices.calc_price(tokens, name).total_price)
            except LookupError:
                _unlisted.add(name)
            except ValueError:  # The counts that a provider gave do not add up.
                return None
    return None
