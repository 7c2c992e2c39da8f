"""What the server says about itself: its pipelines, its health and its metrics."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel

from hopline_app.core import metrics
from hopline_app.core.errors import ServiceError
from hopline_app.routes.access import BEARER_KEY
from hopline_client.messages import Problem
from hopline_dsp.catalogue import describe

router = APIRouter()


class PipelineInfo(BaseModel):
    name: str
    description: str
    params: dict[str, Any]
    """A JSON schema. `live` marks the parameters that may change in mid-stream."""
    events: list[str]
    """What a stream of it, or of a chain with it, may ask for with the key `events`."""


class Status(BaseModel):
    status: str = "ok"


@router.get(
    "/v1/pipelines", dependencies=[BEARER_KEY], responses={"4XX": {"model": Problem, "description": "A key is needed"}}
)
async def pipelines(request: Request) -> list[PipelineInfo]:
    """List each pipeline with the JSON schema of its parameters."""
    return [PipelineInfo(**each) for each in describe(request.state.service.pipelines)]


@router.get("/healthz", responses={503: {"model": Problem, "description": "It must be restarted"}})
async def health(request: Request) -> Status:
    """Fails if a task that calls depend on has stopped."""
    if fault := request.state.service.fault:
        raise ServiceError(fault.code, str(fault))
    return Status()


@router.get("/readyz", responses={503: {"model": Problem, "description": "Shutting down, or broken"}})
async def readiness(request: Request) -> Status:
    """Fails once the server has begun to shut down, and whenever /healthz does."""
    if request.state.service.draining:
        raise ServiceError("draining", "this server is shutting down")
    return await health(request)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def prometheus_metrics() -> Response:
    """Prometheus metrics, summed over all workers."""
    return Response(metrics.report(), media_type=CONTENT_TYPE_LATEST)
