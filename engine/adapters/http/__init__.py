"""Capture on the wire: adapters for the HTTP clients that agents and their SDKs use."""

import threading

from replay_engine.capture.imports import when_imported

_lock = threading.RLock()
_installed = False


def install() -> None:
    """Patches each client that is imported, now or later. Calling it again does nothing."""
    global _installed
    if _installed:
        return
    with _lock:
        if _installed:
            return
        from replay_engine.adapters.http import backoff, botocore, genai, httpx, requests

        for adapter in (httpx, requests, botocore, genai, backoff):
            for module, patch in adapter.PATCHES:
                when_imported(module, patch)
        _installed = True
