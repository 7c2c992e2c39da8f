"""What a direct connection delivers, the relay delivers, and no peer holds up another's call."""

import asyncio
from types import SimpleNamespace

import pytest
from websockets.frames import Frame, Opcode

from hopline_app.network.frames import MESSAGES_PER_TURN
from hopline_app.relay.dialects.audiosocket import Frames
from hopline_app.relay.legs.tcp import TcpLeg
from tests.hopline_app.relay.test_upstream_leg import connected
from tests.support.relays import (
    audiosocket_frame,
    audiosocket_port,
    dial,
    encoded,
    logged,
    send_all,
    tcp_agent_on,
)
from tests.support.sockets import pieces
from tests.support.speech import noise

pytestmark = pytest.mark.timeout(240)


def tenths(seconds):
    return pieces(encoded(noise(16000 * seconds), "s16le"), 3200)


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "speed"), [(10, 1), (400, 25)])
async def test_a_file_sent_at_once_reaches_a_slow_reader_whole(relay_server, agent, seconds, speed):
    """The relay's time-out is one second, and the reader's library takes eight seconds of audio at a gulp."""

    async def send_and_leave():
        await send_all(near, packets)
        await near.close()

    packets, heard = tenths(seconds), b""
    async with dial(relay_server, "hasty", compression=None, close_timeout=None) as near:
        far, sending = await agent.get(), asyncio.create_task(send_and_leave())
        async for message in far:
            heard += message
            await asyncio.sleep(0.1 / speed)
        await sending
    assert (heard.endswith(b"".join(packets)), far.close_code) == (True, 1000)
    await logged(relay_server, far.request.headers["Hopline-Session-Id"], 'outcome="done"')


@pytest.mark.parametrize(("ending", "outcome"), [("pause_reading", "upstream_timeout"), ("abort", "upstream_lost")])
async def test_a_call_whose_audio_did_not_arrive_is_not_done(relay_server, agent, ending, outcome):
    async with dial(relay_server, "hasty" if ending == "pause_reading" else "pcm") as near:
        (far := await agent.get()).transport.pause_reading()
        await send_all(near, tenths(5))
    await asyncio.sleep(0.5)
    getattr(far.transport, ending)()
    await logged(relay_server, far.request.headers["Hopline-Session-Id"], f'outcome="{outcome}"')


@pytest.mark.slow
async def test_so_does_one_on_plain_tcp(relay_server, agent_port):
    frames = b"".join(audiosocket_frame(0x12, packet) for packet in tenths(40))
    async with tcp_agent_on(agent_port) as accepted:
        _, writer = await asyncio.open_connection("127.0.0.1", audiosocket_port(relay_server, "hastypbx"))
        writer.write(frames)
        writer.write_eof()
        (reader, bot_writer), count = await accepted.get(), 0
        while piece := await reader.read(32000):
            count += len(piece)
            await asyncio.sleep(0.25)
        for each in (writer, bot_writer):
            each.close()
    assert count >= len(frames)


async def flooded_tcp_leg():
    leg, heard = TcpLeg(Frames), []
    leg.transport = SimpleNamespace(is_closing=lambda: False, pause_reading=lambda: None, resume_reading=lambda: None)
    leg.start(heard.append, lambda: None)
    return leg, heard, audiosocket_frame(0x10, b"\1")


async def flooded_upstream_leg():
    leg, heard, server = connected()
    leg.data_received(b"".join(server.data_to_send()))
    await leg.answer
    return leg, heard, Frame(Opcode.TEXT, b"{}").serialize(mask=False)


@pytest.mark.parametrize("flooded", [flooded_tcp_leg, flooded_upstream_leg])
async def test_a_flood_is_read_a_few_messages_each_turn_and_to_its_end_though_the_peer_has_gone(flooded):
    leg, heard, frame = await flooded()
    leg.data_received(frame * 1000 + frame[:2])
    leg.data_received(frame[2:])
    leg.connection_lost(None)
    while not leg.ended.done():
        before = len(heard)
        await asyncio.sleep(0)
        assert len(heard) - before <= MESSAGES_PER_TURN
    assert (len(heard), len(set(heard))) == (1001, 1)
