"""Deepgram's live transcription: binary audio in the format of the query, and JSON control."""

from functools import cached_property

from hopline_app.relay.dialects.base import AudioFormat, Cue, Dialect, Message, Packet, json_object
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"linear16": Encoding.s16le, "linear32": Encoding.f32le, "mulaw": Encoding.mulaw, "alaw": Encoding.alaw}
_CUES = {"Finalize": Cue.CATCH_UP, "CloseStream": Cue.FINISH}


class Deepgram(Dialect):
    @cached_property
    def _format(self) -> AudioFormat:
        # Without an encoding, the bytes are a container such as WAV or Ogg.
        query = self.query
        return AudioFormat.stated(_ENCODINGS, query.get("encoding"), query.get("sample_rate"), query.get("channels", 1))

    def read(self, message: Message) -> Packet | Cue | None:
        if isinstance(message, bytes):
            return Packet(self._format, message) if message else Cue.FINISH  # an empty message closes the stream
        return _CUES.get(str(json_object(message).get("type")))
