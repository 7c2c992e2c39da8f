"""The relay file: a TOML table for each relay. docs/relay.md lists the keys."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from hopline_app.relay.dialects import DIALECTS
from hopline_app.relay.dialects.base import AudioKeys
from hopline_dsp import HoplineError
from hopline_dsp.errors import ParameterError
from hopline_dsp.tables import explain, read_toml

_WEBSOCKET_KEYS = {"secret_env", "secret_header", "twilio_token_env", "public_url", "agent_url"}
_NEEDS = {
    "secret_header": "secret_env",
    "twilio_token_env": "public_url",
    "public_url": "twilio_token_env",
    "agent_url": "twilio_token_env",
}


class RelayFileError(HoplineError):
    code = "invalid_relay_file"

    def __init__(self, path: Path, problem: object, table: str | None = None) -> None:
        name = "" if table is None else f"[{reprlib.repr(table)[1:-1]}] "
        super().__init__(f"{path}: {name}{problem}")


def _known_dialect(name: str) -> str:
    if name not in DIALECTS:
        raise ValueError(f"expected one of {', '.join(DIALECTS)}, got {reprlib.repr(name)}")
    return name


def _set_variable(name: str) -> str:
    if not os.environ.get(name, "").strip():
        # What does not look like a variable's name may be the secret itself.
        if re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]+", name):
            raise ValueError(f"the environment variable {name} is not set")
        raise ValueError("expected the name of an environment variable that is set, not the secret itself")
    return name


def _network(text: str) -> str:
    ip_network(text)
    return text


def _check_url(key: str, url: str, schemes: tuple[str, ...], example: str) -> None:
    """The URL stays out of the message, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")  # as the resolver will
        is_tcp = parts.scheme == "tcp"
        is_whole = parts.port is not None and not (parts.path or parts.query) if is_tcp else parts.port != 0
        is_valid = parts.scheme in schemes and parts.hostname and is_whole and re.fullmatch(r"[!-\"$-~]+", url)
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f'{key}: expected an address such as "{example}"')
    if "@" in parts.netloc:
        raise ValueError(f"{key}: it must not hold a user or a password; the caller's Authorization header goes on")


Variable = Annotated[str, AfterValidator(_set_variable)]


class RelayTable(AudioKeys):
    dialect: Annotated[str, AfterValidator(_known_dialect)]
    upstream: str
    listen: str | None = None
    pipeline: str = "isolate,level"
    params: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    open: bool = False
    allow: Annotated[list[Annotated[str, AfterValidator(_network)]], Field(min_length=1)] | None = None
    secret_env: Variable | None = None
    secret_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    twilio_token_env: Variable | None = None
    public_url: str | None = None
    agent_url: str | None = None

    max_calls: PositiveInt = 2000
    max_wait_ms: float = Field(default=200, ge=50)
    connect_timeout_s: PositiveFloat = 5
    hang_timeout_s: PositiveFloat = 10

    @property
    def has_check(self) -> bool:
        return bool(self.allow or self.secret_env or self.twilio_token_env)

    @property
    def flat_params(self) -> dict[str, Any]:
        """TOML reads `level.target_dbfs = -20` as a table within `params`."""
        return dict(_flatten(self.params))

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        given, is_tcp = self.model_fields_set, self.dialect == "audiosocket"
        foreign = AudioKeys.model_fields.keys() - DIALECTS[self.dialect].keys
        for key in sorted(given & (foreign | (_WEBSOCKET_KEYS if is_tcp else {"listen"}))):
            raise ValueError(f"{key}: the {self.dialect} dialect does not take it")
        if (needed := {"pcm": "sample_rate", "audiosocket": "listen"}.get(self.dialect)) and needed not in given:
            raise ValueError(f"{needed} is required for the {self.dialect} dialect")
        for key, other in _NEEDS.items():
            if key in given and other not in given:
                raise ValueError(f"{other} is required with {key}")
        if self.open and self.has_check:
            raise ValueError("open: a relay that has a check is not open; remove one or the other")
        if self.byte_order == "big" and self.encoding != "s16le":
            raise ValueError("byte_order: it is for 16-bit audio only")
        return self

    @model_validator(mode="after")
    def _addresses_are_valid(self) -> Self:
        if self.listen is not None:
            _check_url("listen", f"tcp://{self.listen}", ("tcp",), "127.0.0.1:9092")
            _check_url("upstream", self.upstream, ("tcp",), "tcp://127.0.0.1:9093")
        else:
            _check_url("upstream", self.upstream, ("ws", "wss"), "ws://127.0.0.1:7860/ws")
        if self.public_url is not None:
            _check_url("public_url", self.public_url, ("ws", "wss"), "wss://example.com/v1/relay/support")
        if self.agent_url is not None:
            _check_url("agent_url", self.agent_url, ("ws", "wss", "http", "https"), "wss://example.com/ws")
        return self


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_relay_file(path: Path) -> dict[str, RelayTable]:
    """Raises `RelayFileError`."""
    try:
        tables = read_toml(path)
    except ParameterError as error:
        raise RelayFileError(path, error) from None
    return {name: _read_table(path, name, keys) for name, keys in tables.items()}


def _read_table(path: Path, name: str, keys: object) -> RelayTable:
    if not isinstance(keys, dict):
        raise RelayFileError(
            path, f"{reprlib.repr(name)} is not a table; begin each relay with a line such as [support]"
        )
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise RelayFileError(path, "the name is part of a URL, so use only letters, digits, - and _", name)
    try:
        return RelayTable.model_validate(keys)
    except ValidationError as error:
        raise RelayFileError(path, explain(error), name) from None
