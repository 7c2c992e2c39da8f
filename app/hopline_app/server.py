"""Runs the application on uvicorn."""

import ipaddress
import logging.config
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from functools import partial

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from hopline_app.app import create_app
from hopline_app.core.logs import log, logging_config
from hopline_app.core.metrics import SHARED_FOLDER_VARIABLE
from hopline_app.settings import Settings
from hopline_app.transports.short_cut import WebSocketProtocol


def serve(settings: Settings) -> None:
    """Serve until a signal comes. Raises `HoplineError` for a wrong pipeline file, `OSError` for a taken port."""
    logging.config.dictConfig(logging_config(settings.log_format))
    app = create_app(settings)  # with several workers too, so that a wrong file stops the start with one message
    with _listen(settings.host, settings.port) as listener:
        _announce(listener, settings)
        if settings.workers == 1:
            # uvicorn raises the signal again when it has finished; a clean drain should exit with 0.
            signal.signal(signal.SIGTERM, lambda number, frame: None)
            uvicorn.Server(_config(lambda: app, settings)).run([listener])
            return
        with tempfile.TemporaryDirectory(prefix="hopline-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            Multiprocess(_config(partial(create_app, settings), settings), [listener]).run()


def _listen(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    listener = socket.create_server(address, family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _announce(listener: socket.socket, settings: Settings) -> None:
    host, port = listener.getsockname()[:2]
    log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    if not settings.api_keys and not ipaddress.ip_address(host).is_loopback:
        log.warning("serving beyond loopback without an API key; set HOPLINE_API_KEYS")


def _config(make_app: Callable[[], FastAPI], settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=settings.workers,
        lifespan="on",
        ws=WebSocketProtocol,
        ws_max_size=settings.max_message_bytes,
        ws_per_message_deflate=False,  # audio barely shrinks, and it would be compressed on the event loop
        ws_ping_timeout=None,  # pongs queue behind a fast client's audio; the idle timeout finds dead peers instead
        timeout_graceful_shutdown=2,
        timeout_worker_healthcheck=30,
        log_config=logging_config(settings.log_format),
        access_log=False,
        server_header=False,
    )
