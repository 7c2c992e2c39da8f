"""JSON messages with base64 audio. New audio is spliced into a message's own text, so all else stays as it was."""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from hopline_app.relay.dialects.shared.base import Fields, Message, Packet
from hopline_app.relay.formats import AudioFormat

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_FROM_URL_SAFE, _TO_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n="), str.maketrans("+/", "-_")
_MOST_DIGITS = 18


class Envelope(NamedTuple):
    around: Sequence[str]  # the text before, between and after the payloads
    sizes: Sequence[int] = ()  # of the audio in each, if there are several
    is_url_safe: bool = False
    is_binary: bool = False


def json_object(message: Message) -> Fields:
    """Empty for any other message."""
    try:
        return as_object(from_json(message, cache_strings="keys"))
    except ValueError:
        return {}


def as_object(value: object) -> Fields:
    return value if type(value) is dict else {}


def dig(fields: Any, *path: str) -> Any:
    """What lies at that path of keys, or None."""
    for key in path:
        fields = fields.get(key) if type(fields) is dict else None
    return fields


def integer(value: object) -> int | None:
    """Providers send counts as numbers or as text."""
    if type(value) is str and value.isdecimal() and len(value) <= _MOST_DIGITS:
        return int(value)
    return value if type(value) is int and 0 <= value < 10**_MOST_DIGITS else None


def decoded(payload: object) -> bytes:
    """Base64 in either alphabet, with or without padding and line ends. Empty for anything else."""
    if type(payload) is not str:
        return b""
    try:
        return a2b_base64(payload, strict_mode=True)
    except ValueError:
        plain = payload.translate(_FROM_URL_SAFE)
    try:
        return a2b_base64(plain + "=" * (-len(plain) % 4), strict_mode=True)
    except ValueError:
        return b""


def packet_of(audio_format: AudioFormat, message: Message, *payloads: Any, is_url_safe: bool = False) -> Packet | None:
    """The audio of these payloads of the message, as one packet. None if there is none, or it cannot be read."""
    pieces = [decoded(payload) for payload in payloads]
    if not (pieces and all(pieces)):
        return None
    text = message if isinstance(message, str) else message.decode(errors="replace")
    if len(pieces) > 1 or "\\" in text or len(around := text.split(payloads[0])) != 2:
        around = _around(text, payloads)
    sizes = [len(piece) for piece in pieces] if len(pieces) > 1 else ()
    return (
        Packet(audio_format, b"".join(pieces), Envelope(around, sizes, is_url_safe, text is not message))
        if around
        else None
    )


def spliced(packet: Packet) -> Message:
    (text, *rest), sizes, is_url_safe, is_binary = packet.envelope
    start = 0
    for size, following in zip(sizes or (len(packet.audio),), rest, strict=True):
        payload = b2a_base64(packet.audio[start : start + size], newline=False).decode()
        text, start = f"{text}{payload.translate(_TO_URL_SAFE) if is_url_safe else payload}{following}", start + size
    return text.encode() if is_binary else str(text)


def alike(last: Packet, audio: bytes) -> Packet:
    """A packet in the same envelope as `last`."""
    envelope = last.envelope._replace(sizes=[len(audio), *[0] * (len(last.envelope.around) - 2)])
    return Packet(last.format, audio, envelope, last.track)


def _around(text: str, payloads: Sequence[str]) -> list[str]:
    """The slow way, for payloads that have escapes or also stand within other values. Empty if one is not found."""
    around: list[str] = []
    start = 0
    for found in _STRING.finditer(text):
        if len(around) < len(payloads) and len(found[1]) >= len(payloads[len(around)]):
            is_key = text[found.end() : found.end() + 20].lstrip().startswith(":")
            if not is_key and from_json(found[0]) == payloads[len(around)]:
                around.append(text[start : found.start(1)])
                start = found.end(1)
    return [*around, text[start:]] if len(around) == len(payloads) else []
