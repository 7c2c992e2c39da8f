"""Telnyx's media streaming."""

from typing import Any

from hopline_app.relay.dialects.base import AudioFormat, as_object
from hopline_app.relay.dialects.media_events import MediaEvents
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"pcmu": Encoding.mulaw, "pcma": Encoding.alaw, "l16": Encoding.s16le}


class Telnyx(MediaEvents):
    usual_byte_order = "big"  # as in RTP
    keeps_order = False

    def read_format(self, start: dict[str, Any]) -> AudioFormat:
        stated = as_object(start.get("media_format"))
        return AudioFormat.stated(
            _ENCODINGS, stated.get("encoding"), stated.get("sample_rate"), stated.get("channels", 1)
        )
