"""Who may use a relay. Providers cannot send Hopline's key, so a relay has checks of its own, and all must pass."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hmac import compare_digest
from ipaddress import IPv6Address, ip_address, ip_network
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from hopline_app.core.errors import ServiceError
from hopline_app.relay.dialects import SIGNATURES
from hopline_app.relay.dialects.shared.base import Signature
from hopline_app.relay.file.table import RelayTable
from hopline_dsp.errors import ParameterError


class Checks:
    def __init__(self, table: RelayTable, secrets: Path | None) -> None:
        """Raises `ParameterError`, which starts with the key at fault."""
        self._table = table
        self._networks = [ip_network(network) for network in table.allow or ()]
        self._secret, self._upstream_key = (_secret(table, key, secrets) for key in ("secret_env", "upstream_key_env"))
        self._signature = SIGNATURES[key](_secret(table, key, secrets)) if (key := table.token_key) else None
        if not re.fullmatch(rb"[ -~]*", self._upstream_key):
            raise ParameterError("upstream_key_env: the key must be one line of ASCII")

    @property
    def needs_a_secret(self) -> bool:
        return bool(self._secret or self._signature)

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

    def admit(self, host: str | None, headers: Mapping[str, str], below: str, query: str) -> str:
        """`below` is the raw path after the relay's name. Returns it without its secret, or raises `ServiceError`."""
        if refusal := self.address_refusal(host):
            raise refusal
        if (signature := self._signature) and not self._is_signed(signature, headers, below, query):
            raise ServiceError("unauthorized", f"{signature.header} is missing, or was not made for the public_url")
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

    def credentials(self, url: str, headers: Mapping[str, str]) -> dict[str, str | None]:
        """The headers that take the place of the caller's, for an upstream that knows itself as `url`."""
        found: dict[str, str | None] = {}
        if signature := self._signature:
            found[signature.header.lower()] = ",".join(
                signature.sign(each, headers) for each in signature.spellings(url)
            )
        if self._upstream_key:
            name, scheme = self._table.speaks.key_header
            # Such an upstream is someone else's service, which has no use for the relay's own secret.
            found |= {(self._table.secret_header or name).lower(): None} | {name: scheme + self._upstream_key.decode()}
        return found

    def _is_signed(self, signature: Signature, headers: Mapping[str, str], below: str, query: str) -> bool:
        given = [each.strip().encode() for each in headers.get(signature.header, "").split(",")]
        urls = (
            each for url in _spellings(str(self._table.public_url), below, query) for each in signature.spellings(url)
        )
        return any(compare_digest(each, signature.sign(url, headers).encode()) for url in urls for each in given)


def _secret(table: RelayTable, key: str, folder: Path | None) -> bytes:
    """From the variable that the key names, or a file of that name: a running server's variables cannot change."""
    if (name := getattr(table, key)) is None:
        return b""
    secret = os.fsencode(os.environ.get(name, "")).strip()
    if folder and not secret and re.fullmatch(r"\w+", name):
        with suppress(OSError, UnicodeError):
            secret = (folder / name).read_text("utf-8-sig").strip().encode()
    if secret:
        return secret
    # What does not look like a variable's name may be the secret itself.
    if not re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]+", name):
        raise ParameterError(f"{key}: expected the name of an environment variable that is set, not the secret itself")
    also = f", and {folder / name} cannot be read as UTF-8 text" if folder else ""
    raise ParameterError(f"{key}: the environment variable {name} is not set{also}")


def _spellings(public_url: str, below: str, query: str) -> Iterator[str]:
    """A provider may sign a URL with or without its port, and with or without a last slash."""
    parts = urlsplit(public_url)
    path = (parts.path.rstrip("/") + below).rstrip("/")
    host = parts.netloc.removesuffix(":443")
    for netloc in (host, f"{host}:443"):
        for slash in ("", "/"):
            yield parts._replace(netloc=netloc, path=path + slash, query=query).geturl()
