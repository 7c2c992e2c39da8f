"""`hopline serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(help="Port to listen on; 0 picks a free one.", show_default="8000")
    ] = None,
    pipelines: Annotated[Path | None, typer.Option(metavar="DIR", help="Folder of NAME.toml pipeline files.")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes to run; one a core.", show_default="1")] = None,
) -> None:
    """Run the server. Every setting also comes from a HOPLINE_* variable."""
    from hopline_app import server
    from hopline_app.settings import Settings

    flags: dict[str, Any] = {"host": host, "port": port, "pipelines": pipelines, "workers": workers}
    server.serve(Settings(**{name: value for name, value in flags.items() if value is not None}))
