"""Imports go one way, between the packages and inside the application."""

import ast

import pytest

from tests.support.manual import ROOT

WEB = ("fastapi", "starlette", "uvicorn", "websockets", "socket")
APP = ROOT / "app/hopline_app"
ABOVE_THE_WAYS_IN = tuple(f"hopline_app.{name}" for name in ("app", "serving", "bench", "cli"))
FORBIDDEN = {
    ROOT / "dsp/hopline_dsp": ("hopline_client", "hopline_app", "asyncio", *WEB),
    ROOT / "clients/hopline_client": ("hopline_app", "fastapi", "starlette", "uvicorn"),
    APP / "core": (*ABOVE_THE_WAYS_IN, "hopline_app.transports", "hopline_app.routes", "hopline_app.network.responses", *WEB),
    APP / "transports": (*ABOVE_THE_WAYS_IN, "hopline_app.routes", "uvicorn"),
    APP / "routes": (*ABOVE_THE_WAYS_IN, "hopline_app.transports", "uvicorn"),
    APP / "app.py": (*ABOVE_THE_WAYS_IN, "uvicorn"),
    APP / "serving": ("hopline_app.cli",),
    APP / "bench": ("hopline_app.cli",),
} | {APP / f"core/{pure}.py": ("asyncio", "time", "threading") for pure in ("call", "batches", "policy", "strain")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("place", FORBIDDEN, ids=lambda place: place.name)
def test_nothing_imports_what_lies_above_it(place):
    paths = [place] if place.is_file() else list(place.rglob("*.py"))
    forbidden = tuple(f"{name}." for name in FORBIDDEN[place])
    assert paths
    assert not [(path.name, name) for path in paths for name in imports(path) if f"{name}.".startswith(forbidden)]
