"""The server's memory: idle, per session, over many connections, and through a soak."""

import argparse
import time
from threading import Thread

import psutil

from hopline_app.load import run_trial
from tests.support.server import running_server
from tests.support.sockets import open_socket
from tests.support.speech import noisy_speech, to_s16


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=10_000)
    parser.add_argument("--soak-minutes", type=int, default=10)
    parser.add_argument("--streams", type=int, default=100)
    args = parser.parse_args()

    with running_server() as server:
        process = psutil.Process(server.process.pid)

        def megabytes():
            return process.memory_info().rss / 1e6

        def watch(trial_seconds, readings):
            load = Thread(target=run_trial, args=(server.stream_url(), args.streams, trial_seconds))
            load.start()
            sizes = [time.sleep(trial_seconds / readings) or megabytes() for _ in range(readings)]
            load.join()
            return sizes

        idle, cpu = megabytes(), process.cpu_percent(interval=10)
        print(f"idle: {idle:.0f} MB, {cpu:.1f}% of a core")
        busy = watch(5, 1)[0]
        print(
            f"{args.streams} live sessions: {(busy - idle) * 1000 / args.streams:.0f} KB each, start-up costs included"
        )

        piece, sizes = to_s16(noisy_speech()[:800]), []
        for index in range(args.connections):
            with open_socket(server) as socket:
                socket.finish(piece) if index % 2 else socket.send(piece)  # every other one just hangs up
            if (index + 1) % (args.connections // 10) == 0:
                sizes.append(megabytes())
        print(f"MB after each tenth of {args.connections} connections:", *(f"{size:.1f}" for size in sizes), flush=True)

        sizes = watch(60 * args.soak_minutes, args.soak_minutes)
        print(f"MB after each minute of {args.streams} live sessions:", *(f"{size:.1f}" for size in sizes))


if __name__ == "__main__":
    main()
