"""Gives a recording's stream its reference, from one of the recording's own channels or from another file."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files.blocks import BlockStream, run_blocks
from hopline_dsp.audio_files.read.reading import Source, open_audio
from hopline_dsp.engine.design import Design
from hopline_dsp.engine.events import SpeechEvent
from hopline_dsp.engine.pipeline import Pipeline
from hopline_dsp.errors import AudioFileError, ParameterError
from hopline_dsp.stages import Chain

OpenStream = Callable[[int, int], BlockStream]
"""Takes a track's rate and channels."""


def with_reference(open_stream: OpenStream, channel: int | None, source: Source | None, files: ExitStack) -> OpenStream:
    """`source` stays open as long as `files` does. Raises `ParameterError`."""
    if channel is not None and source is not None:
        raise ParameterError("give the reference as a channel or as a file, not both")

    def open_with_channel(rate: int, channels: int) -> BlockStream:
        assert channel is not None
        if channels < 2 or channel >= channels:
            problem = "has only one channel" if channels < 2 else f"has the channels 0 to {channels - 1}"
            raise ParameterError(f"reference_channel is {channel}, but the recording {problem}")
        return _FromAChannel(open_stream(rate, channels - 1), channel)

    def open_with_file(rate: int, channels: int) -> BlockStream:
        assert source is not None
        return _FromAFile(open_stream(rate, channels), _blocks_of(source, rate, files))

    return open_with_file if source is not None else open_stream if channel is None else open_with_channel


class _Untouched(Pipeline):
    """Changes nothing but the rate."""

    def design(self, sample_rate: int, channels: int, params: object) -> Design:
        return Design(Chain(), hop=1)


class _FromAChannel:
    """The channel comes back in its place."""

    def __init__(self, stream: BlockStream, channel: int) -> None:
        stream.plan.check_takes_reference()
        self._stream, self._channel, self.plan = stream, channel, stream.plan
        self._own = _Untouched().stream(self.plan.sample_rate, output_sample_rate=self.plan.output_sample_rate)
        self._waiting = [np.empty((self.plan.output_channels, 0), np.float32), np.empty((1, 0), np.float32)]

    def push(self, audio: Floats, /, reference: Floats | None = None) -> Floats:
        played = audio[self._channel]
        return self._merged(self._stream.push(np.delete(audio, self._channel, 0), played), self._own.push(played))

    def end(self) -> Floats:
        return self._merged(self._stream.end(), self._own.end())

    def take_events(self) -> list[SpeechEvent]:
        events = self._stream.take_events()
        return [replace(event, channel=event.channel + (event.channel >= self._channel)) for event in events]

    def _merged(self, *outputs: Floats) -> Floats:
        pairs = zip(self._waiting, outputs, strict=True)
        cleaned, played = (np.concatenate([waiting, np.atleast_2d(output)], axis=1) for waiting, output in pairs)
        ready = min(cleaned.shape[1], played.shape[1])
        self._waiting = [cleaned[:, ready:], played[:, ready:]]
        return np.insert(cleaned[:, :ready], self._channel, played[0, :ready], axis=0)


class _FromAFile:
    """Past its end, the reference is silence."""

    def __init__(self, stream: BlockStream, blocks: Iterator[Floats]) -> None:
        stream.plan.check_takes_reference()
        self.plan, self.end, self.take_events = stream.plan, stream.end, stream.take_events
        self._stream, self._blocks, self._unused = stream, blocks, np.empty(0, np.float32)

    def push(self, audio: Floats, /, reference: Floats | None = None) -> Floats:
        while (missing := audio.shape[1] - len(self._unused)) > 0:
            self._unused = np.append(self._unused, next(self._blocks, np.zeros(missing, np.float32)))
        played, self._unused = np.split(self._unused, [audio.shape[1]])
        output: Floats = self._stream.push(audio, played)
        return output


def _blocks_of(source: Source, rate: int, files: ExitStack) -> Iterator[Floats]:
    try:
        reader = files.enter_context(open_audio(source))
        if reader.channels > 1:
            raise ParameterError(f"the reference must have one channel, and has {reader.channels}")
        yield from run_blocks(_Untouched().stream(reader.sample_rate, output_sample_rate=rate), reader.blocks())
    except AudioFileError as error:
        raise type(error)(f"the reference: {error}") from None
