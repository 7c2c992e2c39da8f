"""`POST /v1/process`: a file through the same scheduler as the streams, behind them."""

from collections.abc import Callable, Iterator
from typing import Any

from fastapi import APIRouter, Response

from hopline_app.core.blocking import BlockingStream
from hopline_app.core.queries import UploadQuery
from hopline_app.routes.transfers import AdmittedTransfer
from hopline_client.messages import Problem
from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import OUTPUT_FORMATS, create_audio, open_audio, output_format
from hopline_dsp.errors import ParameterError

router = APIRouter()

_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BINARY}, "required": ["file"]}


def describe_upload(query: type[Any], media_types: list[str]) -> dict[str, Any]:
    """The OpenAPI side of a route that reads its own query and body, so as to check limits before storing anything."""
    fields = query.model_json_schema()["properties"]
    parameters = [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    own = {"name": "params", "in": "query", "style": "form", "explode": True, "schema": {"type": "object"}}
    parameters.append(own | {"description": "The pipeline's parameters, as /v1/pipelines lists them"})
    content = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _BINARY}}
    return {
        "response_class": Response,
        "openapi_extra": {"parameters": parameters, "requestBody": {"required": True, "content": content}},
        "responses": {
            200: {"content": {media_type: {"schema": _BINARY} for media_type in media_types}},
            "4XX": {"model": Problem, "description": "The request or its file is refused"},
            "5XX": {"model": Problem, "description": "The server is full, or failed"},
        },
    }


@router.post("/v1/process", **describe_upload(UploadQuery, list(OUTPUT_FORMATS.values())))
async def process(transfer: AdmittedTransfer) -> Response:
    """Process an audio file. The result keeps its rate, channels and, for PCM or float input, sample format."""
    service = transfer.service
    query = UploadQuery.parse(transfer.request.query_params)
    pipeline, params = query.choose(service.pipelines)
    result_format = output_format("", query.format)
    source, result = await transfer.receive(), transfer.temporary_file()

    def work() -> None:
        with open_audio(source, max_seconds=service.settings.max_upload_seconds) as reader:
            stream = transfer.stream(pipeline, params, reader.sample_rate, reader.channels, query.output_sample_rate)
            if stream.plan.carries_codes:
                raise ParameterError("this route turns audio into audio; for codes use /v1/compress or /v1/stream")
            with create_audio(
                result,
                sample_rate=stream.plan.output_sample_rate,
                channels=reader.channels,
                format=result_format,
                sample_format=reader.sample_format,
            ) as writer:
                run_blocks(stream, reader.blocks(), writer.write)

    await transfer.in_thread(work)
    return transfer.respond(result, OUTPUT_FORMATS[result_format])


def run_blocks(stream: BlockingStream, blocks: Iterator[Floats], write: Callable[[Floats], None]) -> None:
    for block in blocks:
        write(stream.push(block))
    write(stream.end())
