"""Stand-ins for the credentials in a response's headers: cookies, and the parameters of a redirect.

The agent's code may read these, so a replay must find them there, though with other values. A
stand-in is stored in a later request just as the value that it stands for would be.
"""

import hashlib
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote_plus

from replay_engine.providers.credentials import SHORTEST_SECRET, clean_url, names_credential

_SHORT = re.compile(r"credential-([0-9a-f]{4})")
_LONG = "credential-of-the-recording"
_NEXT_COOKIE = re.compile(r",\s*(?=[^;,=\s]+=)")
_SECRET_NAME = re.compile("sess|id|auth|token|srf|key|pass|secret|login|user", re.IGNORECASE)
_SETTING = re.compile(r"[a-z]{1,7}|[a-z]{2}[-_][A-Z]{2}|[A-Z]{2,3}|\d{1,2}")
"""A cookie such as `lang=en` is kept as it is, unless its name suggests a secret."""
_DELETES = re.compile(r"max-age=(0|-)|expires=[^;]*(19\d\d|-70 )", re.IGNORECASE)


class CookieValues(dict[str, str]):
    """The stand-in for each cookie value that a run has been sent. It lives in `RunState`."""

    def hide_in(self, text: bytes) -> bytes:
        """Hides the values in a later request, as when a form repeats a CSRF cookie."""
        for value, stand_in in list(self.items()):
            for spelling in {value, quote(value, safe="")}:
                text = text.replace(spelling.encode(errors="replace"), stand_in.encode())
        return text


def short_digest(value: str) -> str:
    """Sixteen bits, which tell one value from another and are too few to give a secret away."""
    own = _SHORT.fullmatch(value)
    return own[1] if own else hashlib.sha256(value.encode(errors="replace")).hexdigest()[:4]


def location_with_stand_ins(url: str) -> str:
    address, _, query = url.partition("#")[0].partition("?")
    pairs = []
    for pair in filter(None, query.split("&")):
        name, has_value, value = pair.partition("=")
        is_secret = has_value and names_credential(unquote_plus(name))
        pairs.append(f"{name}={_stand_in(unquote_plus(value))}" if is_secret else pair)
    return clean_url(address) + ("?" + "&".join(pairs) if pairs else "")


def cookies_with_stand_ins(headers: Iterable[str], seen: CookieValues) -> list[str]:
    """Each cookie of these `Set-Cookie` headers, without its value and without a date to expire."""
    cookies = []
    for cookie in (one for header in headers for one in _NEXT_COOKIE.split(header)):
        pair, *attributes = (part.strip() for part in cookie.split(";"))
        name, _, value = pair.partition("=")
        if value and (not _SETTING.fullmatch(value) or _SECRET_NAME.search(name)):
            # A short word could be in a request by chance.
            if len(value) >= SHORTEST_SECRET or re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z]).{8,}", value):
                seen[value] = f"credential-{short_digest(value)}"
            value = f"credential-{short_digest(value)}"
        if not _DELETES.search(cookie):
            attributes = [one for one in attributes if not one.lower().startswith("expires=")]
        cookies.append("; ".join([f"{name}={value}", *attributes]))
    return cookies


def _stand_in(value: str) -> str:
    return _LONG if len(value) >= SHORTEST_SECRET else f"credential-{short_digest(value)}"
