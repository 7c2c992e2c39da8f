"""Twilio's Media Streams, which SignalWire also speaks."""

from typing import Any

from hopline_app.relay.dialects.base import AudioFormat, as_object
from hopline_app.relay.dialects.media_events import MediaEvents
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"audio/x-mulaw": Encoding.mulaw, "audio/x-alaw": Encoding.alaw, "audio/x-l16": Encoding.s16le}


class Twilio(MediaEvents):
    usual_byte_order = "little"
    keeps_order = True
    format = AudioFormat(Encoding.mulaw, 8000)

    def read_format(self, start: dict[str, Any]) -> AudioFormat:
        stated = as_object(start.get("mediaFormat"))
        return AudioFormat.stated(
            _ENCODINGS,
            stated.get("encoding", "audio/x-mulaw"),
            stated.get("sampleRate", 8000),
            stated.get("channels", 1),
        )
