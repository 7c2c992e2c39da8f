"""Live calls on one core while something else leans on it: a flood, an upload, a stall, too many callers."""

import argparse
import multiprocessing
import os
import select
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import psutil
import soundfile

from hopline_app.bench.load import run_trial
from tests.benchmarks.pinned import pinned_hopline
from tests.support.sockets import flood, frame, raw_stream
from tests.support.speech import noisy_speech, to_s16

HOUR = np.resize(np.frombuffer(to_s16(noisy_speech()), "<i2"), 16000 * 3600)


def send_an_hour(server):
    output, close_code = flood(server, HOUR.tobytes())
    print(f"{'':28}the flood got {len(output) / HOUR.nbytes:.0%} of its hour back, close code {close_code}")


def pester(server, message, seconds=11):
    """Send one small message over and over, as fast as the server takes it."""
    burst, deadline = frame(message) * 10_000, time.monotonic() + seconds
    with raw_stream(server) as connection:
        connection.setblocking(False)
        unsent = b""
        while time.monotonic() < deadline:
            readable, writable, _ = select.select([connection], [connection], [], 0.1)
            if readable:
                connection.recv(1 << 20)
            if writable:
                unsent = unsent or burst
                unsent = unsent[connection.send(unsent) :]


def upload(server, path):
    with path.open("rb") as file:
        status = httpx.post(f"{server.url}/v1/process", content=file, timeout=600).status_code
    print(f"{'':28}the upload of an hour got status {status}")


def stall(server):
    process = psutil.Process(server.process.pid)
    time.sleep(2)
    process.suspend()
    time.sleep(1)
    process.resume()


def politely(task, *arguments):
    os.nice(19)  # it shares a core with the load generator, whose timing it must not disturb
    task(*arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=50, help="half of what the capacity benchmark finds")
    streams = parser.parse_args().streams

    with pinned_hopline(max_sessions=streams + 1) as server, tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "hour.flac"), HOUR, 16000)
        url = server.stream_url()
        print(f"{'alone':28}{run_trial(url, 1, 5)}")
        print(f"{'undisturbed':28}{run_trial(url, streams, 10)}")
        print(f"{'four times as many arrive':28}{run_trial(url, 4 * streams, 10)}")
        for label, task, settling_s in (
            ("beside a flood", (send_an_hour, server), 1),
            ("beside empty messages", (pester, server, b""), 1),
            ("beside one-byte messages", (pester, server, b"x"), 1),
            ("beside updates", (pester, server, '{"type": "update", "params": {"attenuation_limit_db": 9}}'), 1),
            ("beside an upload", (upload, server, path), 1),
            ("from 2 s after a 1 s stall", (stall, server), 5),
        ):
            server.wait_until_empty()  # a flood is still being read after its sender has left
            disturbance = multiprocessing.get_context("fork").Process(target=politely, args=task)
            disturbance.start()
            print(f"{label:28}{run_trial(url, streams, 10, settling_s=settling_s)}", flush=True)
            disturbance.join()

    with pinned_hopline() as server:
        print(f"{'a burst, default settings':28}{run_trial(server.stream_url(), 8 * streams, 10)}")


if __name__ == "__main__":
    main()
