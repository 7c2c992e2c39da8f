"""`POST /v1/compress` and `/v1/decompress`: EnCodec's `.ecdc` files, through the same scheduler as any upload."""

from contextlib import AbstractContextManager
from typing import IO

from fastapi import APIRouter, Response
from pydantic import Field

from hopline_app.core.queries import Query
from hopline_app.routes.conversion import Conversion, choose_codec, compressing, decompressing
from hopline_app.routes.transfers import AdmittedTransfer, Transfer
from hopline_app.routes.upload import describe_upload, limits_of
from hopline_client.uploads import warning_headers
from hopline_dsp.audio_files import OUTPUT_FORMATS, FileWarning, SampleFormat, open_audio, output_format
from hopline_dsp.audio_files.blocks import run_blocks
from hopline_dsp.audio_files.formats import FORMATS, pcm_bytes
from hopline_dsp.models.codecs.encodec.ecdc import MEDIA_TYPE, Header

router = APIRouter()


class CodecQuery(Query):
    pipeline: str | None = Field(None, description="Needed only if more than one EnCodec pipeline fits")


class CompressQuery(CodecQuery):
    bandwidth: float | None = Field(None, description="In kbps; by default the pipeline's")


class DecompressQuery(CodecQuery):
    format: str = "wav"
    sample_format: SampleFormat | None = None
    output_sample_rate: int | None = None


@router.post("/v1/compress", **describe_upload([CompressQuery], [MEDIA_TYPE], params=False))
async def compress(transfer: AdmittedTransfer) -> Response:
    """Compress an audio file to `.ecdc`, at the model's rate and channels."""
    query = CompressQuery.parse(transfer.request.query_params)
    pipeline = choose_codec(transfer.service.pipelines, query.pipeline)
    params = pipeline.parameters("encode", query.bandwidth)
    source, result = await transfer.receive(), transfer.temporary_file()

    def work() -> list[FileWarning]:
        with open_audio(source, max_seconds=transfer.service.settings.max_upload_seconds) as reader:
            _convert(transfer, compressing(pipeline, params, reader, result), result)
        return reader.warnings

    warnings = await transfer.in_thread(work)
    return transfer.respond(result, MEDIA_TYPE, warning_headers(warnings))


@router.post("/v1/decompress", **describe_upload([DecompressQuery], OUTPUT_FORMATS.values(), params=False))
async def decompress(transfer: AdmittedTransfer) -> Response:
    """Decompress an `.ecdc` file. The result has the model's rate and channels, in 16 bits by default."""
    service = transfer.service
    query = DecompressQuery.parse(transfer.request.query_params)
    result_format = output_format("", query.format)
    source, result = await transfer.receive(), transfer.temporary_file()
    header = await transfer.in_thread(Header.read, source, service.settings.max_upload_seconds)
    pipeline = choose_codec(service.pipelines, query.pipeline, header.model)
    if FORMATS[result_format].is_pcm:
        geometry = header.geometry
        frames = header.samples * (query.output_sample_rate or geometry.sample_rate) // geometry.sample_rate
        limits_of(transfer).check_result(frames * geometry.channels * pcm_bytes(query.sample_format or "s16"))
    conversion = decompressing(pipeline, header, source, result, **query.model_dump(exclude={"pipeline"}))
    await transfer.in_thread(_convert, transfer, conversion, result)
    return transfer.respond(result, OUTPUT_FORMATS[result_format])


def _convert(transfer: Transfer, manager: AbstractContextManager[Conversion], result: IO[bytes]) -> None:
    with manager as job:
        stream = transfer.stream(job.pipeline, job.params, job.sample_rate, job.channels, job.output_sample_rate)
        for block in run_blocks(stream, job.blocks):
            job.write(block)
            limits_of(transfer).check_result(result.tell())
