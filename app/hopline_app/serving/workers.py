"""Keeps several worker processes running, and makes sure that none outlives this one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from hopline_app.core.errors import ServiceError
from hopline_app.core.logs import log
from hopline_dsp import HoplineError

Work = Callable[[Callable[[], None]], None]
"""Serves until a signal comes, and calls its argument once it is ready to. It must be picklable."""

_SPAWN = multiprocessing.get_context("spawn")
_READY = ""


class _Worker:
    def __init__(self, work: Work) -> None:
        self._reports, own_end = _SPAWN.Pipe(duplex=False)
        self.process: BaseProcess = _SPAWN.Process(target=_work, args=(work, own_end), name="hopline-worker")
        self.process.start()
        own_end.close()

    def is_ready(self) -> bool:
        return self._reports.poll()

    def post_mortem(self) -> tuple[str, bool]:
        """Why it ended, and whether a successor would only end in the same way."""
        self.process.join()
        code = self.process.exitcode or 0
        cause = f"exit status {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"
        with self._reports:
            try:
                report = self._reports.recv()
            except EOFError:
                return cause, code not in (-signal.SIGTERM, -getattr(signal, "SIGKILL", signal.SIGTERM))
        return report or cause, report != _READY


def supervise(work: Work, count: int) -> None:
    """Run until SIGTERM or Ctrl-C, and pass those and SIGHUP on. Raises `ServiceError` if a worker cannot start."""
    stopping: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: stopping.append(number))
    workers: list[_Worker] = []
    hang_ups: list[int] = []
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, frame: hang_ups.append(number))
    try:
        while not stopping:
            workers += [_Worker(work) for _ in range(count - len(workers))]
            if hang_ups:
                hang_ups.clear()
                for worker in filter(_Worker.is_ready, workers):  # one that is starting reads the file anyway
                    os.kill(worker.process.pid or 0, signal.SIGHUP)
            for worker in _ended(workers):
                cause, is_hopeless = worker.post_mortem()
                if stopping:
                    break
                if is_hopeless:
                    raise ServiceError("worker_failed", f"a worker could not start: {cause}")
                log.warning(
                    "worker died; starting another", extra={"fields": {"pid": worker.process.pid, "cause": cause}}
                )
    finally:
        stopping.append(signal.SIGTERM)
        passed_on: int | None = None
        while workers:
            if (number := signal.SIGINT if signal.SIGINT in stopping else signal.SIGTERM) != passed_on:
                for worker in workers:
                    os.kill(worker.process.pid or 0, passed_on := number)
            _ended(workers)


def _ended(workers: list[_Worker]) -> list[_Worker]:
    """Wait a moment, and take those that have ended off the list."""
    wait([worker.process.sentinel for worker in workers], timeout=0.1)
    ended = [worker for worker in workers if not worker.process.is_alive()]
    for worker in ended:
        workers.remove(worker)
    return ended


def _work(work: Work, reports: "Connection[Any, Any]") -> None:
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until there are relays to reload
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        work(lambda: reports.send(_READY))
    except (HoplineError, OSError) as error:
        reports.send(str(error))
    except KeyboardInterrupt:
        pass


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    log.warning("the parent process has gone")
    os.kill(os.getpid(), signal.SIGTERM)
