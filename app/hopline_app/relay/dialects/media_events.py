"""What Twilio and Telnyx share: JSON events, with base64 audio in `media.payload`."""

import json
import re
from binascii import a2b_base64, b2a_base64
from contextlib import suppress
from typing import Any, ClassVar

from hopline_app.relay.dialects.base import (
    AudioFormat,
    Cue,
    Dialect,
    Message,
    Packet,
    UnsupportedAudioError,
    as_object,
    json_object,
    swap_bytes,
)
from hopline_dsp.pcm import Encoding

_PAYLOAD = re.compile(r'"payload"\s*:\s*"([^"]*)"')


class MediaEvents(Dialect):
    """New audio is spliced into the message's own text, so that every other character stays as it was."""

    keys = frozenset({"byte_order", "tracks"})
    usual_byte_order: ClassVar[str]
    keeps_order: ClassVar[bool]
    format: AudioFormat | None = None
    _swaps = False

    def read_format(self, start: dict[str, Any]) -> AudioFormat:
        raise NotImplementedError

    def read(self, message: Message) -> Packet | Cue | None:
        event = json_object(message)
        match event.get("event"):
            case "media":
                return self._read_media(str(message), as_object(event.get("media")))
            case "start":
                self.format = self.read_format(as_object(event.get("start")))
                order = self.table.byte_order or self.usual_byte_order
                self._swaps = self.format.encoding is Encoding.s16le and order == "big"
            case "stop":
                return Cue.FINISH
        return None

    def _read_media(self, text: str, media: dict[str, Any]) -> Packet | None:
        track, payload = media.get("track", "inbound"), media.get("payload")
        if not (payload and track in self.table.tracks):
            return None
        if self.format is None:
            raise UnsupportedAudioError("media came before start, which gives its format")
        try:
            audio = a2b_base64(payload, strict_mode=True)
        except (TypeError, ValueError):
            return None
        if "\\" in text or len(around := text.split(payload)) != 2:
            around = _around_payload(text, payload)
        if not around:
            return None
        number = None if self.keeps_order else _integer(media.get("chunk"))
        return Packet(self.format, swap_bytes(audio) if self._swaps else audio, around[0], around[1], track, number)

    def write(self, packet: Packet) -> str:
        payload = b2a_base64(swap_bytes(packet.audio) if self._swaps else packet.audio, newline=False)
        return f"{packet.head}{payload.decode()}{packet.tail}"

    def after(self, last: Packet, audio: bytes) -> Packet:
        event = json.loads(last.head + last.tail)
        samples = len(last.audio) // (last.format.encoding.width * last.format.channels)
        for key, step in ("chunk", 1), ("timestamp", samples * 1000 // last.format.sample_rate):
            if (value := _integer(event["media"].get(key))) is not None:
                event["media"][key] = type(event["media"][key])(value + step)
        text = json.dumps(event, separators=(",", ":"))
        head, _, tail = text.rpartition('"payload":""')
        return Packet(last.format, audio, head + '"payload":"', '"' + tail, last.track)


def _around_payload(text: str, payload: str) -> list[str]:
    """The slow way, for a payload that has escapes or also stands elsewhere. Empty if it is not found."""
    for found in _PAYLOAD.finditer(text):
        if json_object(f"{{{found[0]}}}").get("payload") == payload:
            return [text[: found.start(1)], text[found.end(1) :]]
    return []


def _integer(value: object) -> int | None:
    with suppress(ValueError):
        if isinstance(value, str | int):
            return int(value)
    return None
