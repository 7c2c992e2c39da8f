"""Deepgram's live transcription, Flux and voice agent: binary audio, and JSON control."""

import re
from collections.abc import Mapping
from typing import ClassVar

from hopline_app.relay.dialects.shared.bare import BareAudio
from hopline_app.relay.dialects.shared.base import Cue, Fields, Message, Packet
from hopline_app.relay.dialects.shared.payloads import as_object, dig
from hopline_app.relay.formats import AudioFormat
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"linear16": Encoding.s16le, "linear32": Encoding.f32le, "mulaw": Encoding.mulaw, "alaw": Encoding.alaw}
_ROUTE = re.compile(r"/v\d+/(listen|agent/converse)/?$")


class Deepgram(BareAudio):
    usual_rate = 48000
    key_header = ("authorization", "Token ")
    cues: ClassVar[dict[str, Cue]] = {"Finalize": Cue.CATCH_UP, "ForceEndTurn": Cue.CATCH_UP, "CloseStream": Cue.FINISH}
    _output: Fields | None = None

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return fields.get("type") in ("Settings", *cls.cues)

    @classmethod
    def upstream_path(cls, path: str, below: str) -> str:
        """The SDK appends whichever route it wants to one address."""
        return _ROUTE.sub("", path).rstrip("/") + below if _ROUTE.match(below) else super().upstream_path(path, below)

    def answered(self, headers: Mapping[str, str]) -> None:
        self.identify(headers.get("dg-request-id"))

    def greeted(self, fields: Fields, text: str) -> AudioFormat | None:
        if fields["type"] != "Settings":
            return None
        self._output = as_object(dig(fields, "audio", "output"))
        return _of_the_agent(as_object(dig(fields, "audio", "input")))

    def read(self, message: Message) -> Packet | Cue | None:
        if isinstance(message, bytes):
            if not message:
                return Cue.FINISH
            # Without an encoding, the bytes are a container such as WAV or Ogg.
            stated = (self.query.get("encoding"), self.query.get("sample_rate"), self.query.get("channels", 1))
            self.format = self.format or AudioFormat.stated(_ENCODINGS, *stated)
        return super().read(message)

    def audio_back(self, audio: bytes) -> None:
        if self._output is not None:
            self.playout.add(_of_the_agent(self._output), audio)

    def command(self, fields: Fields, text: str) -> None:
        if fields.get("type") == "UserStartedSpeaking":
            self.playout.clear()


def _of_the_agent(stated: Fields) -> AudioFormat:
    return AudioFormat.stated(_ENCODINGS, stated.get("encoding", "linear16"), stated.get("sample_rate", 24000))
