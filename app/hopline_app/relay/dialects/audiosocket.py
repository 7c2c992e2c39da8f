"""Asterisk's AudioSocket: frames of a type byte, a big-endian 16-bit length and a payload."""

from collections.abc import Mapping

from hopline_app.relay.dialects.base import AudioFormat, AudioKeys, Cue, Dialect, Message, Packet
from hopline_dsp.pcm import Encoding

HANG_UP = b"\0\0\0"
_ENDINGS = (0x00, 0xFF)
_RATES = dict(enumerate((8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000), start=0x10))


class AudioSocket(Dialect):
    # Asterisk sends a G.711 channel unconverted, under the type of 8 kHz linear audio.
    keys = frozenset({"encoding"})

    def __init__(self, table: AudioKeys, query: Mapping[str, str]) -> None:
        super().__init__(table, query)
        self._formats = {kind: AudioFormat(Encoding(table.encoding), rate) for kind, rate in _RATES.items()}

    def read(self, message: Message) -> Packet | Cue | None:
        assert isinstance(message, bytes)
        if (audio_format := self._formats.get(message[0])) and len(message) > 3:
            return Packet(audio_format, message[3:], head=message[:1])
        return Cue.FINISH if message[0] in _ENDINGS else None

    def write(self, packet: Packet) -> bytes:
        return b"".join((packet.head, len(packet.audio).to_bytes(2), packet.audio))

    def after(self, last: Packet, audio: bytes) -> Packet:
        return Packet(last.format, audio, last.head)


def split_frames(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole frames, and what is left."""
    frames, start = [], 0
    while (end := start + 3 + int.from_bytes(data[start + 1 : start + 3])) <= len(data):
        frames.append(data[start:end])
        start = end
    return frames, data[start:]
