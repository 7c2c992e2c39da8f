"""Where a server is, and how to address it."""

import ipaddress
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode, urlsplit

from hopline_client.errors import ConnectionFailedError
from hopline_dsp.errors import ParameterError


class Endpoint:
    def __init__(self, url: str, api_key: str | None, timeout_s: float) -> None:
        # Neither the URL nor the key is quoted in an error: either may hold a secret.
        try:
            parts = urlsplit(url)
            host, _ = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            host = ""
        if not host or parts.scheme not in ("http", "https", "ws", "wss") or " " in url or not url.isprintable():
            raise ParameterError("a server's URL must look like http://127.0.0.1:8000")
        if parts.query or parts.fragment or "@" in parts.netloc:
            raise ParameterError("a server's URL must hold no query and no password; an API key is given apart")
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ParameterError("an API key must be printable ASCII")
        if not timeout_s > 0:
            raise ParameterError(f"timeout_s must be above 0, got {timeout_s}")

        self.timeout_s = timeout_s
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.is_loopback = _is_loopback(host)
        self._rest = f"{'s' if parts.scheme in ('https', 'wss') else ''}://{parts.netloc}{parts.path.rstrip('/')}"

    def __str__(self) -> str:
        return f"http{self._rest}"

    def url(self, scheme: str, route: str, query: Mapping[str, Any]) -> str:
        """`scheme` is http or ws. None in the query stands for the server's default."""
        given = {name: value for name, value in query.items() if value is not None}
        texts = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in given.items()}
        return f"{scheme}{self._rest}{route}?{urlencode(texts)}".removesuffix("?")

    def failure(self, error: BaseException) -> ConnectionFailedError:
        """Explain a network library's error by its first cause."""
        reason = str(error) or "no answer in time"
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ConnectionRefusedError):
                reason = "connection refused; is `hopline serve` running there?"
            cause = cause.__cause__ or cause.__context__
        return ConnectionFailedError(f"cannot reach {self}: {reason}")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".removesuffix(".").endswith(".localhost")
    return address.is_loopback or address.is_unspecified
