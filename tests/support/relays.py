"""Relay files, a stand-in agent, and the messages of a telephone call."""

import asyncio
import base64
import json
import re
import socket
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from hopline_dsp import load, pcm
from tests.support.server import wait_until
from tests.support.speech import snr

API_KEY = "hoplines-own-key"
SECRETS = {"TWILIO_AUTH_TOKEN": "12345", "RELAY_SECRET": "open-sesame", "UPSTREAM_KEY": "the-services-key"}
# So that a busy machine never makes a test's call pass uncleaned.
PATIENT = {"max_wait_ms": 60_000, "connect_timeout_s": 60, "hang_timeout_s": 60}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as attempt:
        return attempt.connect_ex(("127.0.0.1", port)) == 0


def write_relays(folder, **tables):
    """JSON's strings, numbers and lists are also TOML's."""
    lines = []
    for name, keys in tables.items():
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    (path := folder / "relays.toml").write_text("\n".join(lines))
    return path


def relay_url(server, path):
    return f"ws://127.0.0.1:{server.port}/v1/relay/{path}"


def dial(server, path, **options):
    return connect(relay_url(server, path), proxy=None, open_timeout=60, ping_interval=None, **options)


@asynccontextmanager
async def agent_on(port, **options):
    """Yields a queue of the connections that it has accepted."""
    accepted, finished = asyncio.Queue(), asyncio.Event()

    async def keep_open(connection):
        accepted.put_nowait(connection)
        await finished.wait()

    async with serve(keep_open, "127.0.0.1", port, ping_interval=None, close_timeout=0.2, **options):
        try:
            yield accepted
        finally:
            finished.set()


@asynccontextmanager
async def tcp_agent_on(port):
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", port)
    try:
        yield accepted
    finally:
        server.close()


async def send_all(connection, messages):
    for message in messages:
        await connection.send(message)


async def relayed(server, agent, path, messages):
    """What the agent hears of a call that says all this at once and hangs up."""
    async with dial(server, path) as provider:
        await send_all(provider, messages)
    return await read_all(await agent.get())


async def logged(server, *texts):
    """Wait for the lines of the server's log that hold all these texts."""

    def lines():
        return [line for line in server.log.splitlines() if all(text in line for text in texts)]

    return await asyncio.to_thread(wait_until, lines, f"a log line with {texts}")


def audiosocket_port(server, relay):
    return int(re.search(rf"relay {relay} takes AudioSocket calls on \S+:(\d+)", server.log)[1])


async def read_all(connection):
    messages = []
    with suppress(ConnectionClosed):
        async for message in connection:
            messages.append(message)
    return messages


def encoded(audio, encoding):
    return pcm.encode(audio.T, pcm.Encoding(encoding)).tobytes()


def decoded(data, encoding):
    return pcm.decode(data, pcm.Encoding(encoding))


def whole_file(data, encoding, rate, pipeline="denoise", **params):
    """What the pipeline makes of these mono bytes in one go, after the same encoding."""
    return decoded(encoded(load(pipeline).process(decoded(data, encoding), rate, **params), encoding), encoding)


def assert_cleaned(heard, spoken, encoding, rate, up_to=None, **options):
    """Rounding may tip a few samples over to the next step of the encoding."""
    assert len(heard) >= len(spoken) if up_to else len(heard) == len(spoken)
    heard = decoded(heard[:up_to], encoding)
    assert snr(whole_file(spoken, encoding, rate, **options)[: len(heard)], heard) > 45


def payloads(messages, track="inbound"):
    media = (event["media"] for event in map(json.loads, messages) if event["event"] == "media")
    return [base64.b64decode(each["payload"]) for each in media if each["track"] == track]


def without_audio(message):
    payload = json.loads(message).get("media", {}).get("payload")
    return message.replace(payload, "?" * len(payload)) if payload else message


def telnyx_messages(packets, encoding="PCMA", rate=8000):
    media_format = {"encoding": encoding, "sample_rate": rate, "channels": 1}
    events = [("start", {"call_control_id": "v3:call", "media_format": media_format})]
    for chunk, packet in enumerate(packets, start=1):
        place = {"track": "inbound", "chunk": str(chunk), "timestamp": str(20 * chunk)}
        events.append(("media", place | {"payload": base64.b64encode(packet).decode()}))
    events.append(("stop", {"call_control_id": "v3:call"}))
    numbered = (
        {"event": name, "sequence_number": str(number), name: fields, "stream_id": "stream"}
        for number, (name, fields) in enumerate(events, start=1)
    )
    return [json.dumps(message) for message in ({"event": "connected", "version": "1.0.0"}, *numbered)]


def audiosocket_frame(kind, payload=b""):
    return bytes([kind]) + len(payload).to_bytes(2) + payload


async def read_frames(reader):
    frames = []
    with suppress(asyncio.IncompleteReadError):
        while True:
            head = await reader.readexactly(3)
            frames.append(head + await reader.readexactly(int.from_bytes(head[1:])))
    return frames
