"""Signs a changed request again, for SDKs that sign with botocore and send with another client.

An AWS signature covers the URL and the body. A live replay may change both, so it keeps the signer
that the agent's SDK used, with its credentials, region and service.
"""

import sys
from dataclasses import replace
from types import ModuleType
from typing import Any

from replay_engine.adapters.patch import wrap
from replay_engine.calls import Request
from replay_engine.capture.boundary import is_replaying

_MAX_KEPT = 256
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-content-sha256", "connection")

_signers: dict[str, Any] = {}
"""By the `Authorization` header that each wrote, oldest first."""


def patch(module: ModuleType) -> None:
    wrap(module.SigV4Auth, "add_auth", _add_auth)


def signed_again(request: Request) -> Request:
    """The request with a fresh signature, if it has one. Its header names are in lower case."""
    if (signer := _signers.get(request.headers.get("authorization", ""))) is None:
        return request
    headers = {k: v for k, v in request.headers.items() if k not in _SIGNATURE_HEADERS}
    make = sys.modules["botocore.awsrequest"].AWSRequest
    signer.add_auth(unsigned := make(request.method, request.url, headers, request.body))
    return replace(request, headers=dict(unsigned.headers))


def _add_auth(method: Any, signer: Any, request: Any) -> None:
    method(signer, request)
    if is_replaying():
        _signers[request.headers.get("Authorization")] = signer
        for oldest in list(_signers)[:-_MAX_KEPT]:
            _signers.pop(oldest, None)
