"""Telnyx's media streaming."""

from dataclasses import replace

from hopline_app.relay.dialects.shared.base import Fields, Message
from hopline_app.relay.dialects.shared.media_events import MediaEvents
from hopline_app.relay.dialects.shared.payloads import as_object, dig
from hopline_app.relay.formats import AudioFormat, UnsupportedAudioError, smoothest_reading
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"pcmu": Encoding.mulaw, "pcma": Encoding.alaw, "l16": Encoding.s16le}
_MOST_DOUBTFUL_BYTES = 64000


class Telnyx(MediaEvents):
    keeps_order = False
    _back: AudioFormat | None = None
    _doubtful_bytes = 0

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return "stream_id" in fields

    def start(self, start: Fields, event: Fields) -> AudioFormat:
        self.identify(start.get("call_control_id"), start.get("call_session_id"), event.get("stream_id"))
        self.wanted_mode = dig(start, "custom_parameters", "hopline")
        stated = as_object(start.get("media_format"))
        return AudioFormat.stated(
            _ENCODINGS, stated.get("encoding"), stated.get("sample_rate"), stated.get("channels", 1)
        )

    def format_back(self, media: Fields, audio: bytes) -> AudioFormat | None:
        """The way back has a codec of its own, which is not on the wire. So the samples must tell."""
        if self._back:
            return self._back
        is_linear = self.format and self.format.encoding is Encoding.s16le
        linear = AudioFormat(Encoding.s16le, self.format.sample_rate if self.format and is_linear else 16000)
        likely = replace(self.format, channels=1) if self.format else AudioFormat(Encoding.mulaw, 8000)
        pieces = (audio[start : start + 320] for start in range(0, min(len(audio), _MOST_DOUBTFUL_BYTES), 320))
        if reading := next(filter(None, (smoothest_reading(piece, likely) for piece in pieces)), None):
            self._back = (linear if reading.startswith("s16") else AudioFormat(Encoding.mulaw, 8000)).read_as(reading)
            return self._back
        self._doubtful_bytes += len(audio) * (audio.count(audio[0]) < len(audio) // 2)
        if audio.startswith(b"ID3") or self._doubtful_bytes > _MOST_DOUBTFUL_BYTES:
            raise UnsupportedAudioError("it is not PCMU, PCMA or L16")
        return likely
