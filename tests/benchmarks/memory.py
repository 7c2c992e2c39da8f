"""The server's memory: per relayed call, idle, per session, over many connections, and through a soak."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Thread

import psutil

from hopline_app.bench.load import run_trial
from hopline_app.bench.relay_load import RelayLoad
from tests.support.relays import free_port, write_relays
from tests.support.server import running_server
from tests.support.sockets import open_socket
from tests.support.speech import noisy_speech, to_s16


def kilobytes_per_relayed_call(few=5, many=55, seconds=20):
    """Twilio calls with a store, an echo, and an agent that sends at playing speed. The few load the networks."""
    agent = ("127.0.0.1", free_port())
    with tempfile.TemporaryDirectory() as folder:
        relays = write_relays(Path(folder), bench={"dialect": "twilio", "upstream": "ws://{}:{}".format(*agent)})
        with running_server(relays=relays, calls=folder, shed_load=False) as server:
            url, process = f"ws://127.0.0.1:{server.port}/v1/relay/bench", psutil.Process(server.process.pid)
            load = RelayLoad(url, agent, talks=True, metrics_url=f"{server.url}/metrics")
            load.run_trial(few, seconds=2)
            before = most = process.memory_info().rss
            with ThreadPoolExecutor() as threads:
                trial = threads.submit(load.run_trial, many, seconds)
                while wait([trial], timeout=0.5).not_done:
                    most = max(most, process.memory_info().rss)
    assert trial.result().refused + trial.result().uncleaned == 0, trial.result()
    return (most - before) / 1000 / (many - few)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=10_000)
    parser.add_argument("--soak-minutes", type=int, default=10)
    parser.add_argument("--streams", type=int, default=40)
    args = parser.parse_args()

    print(f"a relayed call: {kilobytes_per_relayed_call():.0f} KB", flush=True)
    with running_server(shed_load=False) as server:
        process = psutil.Process(server.process.pid)

        def megabytes():
            return process.memory_info().rss / 1e6

        idle, cpu = megabytes(), process.cpu_percent(interval=10)
        print(f"idle: {idle:.0f} MB, {cpu:.1f}% of a core")

        second = to_s16(noisy_speech()[:16000])
        with ExitStack() as stack:

            def open_sessions(count):
                for _ in range(count):
                    socket = stack.enter_context(open_socket(server))
                    socket.send(second)
                    socket.connection.recv()
                return megabytes()

            first = open_sessions(10)  # these also load the weights
            print(f"a session in mid-stream: {(open_sessions(400) - first) * 1000 / 400:.0f} KB", flush=True)

        piece, sizes = to_s16(noisy_speech()[:800]), []
        for index in range(args.connections):
            with open_socket(server) as socket:
                socket.finish(piece) if index % 2 else socket.send(piece)  # every other one just hangs up
            if (index + 1) % (args.connections // 10) == 0:
                sizes.append(megabytes())
        print(f"MB after each tenth of {args.connections} connections:", *(f"{size:.1f}" for size in sizes), flush=True)

        load, sizes = Thread(target=run_trial, args=(server.stream_url(), args.streams, 60 * args.soak_minutes)), []
        load.start()
        for _ in range(args.soak_minutes):
            time.sleep(60)
            sizes.append(megabytes())
        load.join()
        print(f"MB after each minute of {args.streams} live sessions:", *(f"{size:.1f}" for size in sizes))


if __name__ == "__main__":
    main()
