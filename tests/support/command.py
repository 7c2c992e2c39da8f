"""The `hopline` command, called in this process, which saves starting Python. Its standard input is a pipe."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, chdir, suppress
from tempfile import TemporaryFile
from unittest.mock import patch

import pytest

from hopline_app.cli import main

COMMAND = [sys.executable, "-m", "hopline_app"]
"""For a test that needs a process of its own."""


def call_hopline(*arguments, stdin=b"", cwd=".", env=None, text=False):
    """As `subprocess.run` with its output captured."""
    argv, (reading, writing) = ["hopline", *map(str, arguments)], os.pipe()
    threading.Thread(target=_write, args=(writing, stdin)).start()
    with ExitStack() as stack:
        files = {"stdin": os.fdopen(reading), "stdout": TemporaryFile("w+"), "stderr": TemporaryFile("w+")}  # noqa: SIM115
        for context in (*files.values(), patch.multiple(sys, argv=argv, **files), patch.dict(os.environ, env or {})):
            stack.enter_context(context)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.enter_context(patch.object(logging.root, "handlers", logging.root.handlers[:]))  # `serve` sets its own
        with chdir(cwd), pytest.raises(SystemExit) as stop:
            main()
        stdout, stderr = (_written(files[name], text) for name in ("stdout", "stderr"))
    return subprocess.CompletedProcess(argv, stop.value.code or 0, stdout, stderr)


def _write(pipe, data):
    with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
        file.write(data)


def _written(file, text):
    file.seek(0)
    return file.read() if text else file.buffer.read()
