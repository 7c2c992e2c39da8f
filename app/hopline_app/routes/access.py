"""Who may use the API: checked on the headers alone, before any of a body is read."""

import hashlib
import hmac
import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from hopline_app.core.errors import ServiceError
from hopline_app.network.origins import origin_is_allowed
from hopline_app.network.responses import refuse
from hopline_app.settings import Settings
from hopline_client.messages import KEY_SUBPROTOCOL

BEARER_KEY = Depends(
    HTTPBearer(auto_error=False, scheme_name="apiKey", description="Needed if the server has HOPLINE_API_KEYS")
)
"""Only describes a route's key in /openapi.json. `AccessControl` checks it."""

_PROXY_HEADERS = {"forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"}


class AccessControl:
    """Guards everything under /v1/. The page, the probes and the metrics stay open."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._origins = settings.allowed_origins
        self._keys = [_digest(key.get_secret_value()) for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._objection(scope) if _is_guarded(scope) else None
        await (refuse(error) if error else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> ServiceError | None:
        headers = Headers(scope=scope)
        if not origin_is_allowed(headers, self._origins):
            return ServiceError("origin_not_allowed", "this page's origin is not in the server's allowed_origins")
        if self._keys:
            offered = _digest(_offered_key(scope, headers))
            if not sum(hmac.compare_digest(offered, key) for key in self._keys):
                return ServiceError("unauthorized", "a valid API key is needed, sent as 'Authorization: Bearer KEY'")
        elif _path(scope).startswith("/v1/calls") and not _is_from_this_machine(scope, headers):
            return ServiceError("address_not_allowed", "without HOPLINE_API_KEYS, calls can be seen on loopback only")
        return None


def _is_guarded(scope: Scope) -> bool:
    if scope["type"] == "lifespan":
        return False
    path = _path(scope)
    # A telephony provider cannot send a key, so each relay has a check of its own.
    is_relay = scope["type"] == "websocket" and path.startswith("/v1/relay/")
    return path.startswith("/v1/") and not is_relay


def _path(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def _is_from_this_machine(scope: Scope, headers: Headers) -> bool:
    """A proxy on this machine gives itself away by its headers, and another site's page by its name or its origin."""
    host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]").replace("localhost", "::1")
    is_direct = _PROXY_HEADERS.isdisjoint(headers) and origin_is_allowed(headers, ())
    with suppress(ValueError):
        client = (scope.get("client") or [""])[0].removeprefix("::ffff:")
        return is_direct and ip_address(client).is_loopback and ip_address(host).is_loopback
    return False


def _offered_key(scope: Scope, headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    subprotocols = scope.get("subprotocols", [])
    if KEY_SUBPROTOCOL in subprotocols[:-1]:
        return unquote(subprotocols[subprotocols.index(KEY_SUBPROTOCOL) + 1])
    return ""


def _digest(key: str) -> bytes:
    # Digests are all of one length, so a comparison does not reveal the key's.
    return hashlib.sha256(key.encode()).digest()
