"""Bare audio in binary messages, in the format that the relay's table states."""

import re
from collections.abc import Mapping

from hopline_app.relay.dialects.base import (
    AudioFormat,
    AudioKeys,
    Dialect,
    Message,
    Packet,
    UnsupportedAudioError,
    json_object,
    swap_bytes,
)
from hopline_dsp.pcm import Encoding

_ASTERISK_FORMATS = {"ulaw": "mulaw 8000", "alaw": "alaw 8000", "slin": "s16le 8000", "slin44": "s16le 44100"} | {
    f"slin{khz}": f"s16le {khz}000" for khz in (12, 16, 24, 32, 48, 96, 192)
}


class Pcm(Dialect):
    keys = frozenset({"encoding", "sample_rate", "channels", "byte_order"})

    def __init__(self, table: AudioKeys, query: Mapping[str, str]) -> None:
        super().__init__(table, query)
        assert table.sample_rate
        self._format = AudioFormat(Encoding(table.encoding), table.sample_rate, table.channels)
        self._swaps = table.byte_order == "big"
        self._is_first = True

    def read(self, message: Message) -> Packet | None:
        is_first, self._is_first = self._is_first, False
        if isinstance(message, bytes):
            return Packet(self._format, swap_bytes(message) if self._swaps else message) if message else None
        stated = f"{self.table.encoding} {self.table.sample_rate}"
        if is_first and (announced := _announced_format(message)) not in (None, stated):
            raise UnsupportedAudioError(f"the caller announces {announced}, but the relay's table states {stated}")
        return None

    def write(self, packet: Packet) -> bytes:
        return swap_bytes(packet.audio) if self._swaps else packet.audio


def _announced_format(greeting: str) -> str | None:
    """What Asterisk, Vonage or jambonz says in its first message. Cleaning any other format would garble the call."""
    fields = json_object(greeting)
    if greeting.startswith("MEDIA_START ") or fields.get("event") == "MEDIA_START":
        found = re.search(r'\bformat"?\s*:\s*"?(\w{1,20})', greeting)
        return _ASTERISK_FORMATS.get(found[1], found[1]) if found else None
    if found := re.fullmatch(r"audio/l16;\s*rate=(\d{1,9})", str(fields.get("content-type")), re.IGNORECASE):
        return f"s16le {found[1]}"
    if "callSid" in fields and isinstance(rate := fields.get("sampleRate"), int):
        return f"s16le {rate}"
    return None
