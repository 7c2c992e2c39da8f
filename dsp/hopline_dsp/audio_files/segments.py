"""Where a recording has speech: its speech events, paired up."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from hopline_dsp.engine.events import SpeechEvent


@dataclass(frozen=True, order=True)
class Segment:
    start: float  # in seconds
    end: float
    channel: int
    start_sample: int  # at the input's rate
    end_sample: int


def pair_events(events: Iterable[SpeechEvent], sample_rate: int) -> list[Segment]:
    segments, starts = [], {}
    for event in events:
        if event.type == "speech_started":
            starts[event.channel] = event.at_sample
        else:
            start, end = starts.pop(event.channel), event.at_sample
            segments.append(
                Segment(round(start / sample_rate, 6), round(end / sample_rate, 6), event.channel, start, end)
            )
    return sorted(segments)


def as_json(segments: list[Segment]) -> str:
    return json.dumps([asdict(segment) for segment in segments], indent=2) + "\n"


def as_audacity_labels(segments: list[Segment]) -> str:
    has_channels = any(segment.channel for segment in segments)
    return "".join(f"{s.start:.6f}\t{s.end:.6f}\tspeech{f' (channel {s.channel})' * has_channels}\n" for s in segments)
