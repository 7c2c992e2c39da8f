"""The FastAPI application."""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from types import FrameType
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from threadpoolctl import threadpool_limits

from hopline_app.core.errors import internal_error
from hopline_app.core.service import Service
from hopline_app.responses import error_response
from hopline_app.routes import codec, info, page, upload
from hopline_app.routes.access import AccessControl
from hopline_app.settings import Settings
from hopline_app.transports import native
from hopline_dsp import HoplineError, load_all


def create_app(settings: Settings | None = None) -> FastAPI:
    """Build the application, by default from the HOPLINE_* variables. Raises if a pipeline file is wrong."""
    chosen = settings or Settings()
    pipelines = load_all(chosen.pipelines)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        service = Service(chosen, pipelines)
        _tune_process()
        _drain_on_sigterm(service)
        schedulers = [asyncio.create_task(scheduler.run()) for scheduler in service.schedulers.values()]
        yield {"service": service}
        for task in schedulers:
            task.cancel()

    app = FastAPI(
        title="Hopline",
        version=version("hopline"),
        summary="Real-time audio processing. Live audio goes over the WebSocket at /v1/stream.",
        lifespan=lifespan,
        redoc_url=None,
    )
    for module in (native, upload, codec, info, page):
        app.include_router(module.router)
    for error_type in (HoplineError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(error_type, _as_response)
    app.add_middleware(AccessControl, settings=chosen)
    if chosen.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=chosen.allowed_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Content-Type"],
            expose_headers=["Retry-After"],
        )
    return app


async def _as_response(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)  # nobody is left to read it
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).name.lower()
        return JSONResponse({"code": code, "message": error.detail}, error.status_code, error.headers)
    return error_response(error if isinstance(error, HoplineError) else internal_error())


def _tune_process() -> None:
    threadpool_limits(1)  # more cores are used by more workers
    # A background thread must hand the interpreter back well within a live message's deadline.
    sys.setswitchinterval(0.0005)
    # Collections then skip everything that start-up made, and would otherwise pause every call for tens of ms.
    gc.collect()
    gc.freeze()


def _drain_on_sigterm(service: Service) -> None:
    """uvicorn closes every WebSocket the moment that it sees the signal, so it must see it only after the drain."""
    if threading.current_thread() is not threading.main_thread():
        return
    loop, shut_down = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)

    async def drain() -> None:
        if not service.draining:
            await service.drain()
            signal.signal(signal.SIGTERM, shut_down)
            signal.raise_signal(signal.SIGTERM)

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        asyncio.run_coroutine_threadsafe(drain(), loop)

    signal.signal(signal.SIGTERM, on_sigterm)
