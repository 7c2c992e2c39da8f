"""Asterisk's chan_websocket, with its control messages as plain text or as JSON."""

from hopline_app.relay.dialects.shared.bare import BareAudio
from hopline_app.relay.dialects.shared.base import Fields, Message
from hopline_app.relay.dialects.shared.payloads import dig, integer
from hopline_app.relay.formats import AudioFormat
from hopline_dsp.pcm import Encoding

_ENCODINGS = {"ulaw": Encoding.mulaw, "alaw": Encoding.alaw, "slin": Encoding.s16le}
_RATES = {"": 8000, "44": 44100} | {str(khz): 1000 * khz for khz in (12, 16, 24, 32, 48, 96, 192)}


class Asterisk(BareAudio):
    takes_events = True
    _frame_size = 1
    _is_buffering = False

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return fields.get("event") == "MEDIA_START" or (isinstance(message, str) and message.startswith("MEDIA_START "))

    def greeted(self, fields: Fields, text: str) -> AudioFormat:
        fields = fields or {key: value for key, _, value in (word.partition(":") for word in text.split())}
        self.identify(fields.get("channel_id"), fields.get("connection_id"))
        self.wanted_mode = dig(fields, "channel_variables", "hopline") or dig(fields, "channel_variables", "HOPLINE")
        self._frame_size = integer(fields.get("optimal_frame_size")) or 1
        name = str(fields.get("format"))
        khz = name.removeprefix("slin") if name.startswith("slin") else ""
        return AudioFormat.stated(_ENCODINGS, name.removesuffix(khz), _RATES.get(khz))

    def audio_back(self, audio: bytes) -> None:
        """Outside its buffering mode, Asterisk drops what does not fill a frame."""
        super().audio_back(audio if self._is_buffering else audio[: len(audio) - len(audio) % self._frame_size])

    def command(self, fields: Fields, text: str) -> None:
        match name := fields.get("command") or text.partition(" ")[0]:
            case "FLUSH_MEDIA":
                self.playout.clear()
                self.playout.is_paused = self._is_buffering = False
            case "PAUSE_MEDIA" | "CONTINUE_MEDIA":
                self.playout.is_paused = name == "PAUSE_MEDIA"
            case "START_MEDIA_BUFFERING" | "STOP_MEDIA_BUFFERING":
                self._is_buffering = name == "START_MEDIA_BUFFERING"
