"""`POST /v1/process` and `/v1/segments`: a file through the same scheduler as the streams, behind them."""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from hopline_app.core.queries import PipelineQuery
from hopline_app.routes.transfers import AdmittedTransfer, Transfer
from hopline_client.messages import Problem
from hopline_client.uploads import FORMAT_HEADER, UploadLimits, warning_headers
from hopline_dsp import Pipeline
from hopline_dsp.audio_files import (
    RESULT_FORMATS,
    FileOptions,
    FileResult,
    Limits,
    open_audio,
    process_file,
    result_format,
)
from hopline_dsp.audio_files.blocks import BlockStream, run_blocks
from hopline_dsp.audio_files.formats import FORMATS
from hopline_dsp.audio_files.reference import with_reference
from hopline_dsp.audio_files.segments import Segment, pair_events
from hopline_dsp.catalogue import find
from hopline_dsp.engine.events import SpeechOptions
from hopline_dsp.engine.pipeline import split_speech_options

router = APIRouter()

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY, "reference": _BINARY}, "required": ["file"]}
_VIDEO_TYPES = [spec.video_type for spec in FORMATS.values() if spec.holds_video]


class UploadQuery(PipelineQuery):
    format: str | None = Field(None, description="Such as flac or mp4, or same for the input's; by default PCM in WAV")


class SegmentsQuery(PipelineQuery):
    track: int | None = Field(None, ge=1, description="The audio track, counted from 1")


def describe_upload(queries: Iterable[type[BaseModel]], media_types: Iterable[str], *, params: bool) -> dict[str, Any]:
    """The OpenAPI side of a route that reads its own query and body, so as to check limits before storing anything."""
    fields = {name: schema for query in queries for name, schema in query.model_json_schema()["properties"].items()}
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    if params:
        own = {"name": "params", "in": "query", "style": "form", "explode": True, "schema": {"type": "object"}}
        parameters.append(own | {"description": "The pipeline's parameters, as /v1/pipelines lists them"})
    content = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _BINARY}}
    binary = {200: {"content": {media_type: {"schema": _BINARY} for media_type in media_types}}}
    return ({"response_class": Response} if media_types else {}) | {
        "openapi_extra": {"parameters": parameters, "requestBody": {"required": True, "content": content}},
        "responses": binary
        | {
            "4XX": {"model": Problem, "description": "The request or its file is refused"},
            "5XX": {"model": Problem, "description": "The server is full, or failed"},
        },
    }


def limits_of(transfer: Transfer) -> Limits:
    return Limits(transfer.service.settings.max_upload_seconds, transfer.service.settings.max_result_bytes)


@router.get("/v1/limits")
async def limits(request: Request) -> UploadLimits:
    """The limits on uploads, so that a client can check a file, and its key, before it sends anything."""
    return UploadLimits.model_validate(request.state.service.settings, from_attributes=True)


@router.post(
    "/v1/process", **describe_upload([UploadQuery, FileOptions], [*RESULT_FORMATS.values(), *_VIDEO_TYPES], params=True)
)
async def process(transfer: AdmittedTransfer) -> Response:
    """Process a recording. What is left out or repaired is listed, as JSON, in the header `Hopline-Warnings`."""
    query = UploadQuery.parse(transfer.request.query_params)
    pipeline = find(transfer.service.pipelines, query.pipeline)
    options, rest = _split_file_options(pipeline, query.model_extra or {})
    params = pipeline.parse_params(rest)
    format = None if query.format is None else result_format("", query.format)
    source, target = await transfer.receive(), transfer.temporary_file()

    def work() -> FileResult:
        return process_file(
            source,
            target,
            lambda rate, channels: transfer.stream(pipeline, params, rate, channels, query.output_sample_rate),
            format=format,
            options=options,
            limits=limits_of(transfer),
            reference=transfer.reference,
            on_progress=lambda done, total: transfer.check(),
        )

    result = await transfer.in_thread(work)
    return transfer.respond(
        target, result.media_type, {FORMAT_HEADER: result.format} | warning_headers(result.warnings)
    )


@router.post("/v1/segments", **describe_upload([SegmentsQuery, SpeechOptions], [], params=True))
async def segments(transfer: AdmittedTransfer, response: Response) -> list[Segment]:
    """Find where a recording has speech, with a pipeline that estimates it."""
    query, pipelines = SegmentsQuery.parse(transfer.request.query_params), transfer.service.pipelines
    pipeline = find(pipelines, query.pipeline)
    speech, rest = split_speech_options(pipeline, {"events": "speech"} | (query.model_extra or {}), pipelines)
    options, rest = _split_file_options(pipeline, rest, {"reference_channel"})
    params = pipeline.parse_params(rest)
    source = await transfer.receive()

    def open_stream(rate: int, channels: int) -> BlockStream:
        return transfer.stream(pipeline, params, rate, channels, query.output_sample_rate, speech)

    def work() -> list[Segment]:
        with ExitStack() as files:
            reader = files.enter_context(
                open_audio(source, max_seconds=limits_of(transfer).max_seconds, track=query.track)
            )
            rate = reader.sample_rate
            stream = with_reference(open_stream, options.reference_channel, transfer.reference, files)(
                rate, reader.channels
            )
            deque(run_blocks(stream, reader.blocks()), maxlen=0)
        response.headers.update(warning_headers(reader.warnings))
        return pair_events(stream.take_events(), rate)

    found = await transfer.in_thread(work)
    transfer.session.outcome = "done"
    return found


def _split_file_options(
    pipeline: Pipeline, values: Mapping[str, Any], known: Iterable[str] = FileOptions.model_fields
) -> tuple[FileOptions, dict[str, Any]]:
    keys = {name for name in known if not pipeline.has_parameter(name)}
    options = FileOptions.parse({key: value for key, value in values.items() if key in keys})
    return options, {key: value for key, value in values.items() if key not in keys}
