"""What can go wrong between a client and a server.

HoplineError
    ConnectionFailedError
    ServerError
        AccessError
        BusyError
    ParameterError, DamagedFileError and the rest of `hopline_dsp.errors`, just as the same work raises in process
"""

from contextlib import suppress

from pydantic import ValidationError

from hopline_client.messages import Problem
from hopline_dsp import HoplineError, errors


class ConnectionFailedError(HoplineError, ConnectionError):
    """The server cannot be reached, or was lost and did not come back in time."""

    code = "connection_failed"


class ServerError(HoplineError):
    """The server refused or failed, for the reason in `code`."""

    def __init__(self, message: str, code: str = "error") -> None:
        super().__init__(message)
        self.code = code


class AccessError(ServerError):
    """The API key is missing or wrong."""


class BusyError(ServerError):
    """The server is full or shutting down. `retry_after_s` is how long it asks to be left alone."""

    retry_after_s: float = 0


_BY_CODE: dict[str, type[HoplineError]] = {
    kind.code: kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, HoplineError)
}


def from_problem(problem: Problem) -> HoplineError:
    kind = _BY_CODE.get(problem.code)
    return kind(problem.message) if kind else ServerError(problem.message, problem.code)


def from_response(status: int, body: bytes | bytearray, retry_after: str | None) -> HoplineError:
    """The error that an HTTP response stands for, whether Hopline or a proxy in front of it wrote it."""
    problem = Problem(code=f"http_{status}", message=f"the server answered HTTP {status}")
    with suppress(ValidationError):
        problem = Problem.model_validate_json(body)
    if status in (401, 403):
        return AccessError(problem.message, problem.code)
    if status in (429, 503):
        busy = BusyError(problem.message, problem.code)
        if retry_after and retry_after.isdecimal():
            busy.retry_after_s = float(retry_after)
        return busy
    if status in (502, 504):
        return ConnectionFailedError(f"the proxy cannot reach the server (HTTP {status})")
    if status == 404 and problem.code not in _BY_CODE:
        return ServerError("nothing answers at this path (HTTP 404); give the server's own address", problem.code)
    return from_problem(problem)


def is_curable(error: HoplineError) -> bool:
    """Whether the same request may succeed later, or on another replica."""
    return isinstance(error, ConnectionFailedError | BusyError) or error.code in ("internal_error", "idle_timeout")
