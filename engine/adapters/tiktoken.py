"""Records the vocabularies that tiktoken loads, whether it downloads them or has them on disk."""

import os
from types import ModuleType
from typing import Any

from replay_engine.adapters.http import one_off, tool_steps
from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request, Response
from replay_engine.capture import fetches
from replay_engine.capture.boundary import current_state, guarded, in_scope, unless_replaying


def patch(module: ModuleType) -> None:
    wrap(module, "read_file_cached", _read, always=True)


def _read(function: Any, /, blobpath: Any, *args: Any, **kwargs: Any) -> Any:
    # LiteLLM and LlamaIndex bring a vocabulary along, which a replay has as well.
    is_bundled = "site-packages" in os.environ.get("TIKTOKEN_CACHE_DIR", "")
    is_remote = isinstance(blobpath, str) and blobpath.startswith(("http://", "https://"))
    if is_bundled or not is_remote or current_state().predates_capture:
        return function(blobpath, *args, **kwargs)
    key = one_off.key_of(Request("GET", blobpath, b""))
    if unless_replaying(False, True):
        recorded = one_off.recorded_response(key)
        return recorded.body if recorded else function(blobpath, *args, **kwargs)
    with in_scope(None):
        contents = function(blobpath, *args, **kwargs)
    with guarded():
        fetches.remember(key, tool_steps.result(Response(200, contents)))
    return contents
