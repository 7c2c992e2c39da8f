"""Vonage's WebSockets in its Voice API."""

from hopline_app.relay.dialects.shared.bare import BareAudio
from hopline_app.relay.dialects.shared.base import Fields, Message
from hopline_app.relay.formats import AudioFormat
from hopline_dsp.pcm import Encoding


class Vonage(BareAudio):
    usual_rate = 16000
    takes_events = True

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return fields.get("event") == "websocket:connected" or str(fields.get("content-type")).startswith("audio/")

    def greeted(self, fields: Fields, text: str) -> AudioFormat:
        # Vonage sends no id of its own accord. These are keys that an NCCO's `headers` can add.
        self.identify(
            *(each.get(key) for each in (fields, self.query) for key in ("call_id", "uuid", "conversation_uuid"))
        )
        self.wanted_mode = fields.get("hopline")
        name, _, rate = str(fields.get("content-type")).lower().replace(" ", "").partition(";rate=")
        return AudioFormat.stated({"audio/l16": Encoding.s16le}, name, rate)

    def command(self, fields: Fields, text: str) -> None:
        if fields.get("action") == "clear":
            self.playout.clear()
