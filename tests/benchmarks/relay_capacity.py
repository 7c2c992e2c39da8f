"""Relayed Twilio calls on one core: Hopline with `isolate,level`, against a relay that only forwards."""

import argparse
import math
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hopline_app.bench.relay_load import RelayLoad
from hopline_app.bench.trial import find_capacity
from tests.benchmarks.pinned import ON_SERVER_CORE, pinned_hopline
from tests.support.relays import free_port, is_listening, write_relays
from tests.support.server import wait_until

MOST = 1500


@contextmanager
def pinned_bare_relay(upstream):
    port = free_port()
    command = [*ON_SERVER_CORE, sys.executable, "-m", "tests.benchmarks.bare_relay", str(port), upstream]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: is_listening(port), "the bare relay")
            yield f"ws://127.0.0.1:{port}/"
        finally:
            process.kill()


def capacity(label, load, seconds):
    def try_streams(streams):
        print(f"{label:8}{(trial := load.run_trial(streams, seconds))}", flush=True)
        return trial

    return find_capacity(try_streams, start=100, most=MOST)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipeline", default="isolate,level")
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    agent = ("127.0.0.1", free_port())
    upstream = "ws://{}:{}".format(*agent)
    with tempfile.TemporaryDirectory() as folder:
        table = {"dialect": "twilio", "upstream": upstream, "pipeline": options.pipeline}
        relays = write_relays(Path(folder), bench=table)
        with (
            pinned_hopline(relays=relays, max_sessions=MOST, shed_load=False) as server,
            pinned_bare_relay(upstream) as bare_url,
        ):
            for talks in (False, True):
                url = f"ws://127.0.0.1:{server.port}/v1/relay/bench"
                load = RelayLoad(url, agent, talks=talks, metrics_url=f"{server.url}/metrics")
                ours = capacity("Hopline", load, options.seconds)
                bare = capacity("bare", RelayLoad(bare_url, agent, talks=talks), options.seconds)
                case = "talks throughout" if talks else "only listens"
                ratio = ours / bare if bare else math.nan
                print(f"\nThe agent {case}: {options.pipeline} {ours}, bare {bare}, ratio {ratio:.2f}\n")


if __name__ == "__main__":
    main()
