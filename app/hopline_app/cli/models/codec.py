"""`hopline compress` and `hopline decompress`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hopline_app.cli import options
from hopline_app.cli.terminal import Bars, say

if TYPE_CHECKING:
    from hopline_dsp.models.codecs.encodec.pipeline import Encodec

_DEFAULT_MODEL = "encodec_24khz"
_TIMEOUT_S = 10

Model = Annotated[
    str | None,
    typer.Option(
        metavar="DIR|NAME",
        help="A model's folder or Hugging Face name, in place of a pipeline.",
        show_default=f"facebook/{_DEFAULT_MODEL}, or the one that the file names",
    ),
]
Codec = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Without --server, also a .toml file.", show_default="the only one that fits"),
]


def compress(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An audio file.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The .ecdc file to write.")],
    bandwidth: Annotated[
        float | None, typer.Option(metavar="KBPS", help="1.5, 3, 6, 12 or 24.", show_default="the pipeline's, or 6")
    ] = None,
    model: Model = None,
    pipeline: Codec = None,
    folder: options.PipelineFolder = None,
    server: options.Server = None,
    api_key: options.ApiKey = None,
    retry: options.Retry = 30,
) -> None:
    """Compress audio to an .ecdc file with EnCodec, in this process or on a server."""
    from hopline_app.routes.conversion import compressing
    from hopline_dsp.atomic import replacing
    from hopline_dsp.audio_files import open_audio
    from hopline_dsp.models.codecs.encodec.ecdc import MEDIA_TYPE

    _check_choice(model, pipeline, server)
    if target.suffix.lower() != ".ecdc":  # or a slip would replace audio with codes
        raise typer.BadParameter(f"must end in .ecdc, got {target}", param_hint="OUT")
    if server is not None:
        query = {"pipeline": pipeline, "bandwidth": bandwidth}
        _upload(server, api_key, "/v1/compress", query, source, target, retry_s=retry, expect=MEDIA_TYPE)
        return
    with open_audio(source) as reader, replacing(target) as file:
        codec = _load(model, pipeline, folder, None)
        seconds = reader.frames and reader.frames / reader.sample_rate
        with (
            compressing(codec, codec.parameters("encode", bandwidth), reader, file) as job,
            Bars().bar(source.name) as report,
        ):
            job.run(lambda done: report(done, seconds))
    _say_warnings(source, reader.warnings)


def decompress(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An .ecdc file.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="An audio file, whose suffix picks the format.")],
    output_sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Resample.", show_default="the model's")
    ] = None,
    model: Model = None,
    pipeline: Codec = None,
    folder: options.PipelineFolder = None,
    server: options.Server = None,
    api_key: options.ApiKey = None,
    retry: options.Retry = 30,
) -> None:
    """Decompress an .ecdc file with EnCodec, in this process or on a server."""
    from hopline_app.routes.conversion import decompressing
    from hopline_dsp.audio_files import output_format
    from hopline_dsp.models.codecs.encodec.ecdc import Header

    _check_choice(model, pipeline, server)
    result: dict[str, Any] = {"format": output_format(target, None), "output_sample_rate": output_sample_rate}
    if server is not None:
        _upload(server, api_key, "/v1/decompress", result | {"pipeline": pipeline}, source, target, retry_s=retry)
        return
    with source.open("rb") as file:
        header = Header.read(file)
        codec, seconds = _load(model, pipeline, folder, header.model), header.samples / header.geometry.sample_rate
        with decompressing(codec, header, file, target, **result) as job, Bars().bar(source.name) as report:
            job.run(lambda done: report(done, seconds))


def _check_choice(model: str | None, pipeline: str | None, server: str | None) -> None:
    if model is not None and (pipeline is not None or server is not None):
        raise typer.BadParameter("cannot go with --pipeline or --server, which have their own", param_hint="--model")


def _load(model: str | None, name: str | None, folder: Path | None, needed: str | None) -> "Encodec":
    """The codec that the options choose. `needed` is the model that a file was made with."""
    from hopline_app.routes.conversion import choose_codec
    from hopline_dsp import load, load_all
    from hopline_dsp.models.codecs.encodec.pipeline_file import EncodecFile
    from hopline_dsp.models.home import pulled_folder

    if name is not None:
        return choose_codec({name: options.load_pipeline(name, folder)}, name, needed)
    if model is None and folder is not None:
        return choose_codec(load_all(folder), None, needed)
    pulled = pulled_folder() / "encodec.toml"
    if model is None and needed in (None, _DEFAULT_MODEL) and pulled.exists():
        return choose_codec({"encodec": load(pulled)}, "encodec", needed)
    model = model or f"facebook/{needed or _DEFAULT_MODEL}"
    return choose_codec({model: EncodecFile(kind="encodec", model=model).build(model)}, model, needed)


def _upload(
    server: str, api_key: str | None, route: str, query: dict[str, Any], source: Path, target: Path, **settings: Any
) -> None:
    import asyncio

    from hopline_client import rest
    from hopline_client.endpoint import Endpoint

    endpoint = Endpoint(server, api_key, _TIMEOUT_S)
    with Bars().bar(source.name) as report:
        warnings = asyncio.run(rest.upload(endpoint, route, query, source, target, on_progress=report, **settings))
    _say_warnings(source, warnings)


def _say_warnings(source: Path, warnings: Iterable[object]) -> None:
    for warning in warnings:
        say(f"warning: {source}: {warning}")
