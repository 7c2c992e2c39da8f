"""Turns Ctrl-C, SIGTERM and SIGHUP into an exception, so that a command unwinds and removes its partial output."""

import os
import signal
import threading
from types import FrameType

# C libraries call back into these, and would take an exception there for the end of the file.
_CALLED_FROM_C = ("soundfile", "hopline_dsp.audio_files.file_view")
_RETRY_S = 0.002


class Interrupted(SystemExit):
    """Exits quietly, with the status that a shell gives for the signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


def exit_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _on_signal)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _on_signal)


def _on_signal(number: int, frame: FrameType | None) -> None:
    if frame is None or frame.f_globals.get("__name__") not in _CALLED_FROM_C:
        raise Interrupted(number)
    threading.Timer(_RETRY_S, os.kill, (os.getpid(), number)).start()
