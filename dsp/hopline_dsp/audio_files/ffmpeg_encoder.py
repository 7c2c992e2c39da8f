"""Encoding of compressed audio through PyAV."""

from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
from numpy.typing import NDArray

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import OutputFormat, SampleFormat, quantise
from hopline_dsp.errors import UnsupportedFileError

_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_FRAME_FORMATS = {"int16": "s16", "int32": "s32", "float32": "flt"}


class FfmpegEncoder:
    """FLAC, MP3, Opus, M4A or WebM. A rate that the codec lacks becomes its next higher one, or else its highest."""

    def __init__(
        self, view: FileView, spec: OutputFormat, sample_rate: int, channels: int, sample_format: SampleFormat
    ) -> None:
        assert spec.encoder is not None
        self._sample_rate = sample_rate
        self._layout = _LAYOUTS[channels - 1]
        self._position = 0
        self._bits: int | None = None

        rates = av.Codec(spec.encoder, "w").audio_rates or [sample_rate]
        rate = min((rate for rate in rates if rate >= sample_rate), default=max(rates))
        # MP4 would otherwise round the duration to a millisecond.
        options = {"movie_timescale": str(rate)} if spec.container == "ipod" else {}
        self._container = av.open(view, "w", format=spec.container, container_options=options)
        self._stream = cast(av.AudioStream, self._container.add_stream(spec.encoder, rate, layout=self._layout))
        if spec.bits_per_second is None:
            self._bits = 24 if sample_format in ("s24", "s32", "f32", "f64") else 16
            self._stream.codec_context.format = av.AudioFormat("s32" if self._bits == 24 else "s16")
        else:
            # Four bits a sample is already transparent, and the encoders refuse much more.
            self._stream.codec_context.bit_rate = channels * min(spec.bits_per_second, 4 * rate)
        if spec.encoder == "libopus" and channels > 2:
            # With its default mapping FFmpeg misorders five and seven channels.
            self._stream.codec_context.options = {"mapping_family": "1"}
        try:
            self._container.start_encoding()
        except av.FFmpegError as error:
            self.close()
            raise UnsupportedFileError(f"{spec.encoder} cannot encode {channels} channels at {rate} Hz") from error

    def write(self, samples: Floats) -> None:
        interleaved: NDArray[Any] = samples.T.clip(-1, 1) if self._bits is None else quantise(samples.T, self._bits)
        frame = av.AudioFrame.from_ndarray(
            np.ascontiguousarray(interleaved).reshape(1, -1), _FRAME_FORMATS[interleaved.dtype.name], self._layout
        )
        frame.sample_rate = self._sample_rate
        frame.time_base = Fraction(1, self._sample_rate)
        frame.pts = self._position
        self._position += frame.samples
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if not self._position and self._bits is None:
            # A lossy file without a single packet is one that players cannot open.
            self.write(np.zeros((self._stream.channels, 1), np.float32))
        self._container.mux(self._stream.encode(None))
        self._container.close()

    def close(self) -> None:
        self._container.close()
