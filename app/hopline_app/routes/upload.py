"""`POST /v1/process`: a file through the same scheduler as the streams, behind them."""

from collections.abc import Callable, Iterator
from typing import Any

from fastapi import APIRouter, Response

from hopline_app.core.queries import UploadQuery
from hopline_app.core.scheduler import Scheduler
from hopline_app.core.wire import WireFormat
from hopline_app.routes.transfers import AdmittedTransfer, Transfer
from hopline_client.messages import Problem
from hopline_dsp import Params
from hopline_dsp.arrays import Floats
from hopline_dsp.audio_files import OUTPUT_FORMATS, create_audio, open_audio, output_format
from hopline_dsp.errors import ParameterError
from hopline_dsp.pcm import Encoding
from hopline_dsp.plan import Plan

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

    opening = open_audio(source, max_seconds=service.settings.max_upload_seconds)
    async with transfer.entered_in_thread(opening) as reader:
        rate, channels = reader.sample_rate, reader.channels
        plan = await service.plan(transfer.session, pipeline, params, rate, channels, query.output_sample_rate)
        if plan.design.takes_codes or plan.design.gives_codes:
            raise ParameterError("this route turns audio into audio; for codes use /v1/compress or /v1/stream")
        creating = create_audio(
            result,
            sample_rate=plan.output_sample_rate,
            channels=channels,
            format=result_format,
            sample_format=reader.sample_format,
        )
        async with transfer.entered_in_thread(creating) as writer:
            await run_blocks(transfer, service.schedulers[pipeline.name], plan, params, reader.blocks(), writer.write)
    return transfer.respond(result, OUTPUT_FORMATS[result_format])


async def run_blocks(
    transfer: Transfer,
    scheduler: Scheduler,
    plan: Plan,
    params: Params,
    blocks: Iterator[Floats],
    write: Callable[[Floats], None],
) -> None:
    """Run `blocks` [channels, n] as one stream. They are read, and the output written, off the event loop."""
    source, target = WireFormat(Encoding.f32le, plan.input_channels), WireFormat(Encoding.f32le, plan.output_channels)

    def read_next() -> bytes | None:
        return None if (block := next(blocks, None)) is None else source.encode(block[None])[0]

    async def write_output() -> None:
        if pieces := [job.collect() for _ in range(len(job.outbox))]:
            await transfer.in_thread(lambda: write(target.decode(b"".join(pieces))[0]))  # type: ignore[arg-type]

    with scheduler.open(plan, params, source, target) as job:
        while (data := await transfer.in_thread(read_next)) is not None and not job.error:
            job.feed(data)
            while job.busy:
                await job.settled()
                await write_output()
                await transfer.check_client()
        await scheduler.finish(job)
        await write_output()
        transfer.session.audio_seconds = job.cursor.samples_in / plan.input_rate
