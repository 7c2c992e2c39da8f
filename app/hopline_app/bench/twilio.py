"""The messages of a made-up Twilio call."""

import base64
import json
from collections.abc import Iterable
from typing import Any

RATE = 8000
_STREAM_SID, _CALL = "MZ" + "0" * 32, {"accountSid": "AC" + "0" * 32, "callSid": "CA" + "0" * 32}


def call_messages(packets: Iterable[bytes]) -> list[str]:
    """`connected`, `start`, a `media` for each packet of µ-law, and `stop`."""
    media_format = {"encoding": "audio/x-mulaw", "sampleRate": RATE, "channels": 1}
    start = {"streamSid": _STREAM_SID, "tracks": ["inbound"], "customParameters": {}, "mediaFormat": media_format}
    events: list[tuple[str, dict[str, Any]]] = [("start", _CALL | start)]
    samples = 0
    for chunk, packet in enumerate(packets, start=1):
        place = {"track": "inbound", "chunk": str(chunk), "timestamp": str(samples * 1000 // RATE)}
        events.append(("media", place | {"payload": base64.b64encode(packet).decode()}))
        samples += len(packet)
    events.append(("stop", _CALL))
    numbered = (
        {"event": name, "sequenceNumber": str(number), name: fields, "streamSid": _STREAM_SID}
        for number, (name, fields) in enumerate(events, start=1)
    )
    connected = {"event": "connected", "protocol": "Call", "version": "1.0.0"}
    return [json.dumps(message, separators=(",", ":")) for message in (connected, *numbered)]


def reply(packet: bytes) -> str:
    """An agent's audio for the caller."""
    media = {"payload": base64.b64encode(packet).decode()}
    return json.dumps({"event": "media", "streamSid": _STREAM_SID, "media": media}, separators=(",", ":"))
