"""`hopline serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hopline_app.cli.options import PipelineFolder


def serve(
    host: Annotated[str | None, typer.Option(help="Address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(help="Port to listen on; 0 picks a free one.", show_default="8000")
    ] = None,
    pipelines: PipelineFolder = None,
    relays: Annotated[Path | None, typer.Option(metavar="FILE", help="TOML file of relays to serve.")] = None,
    workers: Annotated[int | None, typer.Option(help="Processes to run; one a core.", show_default="1")] = None,
) -> None:
    """Run the server. Every setting also comes from a HOPLINE_* variable."""
    import errno
    import socket

    from pydantic import ValidationError

    from hopline_app.settings import Settings
    from hopline_dsp.errors import ParameterError
    from hopline_dsp.tables import explain

    flags: dict[str, Any] = {"host": host, "port": port, "pipelines": pipelines, "relays": relays, "workers": workers}
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise ParameterError(f"wrong setting (a flag or a HOPLINE_* variable): {explain(error)}") from None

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
