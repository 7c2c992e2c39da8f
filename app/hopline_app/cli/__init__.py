"""The `hopline` command."""

import typer

from hopline_app.cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command()(serve)


@app.callback()
def _root() -> None:
    """A self-hosted real-time audio server."""


def main() -> None:
    app()
