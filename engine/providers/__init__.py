"""Reads and rewrites model providers' requests and responses. Start at `formats.py`.

Every provider is read into the types of `neutral.py`. Import and redaction also use this package's
`usage.py`, `frames.py` and `tolerant_json.py`. Nothing here does I/O.
`docs/architecture.md` has the steps for adding a provider.
"""

from replay_engine.providers.credentials import (
    behaviour_headers,
    clean_text,
    clean_url,
    kept_headers,
    with_credentials,
    without_credentials,
)
from replay_engine.providers.formats import (
    CONVERSATION,
    comparable,
    has_ended,
    issued_ids,
    other_settings,
    prompt_of,
    read_prompt,
    read_reply,
    read_settings,
    recognise,
    route,
)
from replay_engine.providers.order import in_order_of
from replay_engine.providers.resend import adapted, addressed, rewrite

__all__ = [
    "CONVERSATION",
    "adapted",
    "addressed",
    "behaviour_headers",
    "clean_text",
    "clean_url",
    "comparable",
    "has_ended",
    "in_order_of",
    "issued_ids",
    "kept_headers",
    "other_settings",
    "prompt_of",
    "read_prompt",
    "read_reply",
    "read_settings",
    "recognise",
    "rewrite",
    "route",
    "with_credentials",
    "without_credentials",
]
