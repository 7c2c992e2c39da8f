"""`hopline pull`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hopline_app.cli.terminal import Bars, say


def pull(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Without it, list the models.")] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--pipelines",
            metavar="DIR",
            envvar="HOPLINE_PIPELINES",
            help="Where to put the model and NAME.toml.",
            show_default="$HOPLINE_HOME/pipelines, or ~/.hopline/pipelines",
        ),
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Fetch from a served copy of such a folder.")
    ] = None,
) -> None:
    """Fetch a published model, which `serve` and `process` then find by name."""
    from hopline_dsp.models.home import pulled_folder

    folder = folder or pulled_folder()
    if name is None:
        _list(folder)
        return

    from hopline_dsp.models.published import PUBLISHED, pull

    name = name.lower()
    with Bars().bar(name) as report:
        as_published = pull.pull(name, folder, mirror, report)
    path = folder / f"{name}.toml"
    say(f"{name} is in {path}" if as_published else f"fetched {name}, and kept your own {path}")
    say(f"licence of the weights: {PUBLISHED[name].licence}")


def _list(folder: Path) -> None:
    from rich.console import Console
    from rich.table import Table

    from hopline_dsp.models.published import PUBLISHED

    table = Table("name", "job", "size", "licence", "latency", "PESQ / STOI", box=None, pad_edge=False)
    for name, model in PUBLISHED.items():
        scores = "\n".join(f"{pesq:.2f} / {stoi:.2f} {test}" for test, (pesq, stoi) in model.scores.items())
        title = f"{name}\n  (pulled)" if (folder / f"{name}.toml").exists() else name
        size, latency = f"{model.megabytes:g} MB", f"{model.latency_ms:g} ms"
        table.add_row(title, model.job, size, model.licence, latency, scores or "weights untried")
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
