"""Runs the application on uvicorn."""

import ipaddress
import logging.config
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from hopline_app.app import create_app
from hopline_app.core.logs import log, logging_config
from hopline_app.core.metrics import SHARED_FOLDER_VARIABLE
from hopline_app.serving.http import HttpProtocol
from hopline_app.serving.websocket import WebSocketProtocol
from hopline_app.serving.workers import supervise
from hopline_app.settings import Settings
from hopline_dsp import kernels


def serve(settings: Settings) -> None:
    """Serve until a signal comes. Raises `HoplineError` for a wrong file or folder, `OSError` for a taken port."""
    logging.config.dictConfig(logging_config(settings.log_format))
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until a worker listens for it, to reload its relays
    app = create_app(settings)  # with several workers too, so that a wrong file stops the start with one message
    kernel_path = kernels.describe_path()
    with _listen(settings) as listener:
        _announce(listener, settings)
        log.log(
            logging.WARNING if kernels.current_path() == kernels.NUMPY else logging.INFO, "kernels: %s", kernel_path
        )
        if settings.workers == 1:
            _run(app, settings, listener)
            return
        with tempfile.TemporaryDirectory(prefix="hopline-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            supervise(partial(_work, settings, listener, Path(folder, "relays.toml")), settings.workers)


def _work(settings: Settings, listener: socket.socket, last_good: Path, on_ready: Callable[[], None]) -> None:
    logging.config.dictConfig(logging_config(settings.log_format))
    _run(create_app(settings, last_good_relays=last_good), settings, listener, on_ready)


def _run(
    app: FastAPI, settings: Settings, listener: socket.socket, on_ready: Callable[[], None] = lambda: None
) -> None:
    class Server(uvicorn.Server):
        async def startup(self, *args: Any, **kwargs: Any) -> None:
            await super().startup(*args, **kwargs)
            if self.started:
                on_ready()

    config = uvicorn.Config(
        app,
        lifespan="on",
        http=partial(HttpProtocol, settings.request_timeout_s),  # type: ignore[arg-type]
        ws=WebSocketProtocol,
        ws_max_size=settings.max_message_bytes,
        ws_per_message_deflate=False,  # audio barely shrinks, and it would be compressed on the event loop
        ws_ping_timeout=None,  # pongs queue behind a fast client's audio; the idle timeout finds dead peers instead
        timeout_graceful_shutdown=2,
        log_config=None,
        access_log=False,
        server_header=False,
    )
    # uvicorn raises the signal again when it has finished; a clean drain should exit with 0.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    Server(config).run([listener])


def _listen(settings: Settings) -> socket.socket:
    """Connections inherit the options that are set here."""
    family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # The last resort against a client that never reads, on any route and after any close.
        patience_ms = min(int((2 * settings.idle_timeout_s + settings.request_timeout_s) * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience_ms)
    return listener


def _announce(listener: socket.socket, settings: Settings) -> None:
    host, port = listener.getsockname()[:2]
    log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    if not settings.api_keys and not ipaddress.ip_address(host).is_loopback:
        log.warning("serving beyond loopback without an API key; set HOPLINE_API_KEYS")
