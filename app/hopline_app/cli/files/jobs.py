"""Runs a task over many files, one after another or in worker processes."""

import multiprocessing
import os
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from hopline_app.cli.files.file_task import Outcome, Paths, Task
from hopline_app.cli.signals import Interrupted, exit_on_signals
from hopline_app.cli.terminal import Bars


def run_all(task: Task, files: list[Paths], jobs: int, bars: Bars) -> Generator[Outcome, None, None]:
    if (jobs := min(jobs, len(files))) > 1:
        yield from _in_workers(task, files, jobs)
        return
    for paths in files:
        with bars.bar(paths.source.name) as report:
            outcome = task.run(paths, report, make_folders=True)
        yield outcome


def _in_workers(task: Task, files: list[Paths], jobs: int) -> Iterator[Outcome]:
    # Not forked, as this process may have threads by now.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), exit_on_signals) as pool:
        try:
            pending = {pool.submit(_work, task, paths): paths for paths in files}
            for future in as_completed(pending):
                try:
                    yield future.result()
                except BrokenProcessPool:
                    yield Outcome(False, [f"error: {pending[future].source}: a worker process was killed"])
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


def _work(task: Task, paths: Paths) -> Outcome:
    try:
        return task.run(paths, lambda done, total: None, make_folders=True)
    except Interrupted:  # Its partial output is gone by now, and the pool would hand it the next file.
        os._exit(1)
