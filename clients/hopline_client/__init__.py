"""The Python client of a Hopline server. docs/client.md describes it."""

from hopline_client.client import AsyncClient
from hopline_client.errors import AccessError, BusyError, ConnectionFailedError, ServerError
from hopline_client.stream import AsyncStream
from hopline_client.sync import Client, Stream
from hopline_dsp import HoplineError

__all__ = [
    "AccessError",
    "AsyncClient",
    "AsyncStream",
    "BusyError",
    "Client",
    "ConnectionFailedError",
    "HoplineError",
    "ServerError",
    "Stream",
]
