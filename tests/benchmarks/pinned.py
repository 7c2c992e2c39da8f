"""Servers on one core, with this process and its load on another. Linux only."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.support.server import running_server, wait_until

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ON_SERVER_CORE = ["taskset", "--cpu-list", str(SERVER_CORE)]


@contextmanager
def pinned_hopline(**settings):
    os.sched_setaffinity(0, {LOAD_CORE})
    with running_server(prefix=ON_SERVER_CORE, **settings) as server:
        yield server


@contextmanager
def pinned_peers():
    """Yields the address of the server in peer_servers.py."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen([*ON_SERVER_CORE, sys.executable, "-m", "tests.benchmarks.peer_servers", str(port)])
    try:
        wait_until(listening, "the peers' server")
        yield f"ws://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
