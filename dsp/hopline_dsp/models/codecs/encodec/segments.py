"""The 48 kHz model's way to stream: overlapping segments, each scaled and coded on its own.

Every frame of codes is followed by three more 16-bit values that describe its segment: the low and high halves of the
scale's float32, and the segment's length in samples. Each segment but the last has the frames of a full one, with
code 0 as filling. The last is never full, so a decoder knows a segment's role from the count of its frames alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.errors import InvalidAudioError
from hopline_dsp.models.codecs.config import Geometry
from hopline_dsp.models.codecs.quantiser import as_integers
from hopline_dsp.stages import NOTHING, Block, Frame, Stage, State, join

SEGMENT_FIELDS = 3
LARGEST_SCALE = 1e13  # beyond any audio that the engine admits, yet far from overflow
_SCALE_FLOOR = 1e-8


@dataclass(frozen=True)
class Segment:
    codes: Block
    """[codebooks, frames], without filling."""
    scale: float
    samples: int

    def as_frames(self, geometry: Geometry) -> Floats:
        """[codebooks + SEGMENT_FIELDS, frames], as the segment travels."""
        codebooks, used = self.codes.shape
        count = geometry.frames(geometry.segment_size) if self.samples > geometry.segment_step else used
        frames = np.zeros((codebooks + SEGMENT_FIELDS, count), np.float32)
        frames[:codebooks, :used] = self.codes
        frames[codebooks:-1] = np.array([self.scale], "<f4").view("<u2")[:, None]
        frames[-1] = self.samples
        return frames

    @classmethod
    def from_frames(cls, frames: Block, geometry: Geometry) -> Self:
        """The reverse of `as_frames`. Raises `InvalidAudioError`."""
        fields = as_integers(frames[-SEGMENT_FIELDS:], 1 << 16)
        scale, samples = float(fields[:2, 0].astype("<u2").view("<f4")[0]), int(fields[2, 0])
        if (fields != fields[:, :1]).any() or not (0 <= scale <= LARGEST_SCALE and samples <= geometry.segment_size):
            raise InvalidAudioError(
                "the frames of a segment must all end with its scale and length; check that the codes start at a "
                "segment, and that bandwidth and channels are those of the encoder"
            )
        expected = geometry.frames(geometry.segment_size if samples > geometry.segment_step else samples)
        if frames.shape[1] != expected:
            raise InvalidAudioError(
                f"a segment of {samples} samples must have {expected} frames, got {frames.shape[1]}"
            )
        return cls(frames[:-SEGMENT_FIELDS, : geometry.frames(samples)], scale, samples)


class EncodeSegments(Stage):
    """Audio to frames. Segments run one by one: each is ample work, and a batch of them would take gigabytes."""

    def __init__(self, encoder: Stage, geometry: Geometry) -> None:
        self.encoder, self.geometry = encoder, geometry
        self.frame = Frame(geometry.segment_size, geometry.segment_step)
        self.period = (geometry.segment_step, geometry.frames(geometry.segment_size))

    def step(self, x: Block, state: State) -> Block:
        segments = self.frame.step(x, state)
        return self._encode_all(segments) if segments.size else NOTHING

    def end(self, state: State) -> Block:
        tail = NOTHING
        for segments in self.frame.short_frames(state):
            tail = join(tail, self._encode_all(segments))
        return tail

    def emitted(self, received: int) -> int:
        return self.frame.emitted(received) * self.period[1]

    def _encode_all(self, segments: Block) -> Block:
        return np.stack([np.hstack([self._encode(audio) for audio in row]) for row in segments.swapaxes(1, 2)])

    def _encode(self, audio: Floats) -> Floats:
        scale = _SCALE_FLOOR + np.sqrt(np.square(audio.mean(axis=0)).mean())
        return Segment(self.encoder.whole(audio[None] / scale)[0], scale, audio.shape[1]).as_frames(self.geometry)


class DecodeSegments(Stage):
    """Frames to audio, joined as by `ops.linear_overlap_add`."""

    def __init__(self, decoder: Stage, geometry: Geometry) -> None:
        self.decoder, self.geometry = decoder, geometry
        frames = geometry.frames(geometry.segment_size)
        self.frame = Frame(frames, frames)
        self.period = (frames, geometry.segment_step)
        self.rising = np.arange(1, geometry.segment_size - geometry.segment_step + 1, dtype=np.float32)

    def step(self, x: Block, state: State) -> Block:
        segments = self.frame.step(x, state)
        pieces = [self._decode(frames, state)[0] for frames in np.moveaxis(segments, 2, 0)]
        return np.concatenate([audio[:, :, : self.period[1]] for audio in pieces], axis=2) if pieces else NOTHING

    def end(self, state: State) -> Block:
        if not (last := self.frame.short_frames(state)):
            return NOTHING
        audio, samples = self._decode(last[0][:, :, 0], state)
        return audio[:, :, :samples]

    def emitted(self, received: int) -> int:
        return self.frame.emitted(received) * self.period[1]

    def _decode(self, frames: Block, state: State) -> tuple[Floats, int]:
        """One segment of each row, faded in over the one before, and the longest of their lengths."""
        geometry, overlap = self.geometry, len(self.rising)
        segments = [Segment.from_frames(row, geometry) for row in frames]
        audio = np.zeros((len(frames), geometry.channels, geometry.segment_size), np.float32)
        falling = np.tile(self.rising[::-1], (len(frames), 1, 1))
        for row, segment in enumerate(segments):
            decoded = self.decoder.whole(segment.codes[None])[0]
            audio[row, :, : decoded.shape[1]] = decoded * segment.scale
            if "tail" not in state:  # the window is as long as the first segment, even a short one
                falling[row] = np.maximum(falling[row] - (geometry.segment_size - decoded.shape[1]), 0)
        if "tail" in state:
            head = audio[:, :, :overlap]
            head += (state["tail"] - head) * (state["falling"] / (state["falling"] + self.rising))
        state["tail"], state["falling"] = audio[:, :, -overlap:], falling
        return audio, max(segment.samples for segment in segments)
