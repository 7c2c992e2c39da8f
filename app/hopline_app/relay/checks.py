"""Who may use a relay. Providers cannot send Hopline's key, so a relay has checks of its own, and all must pass."""

import base64
import os
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from hmac import compare_digest, digest
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.datastructures import Headers

from hopline_app.core.errors import ServiceError
from hopline_app.relay.table import RelayTable

SIGNATURE_HEADER = "x-twilio-signature"


class Checks:
    def __init__(self, table: RelayTable) -> None:
        self._table = table
        self._networks = [ip_network(network) for network in table.allow or ()]
        self._secret, self._token = (
            os.fsencode(os.environ[name].strip()) if name else None
            for name in (table.secret_env, table.twilio_token_env)
        )

    @property
    def needs_a_secret(self) -> bool:
        return bool(self._secret or self._token)

    def address_refusal(self, host: str | None) -> ServiceError | None:
        if not self._networks:
            return None
        with suppress(ValueError):
            address = ip_address(host or "")
            if isinstance(address, IPv6Address):
                address = address.ipv4_mapped or address
            if any(address in network for network in self._networks):
                return None
        return ServiceError("address_not_allowed", f"the relay does not allow the address {reprlib.repr(host)}")

    def admit(self, host: str | None, headers: Headers, below: str, query: str) -> str:
        """`below` is the raw path after the relay's name. Returns it without its secret, or raises `ServiceError`."""
        if refusal := self.address_refusal(host):
            raise refusal
        if self._token and not self._is_signed(headers.get(SIGNATURE_HEADER, ""), below, query):
            raise ServiceError("unauthorized", "X-Twilio-Signature is missing, or was not made for the public_url")
        if self._secret and (header := self._table.secret_header):
            value = headers.get(header, "").encode("latin-1")
            if not (compare_digest(value, self._secret) | compare_digest(value.partition(b" ")[2], self._secret)):
                raise ServiceError("unauthorized", "the relay's secret header is missing or wrong")
        elif self._secret:
            segment, slash, rest = below[1:].partition("/")
            if not compare_digest(unquote_to_bytes(segment), self._secret):
                raise ServiceError("unauthorized", "the secret in the path is missing or wrong")
            return slash + rest
        return below

    def sign(self, url: str) -> str | None:
        """Twilio's signature of a WebSocket's URL, if the relay has the token."""
        return base64.b64encode(digest(self._token, url.encode(), "sha1")).decode() if self._token else None

    def _is_signed(self, signature: str, below: str, query: str) -> bool:
        urls = _spellings(str(self._table.public_url), below, query)
        return any(compare_digest(signature.encode(), str(self.sign(url)).encode()) for url in urls)


def _spellings(public_url: str, below: str, query: str) -> Iterator[str]:
    """Twilio may sign a URL with or without its port, and with or without a last slash."""
    parts = urlsplit(public_url)
    path = (parts.path.rstrip("/") + below).rstrip("/")
    host = parts.netloc.removesuffix(":443")
    for netloc in (host, f"{host}:443"):
        for slash in ("", "/"):
            yield parts._replace(netloc=netloc, path=path + slash, query=query).geturl()
