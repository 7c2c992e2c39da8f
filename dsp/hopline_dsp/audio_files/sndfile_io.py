"""Decoding and encoding through libsndfile."""

from collections.abc import Iterator

import numpy as np
import soundfile

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import wav_header
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import OutputFormat, SampleFormat, quantise
from hopline_dsp.errors import AudioFileError, DamagedFileError, UnsupportedFileError

_SUBTYPES: dict[SampleFormat, str] = {
    "u8": "PCM_U8",
    "s16": "PCM_16",
    "s24": "PCM_24",
    "s32": "PCM_32",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "mulaw": "ULAW",
    "alaw": "ALAW",
}
_SAMPLE_FORMATS: dict[str, SampleFormat] = {subtype: name for name, subtype in _SUBTYPES.items()} | {"PCM_S8": "u8"}
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32, "ULAW": 16, "ALAW": 16}
# Vorbis puts the centre channel second and the LFE last; everything else here is in WAV's order.
_VORBIS_ORDER = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
_MAX_AIFF_BYTES = 0x7FFFFFFF


class SndfileDecoder:
    """WAV, RF64, AIFF or AU."""

    def __init__(self, view: FileView, container: str, unused_top_bits: int = 0) -> None:
        self._view = view
        self._container = container
        self._unused_top_bits = unused_top_bits
        try:
            self._file = soundfile.SoundFile(view)
        except soundfile.LibsndfileError as error:
            view.raise_pending()
            raise self._refusal(error) from error
        self.sample_rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self.sample_format: SampleFormat | None = "s24" if unused_top_bits else _SAMPLE_FORMATS.get(self._file.subtype)
        # libsndfile has already cut the header's count down to what the file holds.
        self.frames: int | None = self._file.frames
        self.min_frames: int = self._file.frames

    def pieces(self, size: int) -> Iterator[Floats]:
        while True:
            try:
                piece = self._file.read(size, "int32" if self._unused_top_bits else "float32", always_2d=True)
            except soundfile.LibsndfileError as error:
                raise self._refusal(error) from error
            finally:
                self._view.raise_pending()
            if not len(piece):
                return
            if self._unused_top_bits:
                piece = (piece << self._unused_top_bits).astype(np.float32) / 2**31
            yield piece.T

    def close(self) -> None:
        self._file.close()

    def _refusal(self, error: soundfile.LibsndfileError) -> AudioFileError:
        reason = error.error_string.rstrip(". ")
        if "unimplemented" in reason or "unsupported" in reason.lower():
            return UnsupportedFileError(f"the {self._container} file's sample format is not supported")
        return DamagedFileError(f"the {self._container} file is damaged or of an unknown sample format: {reason}")


class SndfileEncoder:
    """WAV, AIFF, AU or Ogg Vorbis."""

    def __init__(
        self, view: FileView, spec: OutputFormat, sample_rate: int, channels: int, sample_format: SampleFormat
    ) -> None:
        self._view = view
        self._container = spec.container
        self._subtype = _SUBTYPES[sample_format]
        if spec.container == "OGG":
            self._subtype = "VORBIS"
        elif sample_format == "u8" and spec.container != "WAV":
            self._subtype = "PCM_S8"
        self._frames = 0
        self._file = soundfile.SoundFile(view, "w", sample_rate, channels, self._subtype, format=spec.container)

    def write(self, samples: Floats) -> None:
        if self._subtype == "VORBIS":
            self._file.write(samples[_VORBIS_ORDER.get(len(samples), slice(None))].T.clip(-1, 1))
        elif self._subtype in _BITS:
            self._file.write(quantise(samples.T, _BITS[self._subtype]))
        else:
            self._file.write(samples.T)
        self._frames += samples.shape[1]
        if self._container == "AIFF" and self._view.size > _MAX_AIFF_BYTES:
            raise UnsupportedFileError("an AIFF file holds at most 2 GB; write wav or flac instead")

    def finish(self) -> None:
        self._file.close()
        self._view.raise_pending()
        if self._container == "WAV" and self._view.size - 8 > wav_header.MAX_RIFF_SIZE:
            wav_header.promote_to_rf64(self._view, self._frames)

    def close(self) -> None:
        self._file.close()
