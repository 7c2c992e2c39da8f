"""What the command shows on standard error: single lines, and progress bars if it is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.progress import Progress

Report = Callable[[float, float | None], None]
"""Takes the work done and, if it is known, the total."""


def printable(text: object) -> str:
    """`text` on one line, with escapes for whatever a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def warn_of_folder(error: OSError) -> None:
    say(f"warning: {explain(error)}; it is left out")


def explain(error: Exception) -> str:
    """The message of an error that a user can cause. Any other is a bug, and is raised again."""
    if isinstance(error, typer.TyperException):
        return getattr(error, "format_message", error.__str__)()
    if isinstance(error, OSError):
        reason = error.strerror or str(error)
        return reason if error.filename is None else f"{error.filename}: {reason}"

    from hopline_dsp import HoplineError

    if isinstance(error, HoplineError):
        return str(error)
    raise error


class Bars:
    """A stack of progress bars, which is there only while one of them is."""

    def __init__(self) -> None:
        self._progress = _rich_progress() if sys.stderr.isatty() else None

    @contextmanager
    def bar(self, label: object) -> Iterator[Report]:
        if (progress := self._progress) is None:
            yield lambda done, total: None
            return
        task = progress.add_task(printable(label), total=None)
        progress.start()
        try:
            yield lambda done, total: progress.update(task, completed=done, total=total)
        finally:
            if len(progress.tasks) == 1:
                progress.stop()
            progress.remove_task(task)


def _rich_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
    from rich.table import Column

    label = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=40))
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False)
