"""What the speech models share, whose every message is JSON, with base64 audio in some."""

from hopline_app.relay.dialects.shared.base import Dialect, Message, Packet
from hopline_app.relay.dialects.shared.payloads import alike, decoded, spliced
from hopline_app.relay.formats import AudioFormat, UnsupportedAudioError


class JsonAudio(Dialect):
    usual_rate = 16000
    largest_message = 16 << 20

    def write(self, packet: Packet) -> Message:
        return spliced(packet)

    def after(self, last: Packet, audio: bytes) -> Packet:
        return alike(last, audio)

    def play(self, audio_format: AudioFormat | None, payload: object) -> None:
        if payload and not (audio_format and (audio := decoded(payload))):
            raise UnsupportedAudioError("a payload is not base64" if audio_format else "its format is not known")
        if payload and audio_format:
            self.playout.add(audio_format, audio)
