"""A call in each dialect, written from the makers' documents and not from Hopline's own code."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode

from tests.support.relays import audiosocket_frame

CALL_ID = "00010203-0405-0607-0809-0a0b0c0d0e0f"


def b64(audio):
    return base64.b64encode(audio).decode()


def text(**fields):
    return json.dumps(fields)


def at(*path):
    """A function that gives the audio at that path of a JSON message, if there is any."""

    def audio_of(message):
        try:
            value = json.loads(message)
            for key in path:
                value = value[key]
            return base64.urlsafe_b64decode(value)
        except (ValueError, LookupError, TypeError, RecursionError):
            return b""

    return audio_of


def bare(message):
    return message if isinstance(message, bytes) else b""


@dataclass(frozen=True)
class Speaker:
    encoding: str
    rate: int
    opening: list = field(default_factory=list)
    say: Callable = lambda audio, number: audio
    audio_of: Callable = bare
    closing: object = None
    welcome: list = field(default_factory=list)  # from the upstream
    answer: Callable | None = lambda audio: audio
    answer_format: tuple | None = None  # if it is not the caller's
    interruption: object = None
    interrupts_from_near: bool = False
    query: dict = field(default_factory=dict)
    keys: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)  # of the upstream's answer

    def call(self, packets):
        said = [self.say(packet, number) for number, packet in enumerate(packets, start=1)]
        return [*self.opening, *said, *filter(None, [self.closing])]

    def heard(self, messages):
        return b"".join(map(self.audio_of, messages))

    def path(self, name):
        return f"{name}?{urlencode(self.query)}"


def _provider(encoding, rate, start, stream, place=lambda number: {}, **more):
    usual = {
        "closing": text(event="stop", **stream),
        "answer": lambda audio: text(event="media", media={"payload": b64(audio)}, **stream),
        "interruption": text(event="clear", **stream),
    }
    return Speaker(
        *(encoding, rate, [text(event="start", start=start, **stream)]),
        lambda audio, number: text(event="media", media=place(number) | {"payload": b64(audio)}, **stream),
        at("media", "payload"),
        **usual | more,
    )


def _gemini_blob(audio, rate):
    return {"data": base64.urlsafe_b64encode(audio).decode(), "mime_type": f"audio/pcm;rate={rate}"}


SPEAKERS = {
    "twilio": _provider(
        *("mulaw", 8000),
        {"callSid": CALL_ID, "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}},
        {"streamSid": "MZ1"},
        lambda number: {"track": "inbound", "chunk": str(number)},
    ),
    "telnyx": _provider(
        *("alaw", 8000),
        {"call_control_id": CALL_ID, "media_format": {"encoding": "PCMA", "sample_rate": 8000, "channels": 1}},
        {"stream_id": "1"},
        lambda number: {"track": "inbound", "chunk": str(number)},
        answer_format=("mulaw", 8000),
    ),
    "exotel": _provider(
        *("s16le", 16000),
        {"call_sid": CALL_ID, "media_format": {"encoding": "audio/x-raw", "sample_rate": "16000", "bit_rate": "16"}},
        {"stream_sid": "1"},
        lambda number: {"chunk": str(number)},
    ),
    "plivo": _provider(
        *("mulaw", 8000),
        {"callId": CALL_ID, "streamId": "1", "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000}},
        {"streamId": "1"},
        lambda number: {"track": "inbound", "chunk": number},
        closing=None,
        answer=lambda audio: text(
            event="playAudio", media={"contentType": "audio/x-l16", "sampleRate": 16000, "payload": b64(audio)}
        ),
        answer_format=("s16le", 16000),
        interruption=text(event="clearAudio", streamId="1"),
    ),
    "vonage": Speaker(
        *("s16le", 16000),
        [text(event="websocket:connected", call_id=CALL_ID, **{"content-type": "audio/l16;rate=16000"})],
        interruption=text(action="clear"),
    ),
    "jambonz": Speaker(
        *("s16le", 24000),
        [text(callSid=CALL_ID, sampleRate=24000, mixType="mono")],
        interruption=text(type="killAudio"),
    ),
    "asterisk": Speaker(
        *("mulaw", 8000),
        [f"MEDIA_START connection_id:c channel:WebSocket/c channel_id:{CALL_ID} format:ulaw optimal_frame_size:160"],
        interruption="FLUSH_MEDIA",
    ),
    "pcm": Speaker("s16le", 16000, query={"call_id": CALL_ID}, keys={"sample_rate": 16000}),
    "audiosocket": Speaker(
        *("s16le", 8000, [audiosocket_frame(0x01, bytes(range(16)))]),
        lambda audio, number: audiosocket_frame(0x10, audio),
        lambda frame: frame[3:] if frame[0] == 0x10 else b"",
        audiosocket_frame(0x00),
        answer=lambda audio: audiosocket_frame(0x10, audio),
    ),
    "deepgram": Speaker(
        *("s16le", 16000),
        [text(type="Settings", audio={"input": {"encoding": "linear16", "sample_rate": 16000}})],
        closing=text(type="CloseStream"),
        answer_format=("s16le", 24000),
        interruption=text(type="UserStartedSpeaking"),
        headers={"dg-request-id": CALL_ID},
    ),
    "assemblyai": Speaker(
        *("s16le", 16000),
        closing=text(type="Terminate"),
        welcome=[text(type="Begin", id=CALL_ID)],
        answer=None,
        query={"sample_rate": 16000},
    ),
    "openai": Speaker(
        *("mulaw", 8000),
        [text(type="session.update", session={"audio": {"input": {"format": {"type": "audio/pcmu"}}}})],
        lambda audio, number: text(type="input_audio_buffer.append", audio=b64(audio)),
        at("audio"),
        text(type="input_audio_buffer.commit"),
        [text(type="session.created", session={"id": CALL_ID, "audio": {"input": {"format": {"type": "audio/pcm"}}}})],
        lambda audio: text(type="response.output_audio.delta", item_id="1", delta=b64(audio)),
        ("s16le", 24000),
        text(type="conversation.item.truncate", item_id="1", content_index=0, audio_end_ms=500),
        interrupts_from_near=True,
    ),
    "gemini": Speaker(
        *("s16le", 16000, [text(setup={"model": "live"})]),
        lambda audio, number: text(realtime_input={"audio": _gemini_blob(audio, 16000)}),
        at("realtime_input", "audio", "data"),
        text(realtimeInput={"audioStreamEnd": True}),
        [text(setupComplete={"sessionId": CALL_ID}).encode()],
        lambda audio: text(
            serverContent={"modelTurn": {"parts": [{"inlineData": _gemini_blob(audio, 24000)}]}}
        ).encode(),
        ("s16le", 24000),
        text(serverContent={"interrupted": True}).encode(),
    ),
    "elevenlabs": Speaker(
        *("mulaw", 8000, [text(type="conversation_initiation_client_data")]),
        lambda audio, number: text(user_audio_chunk=b64(audio)),
        at("user_audio_chunk"),
        welcome=[
            text(
                type="conversation_initiation_metadata",
                conversation_initiation_metadata_event={
                    "conversation_id": CALL_ID,
                    "user_input_audio_format": "ulaw_8000",
                    "agent_output_audio_format": "pcm_22050",
                },
            )
        ],
        answer=lambda audio: text(type="audio", audio_event={"audio_base_64": b64(audio), "event_id": 1}),
        answer_format=("s16le", 22050),
        interruption=text(type="interruption", interruption_event={"event_id": 1}),
    ),
}
