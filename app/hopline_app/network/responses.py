"""Errors as HTTP responses, for the routes and for a transport that refuses a handshake."""

from starlette.responses import JSONResponse, Response

from hopline_app.core import metrics
from hopline_app.core.errors import ServiceError, status_of
from hopline_client.messages import Problem
from hopline_dsp import HoplineError

_RETRY_AFTER_S = 2


def error_response(error: HoplineError) -> JSONResponse:
    status = status_of(error)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(_RETRY_AFTER_S)}}.get(status)
    return JSONResponse(Problem(code=error.code, message=str(error)).model_dump(), status, headers)


def refuse(error: ServiceError) -> Response:
    metrics.REFUSALS.labels(error.code).inc()
    return error_response(error)
