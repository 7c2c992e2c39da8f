"""`hopline serve`."""

from pathlib import Path
from typing import Annotated

import typer

from hopline_app.cli.options import PipelineFolder, read_settings


def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(help="Port to listen on; 0 picks a free one.", show_default="8000")
    ] = None,
    pipelines: PipelineFolder = None,
    relays: Annotated[Path | None, typer.Option(metavar="FILE", help="TOML file of relays to serve.")] = None,
    calls: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep each relayed call's record in this folder.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes to run; one a core.", show_default="1")] = None,
) -> None:
    """Run the server. Every setting also comes from a HOPLINE_* variable."""
    import errno
    import socket

    settings = read_settings(host=host, port=port, pipelines=pipelines, relays=relays, calls=calls, workers=workers)

    from hopline_app.serving import server

    try:
        server.serve(settings)
    except OSError as error:
        if error.filename is not None:
            raise
        reason = "the port is taken; choose another with --port" if error.errno == errno.EADDRINUSE else error.strerror
        if isinstance(error, socket.gaierror):
            reason = "the host is unknown"
        raise OSError(f"cannot listen on {settings.host}:{settings.port}: {reason}") from None
