"""A call's record. The log line, the store, the page and the report all use this one shape."""

from datetime import datetime
from typing import Any, Self, get_args

from pydantic import BaseModel

from hopline_dsp.speech.measures.call import Flag, Lanes, Measured

FLAGS: tuple[Flag, ...] = get_args(Flag)


class Record(BaseModel):
    """A measure is null if the call had too little of that sound, or was not measured."""

    session_id: str
    call_id: str | None
    relay: str | None
    mode: str
    outcome: str
    started_at: datetime
    duration_s: float
    caller_s: float | None = None
    caller_dbfs: int | None = None
    noise_dbfs: int | None = None
    removed_speech_s: float | None = None
    echo_dbfs: int | None = None
    echo_delay_ms: int | None = None
    flags: list[Flag] = []

    @classmethod
    def of(cls, measured: Measured, **facts: Any) -> Self:
        return cls.model_validate(vars(measured) | facts)


class StoredRecord(Record):
    has_audio: bool = False


class WholeRecord(StoredRecord):
    spans: Lanes
    """When the caller, the agent and removed speech were heard, in seconds."""
