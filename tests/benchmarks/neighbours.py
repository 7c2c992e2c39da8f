"""The longest that a relayed call's packets take while another peer misbehaves, beside how long they take alone."""

import asyncio
import multiprocessing
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from hopline_app.bench.relay_load import RelayLoad
from tests.benchmarks.pinned import pinned_hopline
from tests.support.relays import agent_on, audiosocket_frame, free_port, write_relays

SECONDS = 5


async def nothing(ports):
    await asyncio.sleep(2 * SECONDS)


async def flood(writer, frames, drain):
    while True:
        writer.write(frames)
        await drain()


async def tiny_audiosocket_frames(ports):
    async def swallow(reader, writer):
        with suppress(asyncio.CancelledError):
            while await reader.read(1 << 16):
                pass

    async with await asyncio.start_server(swallow, "127.0.0.1", ports["other"]):
        _, writer = await asyncio.open_connection("127.0.0.1", ports["pbx"])
        await flood(writer, audiosocket_frame(0x10, b"\1") * 60_000, writer.drain)


async def an_agents_empty_objects(ports):
    async with (
        agent_on(ports["other"]) as accepted,
        connect(f"ws://127.0.0.1:{ports['server']}/v1/relay/other") as near,
    ):
        near.data_received = lambda data: None
        far = await accepted.get()
        await flood(far.transport, Frame(Opcode.TEXT, b"{}").serialize(mask=False) * 60_000, far.drain)


async def silent_streams_in_40_formats(ports):
    async with AsyncExitStack() as stack:
        urls = (
            f"ws://127.0.0.1:{ports['server']}/v1/stream?pipeline=isolate&sample_rate={8001 + 997 * n}"
            for n in range(40)
        )
        await asyncio.gather(*(stack.enter_async_context(connect(url)) for url in urls), return_exceptions=True)
        await nothing(ports)


def misbehave(how, ports, has_begun):
    has_begun.set()
    with suppress(TimeoutError):
        asyncio.run(asyncio.wait_for(how(ports), SECONDS + 2))


def main():
    ports, spawn = {name: free_port() for name in ("agent", "other", "pbx")}, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        relays = write_relays(
            Path(folder),
            call={"dialect": "twilio", "upstream": f"ws://127.0.0.1:{ports['agent']}"},
            other={"dialect": "twilio", "upstream": f"ws://127.0.0.1:{ports['other']}"},
            pbx={
                "dialect": "audiosocket",
                "upstream": f"tcp://127.0.0.1:{ports['other']}",
                "listen": f"127.0.0.1:{ports['pbx']}",
            },
        )
        with pinned_hopline(relays=relays) as server:
            load = RelayLoad(f"ws://127.0.0.1:{server.port}/v1/relay/call", ("127.0.0.1", ports["agent"]), talks=True)
            load.run_trial(1, 1)
            for how in (nothing, tiny_audiosocket_frames, an_agents_empty_objects, silent_streams_in_40_formats):
                has_begun = spawn.Event()
                peer = spawn.Process(target=misbehave, args=(how, ports | {"server": server.port}, has_begun))
                peer.start()
                has_begun.wait()
                time.sleep(0.3)
                trial = load.run_trial(1, SECONDS, settling_s=0)
                peer.join()
                uncleaned = server.metric("hopline_relay_uncleaned_total", relay="call")
                waits = f"median {trial.median_ms:.1f} ms, most {trial.most_ms:.1f} ms"
                print(f"{how.__name__:30} {waits}, uncleaned {uncleaned:.0f}")


if __name__ == "__main__":
    main()
