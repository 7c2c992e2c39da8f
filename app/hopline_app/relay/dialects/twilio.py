"""Twilio's Media Streams, which SignalWire also speaks."""

import base64
import hmac
from collections.abc import Mapping

from hopline_app.relay.dialects.shared.base import Fields, Message, Signature
from hopline_app.relay.dialects.shared.media_events import MediaEvents
from hopline_app.relay.dialects.shared.payloads import as_object, dig
from hopline_app.relay.formats import AudioFormat, UnsupportedAudioError
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"audio/x-mulaw": Encoding.mulaw, "audio/x-alaw": Encoding.alaw, "audio/x-l16": Encoding.s16le}


class TwilioSignature(Signature):
    key, header = "twilio_token_env", "X-Twilio-Signature"

    def sign(self, url: str, headers: Mapping[str, str]) -> str:
        return base64.b64encode(hmac.digest(self.token, url.encode(), "sha1")).decode()


class Twilio(MediaEvents):
    signature = TwilioSignature
    format = AudioFormat(Encoding.mulaw, 8000)  # the only one that Twilio itself has

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return "streamSid" in fields

    def start(self, start: Fields, event: Fields) -> AudioFormat:
        self.identify(start.get("callSid"), start.get("streamSid"), event.get("streamSid"))
        self.wanted_mode = dig(start, "customParameters", "hopline")
        stated = as_object(start.get("mediaFormat"))
        if not stated and any("format" in key.lower() for key in start.keys() - {"mediaFormat"}):
            raise UnsupportedAudioError("start states its format, but not as mediaFormat")
        encoding, rate = stated.get("encoding", "audio/x-mulaw"), stated.get("sampleRate", 8000)
        return AudioFormat.stated(_ENCODINGS, encoding, rate, stated.get("channels", 1))
