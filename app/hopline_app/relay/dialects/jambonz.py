"""jambonz's `listen` verb."""

import io
import wave

from hopline_app.relay.dialects.shared.bare import BareAudio
from hopline_app.relay.dialects.shared.base import Fields, Message
from hopline_app.relay.dialects.shared.payloads import as_object, decoded, dig
from hopline_app.relay.formats import AudioFormat, UnsupportedAudioError
from hopline_dsp.pcm import Encoding

_LINEAR = {"raw": Encoding.s16le}


class Jambonz(BareAudio):
    keys = frozenset({"agent_sample_rate"})
    takes_events = True
    _back: AudioFormat | None = None

    @classmethod
    def recognises(cls, fields: Fields, message: Message) -> bool:
        return "sampleRate" in fields and ("callSid" in fields or "mixType" in fields)

    def greeted(self, fields: Fields, text: str) -> AudioFormat:
        self.identify(fields.get("callSid"))
        self.wanted_mode = fields.get("hopline", dig(fields, "metadata", "hopline"))
        stated = AudioFormat.stated(_LINEAR, "raw", fields["sampleRate"], 1 + (fields.get("mixType") == "stereo"))
        # The rate of what comes back is not on the wire.
        self._back = AudioFormat(Encoding.s16le, self.table.agent_sample_rate or stated.sample_rate)
        return stated

    def audio_back(self, audio: bytes) -> None:
        if self._back:
            self.playout.add(self._back, audio)

    def command(self, fields: Fields, text: str) -> None:
        if fields.get("type") == "killAudio":
            self.playout.clear()
        elif fields.get("type") == "playAudio":
            data = as_object(fields.get("data"))
            kind, audio = data.get("audioContentType", "raw"), decoded(data.get("audioContent"))
            if kind in ("wav", "wave"):
                self._play_wav(audio)
            else:
                self.playout.add(AudioFormat.stated(_LINEAR, kind, data.get("sampleRate")), audio)

    def _play_wav(self, data: bytes) -> None:
        try:
            with wave.open(io.BytesIO(data)) as file:
                kind = "raw" if file.getsampwidth() == 2 else f"WAV of {file.getsampwidth()} bytes"
                stated = AudioFormat.stated(_LINEAR, kind, file.getframerate(), file.getnchannels())
                self.playout.add(stated, file.readframes(file.getnframes()))
        except (wave.Error, EOFError) as error:
            raise UnsupportedAudioError(f"a WAV file cannot be read: {error}") from None
