"""What every dialect is: a reader that finds the audio in the near side's messages, and a writer that puts it back."""

import reprlib
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field
from pydantic_core import from_json

from hopline_dsp.limits import MAX_CHANNELS, MAX_RATE, MIN_RATE
from hopline_dsp.pcm import Encoding
from hopline_dsp.tables import Table

Message = str | bytes
"""A WebSocket's text or binary message, or one whole AudioSocket frame."""


class UnsupportedAudioError(Exception):
    """The call's audio is of a kind that cannot be cleaned."""


class AudioKeys(Table):
    """The keys of a relay's table that say what the wire does not."""

    encoding: Literal["s16le", "f32le", "mulaw", "alaw"] = "s16le"
    sample_rate: Annotated[int, Field(ge=MIN_RATE, le=MAX_RATE)] | None = None
    channels: int = Field(default=1, ge=1, le=MAX_CHANNELS)
    byte_order: Literal["little", "big"] | None = None
    tracks: list[Literal["inbound", "outbound"]] = Field(default=["inbound", "outbound"], min_length=1)


@dataclass(frozen=True)
class AudioFormat:
    encoding: Encoding
    sample_rate: int
    channels: int = 1

    @classmethod
    def stated(cls, encodings: Mapping[str, Encoding], name: object, sample_rate: Any, channels: Any) -> Self:
        """The format that a peer states, given its dialect's names in lower case. Raises `UnsupportedAudioError`."""
        try:
            found = cls(encodings[str(name).lower()], int(sample_rate), int(channels))
            if MIN_RATE <= found.sample_rate <= MAX_RATE and 1 <= found.channels <= MAX_CHANNELS:
                return found
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise UnsupportedAudioError(
            "encoding {}, rate {}, channels {}".format(*map(reprlib.repr, (name, sample_rate, channels)))
        )


@dataclass(slots=True, eq=False)
class Packet:
    """One message's audio, and what stood before and after it."""

    format: AudioFormat
    audio: bytes
    head: Any = None
    tail: Any = None
    track: str = "inbound"
    number: int | None = None
    """Its place in the track, where packets may arrive out of order."""
    ready: bool = False
    """Whether `audio` is now what goes on."""


class Cue(Enum):
    """A message that all audio so far must go ahead of."""

    CATCH_UP = "more audio may follow"
    FINISH = "the audio has ended"


class Dialect:
    """One for each call. It does no I/O."""

    keys: ClassVar[frozenset[str]] = frozenset()
    """Those of `AudioKeys` that it reads."""

    def __init__(self, table: AudioKeys, query: Mapping[str, str]) -> None:
        self.table, self.query = table, query

    def read(self, message: Message) -> Packet | Cue | None:
        """None for a message that just passes. Raises `UnsupportedAudioError`."""
        raise NotImplementedError

    def write(self, packet: Packet) -> Message:
        """The message that the packet came in, with the audio that it now holds."""
        return packet.audio

    def after(self, last: Packet, audio: bytes) -> Packet:
        """A packet that could follow `last`, to carry the end of a delayed track."""
        return Packet(last.format, audio)


def json_object(message: Message) -> dict[str, Any]:
    """Empty for any other message."""
    try:
        return as_object(from_json(message, cache_strings="keys")) if isinstance(message, str) else {}
    except ValueError:
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def swap_bytes(audio: bytes) -> bytes:
    """Between big-endian and little-endian 16-bit samples."""
    if len(audio) % 2:
        raise UnsupportedAudioError("big-endian audio that is split inside a sample")
    samples = array("h", audio)
    samples.byteswap()
    return samples.tobytes()
