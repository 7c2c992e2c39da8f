"""Who may use the API: checked on the headers alone, before any of a body is read."""

import hashlib
import hmac
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from hopline_app.core.errors import ServiceError
from hopline_app.responses import refuse
from hopline_app.settings import Settings
from hopline_client.messages import KEY_SUBPROTOCOL


class AccessControl:
    """Guards everything under /v1/. The page, the probes and the metrics stay open."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._origins = settings.allowed_origins
        self._keys = [_digest(key.get_secret_value()) for key in settings.api_keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] != "lifespan" and scope["path"].removeprefix(scope["root_path"]).startswith("/v1/")
        error = self._objection(scope) if guarded else None
        await (refuse(error) if error else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> ServiceError | None:
        headers = Headers(scope=scope)
        if not self._origin_is_allowed(headers):
            return ServiceError("origin_not_allowed", "this page's origin is not in the server's allowed_origins")
        if self._keys:
            offered = _digest(_offered_key(scope, headers))
            if not sum(hmac.compare_digest(offered, key) for key in self._keys):
                return ServiceError("unauthorized", "a valid API key is needed, sent as 'Authorization: Bearer KEY'")
        return None

    def _origin_is_allowed(self, headers: Headers) -> bool:
        if (origin := headers.get("origin")) is None:
            return True  # not a browser
        is_own_page = origin.lower().partition("://")[2] == headers.get("host", "?").lower()
        return is_own_page or origin in self._origins or "*" in self._origins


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
