"""The control messages of the wire protocol, which server and client share. docs/protocol.md describes them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

CODES = "codes"
"""The encoding of a codec's codes: unsigned 16-bit little-endian integers, interleaved as channels are."""

KEY_SUBPROTOCOL = "bearer"
"""A browser offers this subprotocol, followed by the percent-encoded API key as a second one."""


class Update(BaseModel):
    type: Literal["update"] = "update"
    params: dict[str, Any]


class Flush(BaseModel):
    type: Literal["flush"] = "flush"


class End(BaseModel):
    type: Literal["end"] = "end"


class Ready(BaseModel):
    type: Literal["ready"] = "ready"
    session_id: str
    pipeline: str
    sample_rate: int
    channels: int
    reference: bool = False
    encoding: str
    output_sample_rate: int
    output_channels: int
    output_encoding: str
    latency_ms: float
    startup_ms: float
    params: dict[str, Any]
    align_samples: int
    align_output_samples: int
    warmup_samples: int
    max_message_bytes: int
    idle_timeout_s: float


class Updated(BaseModel):
    type: Literal["updated"] = "updated"
    params: dict[str, Any]
    at_sample: int


class Flushed(BaseModel):
    type: Literal["flushed"] = "flushed"
    samples_in: int
    samples_out: int


class Done(BaseModel):
    type: Literal["done"] = "done"
    samples_in: int
    samples_out: int


class Draining(BaseModel):
    type: Literal["draining"] = "draining"
    grace_s: float


class SpeechStarted(BaseModel):
    type: Literal["speech_started"] = "speech_started"
    at_sample: int
    channel: int


class SpeechEnded(BaseModel):
    type: Literal["speech_ended"] = "speech_ended"
    at_sample: int
    channel: int


class Problem(BaseModel):
    """The body of an HTTP error."""

    code: str
    message: str


class Error(Problem):
    type: Literal["error"] = "error"
    fatal: bool = True


class StreamWarning(Problem):
    """The stream goes on, but its result is probably not what the client wants."""

    type: Literal["warning"] = "warning"


ClientMessage = Update | Flush | End
ServerMessage = Ready | Updated | Flushed | Done | Draining | SpeechStarted | SpeechEnded | StreamWarning | Error

CLIENT_MESSAGE: TypeAdapter[ClientMessage] = TypeAdapter(Annotated[ClientMessage, Field(discriminator="type")])
SERVER_MESSAGE: TypeAdapter[ServerMessage] = TypeAdapter(Annotated[ServerMessage, Field(discriminator="type")])
