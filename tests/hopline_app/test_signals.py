"""A signal leaves no partial output, at whichever moment it comes and however often."""

import signal
import subprocess
import sys

import pytest

# A worker writes a file, and signals itself at each of the moments named, as the profiler reports them.
WORKER = """
import signal, sys
from pathlib import Path
from hopline_app.cli.files import jobs
from hopline_app.cli.signals import exit_on_signals
from hopline_dsp.atomic import replacing

def signal_at(frame, event, argument):
    if (event, frame.f_code.co_name) == tuple(sys.argv[1].split()):
        signal.raise_signal(signal.SIGTERM)

def write(path):
    sys.setprofile(signal_at)
    with replacing(path):
        if sys.argv[2] == "twice":
            signal.raise_signal(signal.SIGINT)

exit_on_signals()
jobs._work(write, Path("out.wav"))
"""


@pytest.mark.parametrize(
    ("moment", "times"),
    [("return open", "once"), ("return __enter__", "once"), ("call __exit__", "once"), ("call unlink", "twice")],
)
def test_a_worker_leaves_nothing(tmp_path, moment, times):
    done = subprocess.run([sys.executable, "-c", WORKER, moment, times], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert not list(tmp_path.iterdir())


def test_a_later_signal_still_ends_a_command_that_is_stuck():
    stuck = """
import signal, time
from hopline_app.cli.signals import exit_on_signals
exit_on_signals()
try:
    signal.raise_signal(signal.SIGINT)
finally:
    time.sleep(1.1)
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", stuck]).returncode == 128 + signal.SIGTERM
