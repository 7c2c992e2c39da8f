"""The messages of a made-up Twilio call."""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

RATE = 8000
_STREAM_SID, _ACCOUNT_SID, _CALL_SID = (prefix + "0" * 32 for prefix in ("MZ", "AC", "CA"))


def call_messages(packets: Iterable[bytes]) -> list[str]:
    return list(call_as_it_goes(packets))


def call_as_it_goes(packets: Iterable[bytes], call_id: str = _CALL_SID, **parameters: str) -> Iterator[str]:
    """`connected`, `start`, a `media` for each packet of µ-law, and `stop`."""
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": RATE, "channels": 1}
    start = {
        "streamSid": _STREAM_SID,
        "tracks": ["inbound"],
        "customParameters": parameters,
        "mediaFormat": media_format,
    }
    call, numbers, samples = {"accountSid": _ACCOUNT_SID, "callSid": call_id}, itertools.count(1), 0

    def event(name: str, fields: dict[str, Any]) -> str:
        return _compact({"event": name, "sequenceNumber": str(next(numbers)), name: fields, "streamSid": _STREAM_SID})

    yield _compact({"event": "connected", "protocol": "Call", "version": "1.0.0"})
    yield event("start", call | start)
    for chunk, packet in enumerate(packets, start=1):
        place = {"track": "inbound", "chunk": str(chunk), "timestamp": str(samples * 1000 // RATE)}
        yield event("media", place | {"payload": base64.b64encode(packet).decode()})
        samples += len(packet)
    yield event("stop", call)


def reply(packet: bytes) -> str:
    """An agent's audio for the caller."""
    media = {"payload": base64.b64encode(packet).decode()}
    return _compact({"event": "media", "streamSid": _STREAM_SID, "media": media})


def _compact(message: dict[str, Any]) -> str:
    return json.dumps(message, separators=(",", ":"))
