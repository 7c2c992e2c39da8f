"""`hopline process`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hopline_app.cli import options
from hopline_app.cli.terminal import Bars, Report, explain, say

if TYPE_CHECKING:
    from hopline_dsp import Pipeline


def process(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An audio file, or a folder of them.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="A file, whose suffix picks the format, or a folder.")],
    pipeline: Annotated[
        str, typer.Option(metavar="NAME", help="See `hopline pipelines`. Without --server, also a .toml file.")
    ] = "denoise",
    param: options.Params = None,
    folder: options.PipelineFolder = None,
    output_sample_rate: options.OutputRate = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as wav, flac or mp3.", show_default="by the suffix")
    ] = None,
    spectrogram: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw before and after; for a folder, into this folder.")
    ] = None,
    server: options.Server = None,
    api_key: options.ApiKey = None,
    retry: options.Retry = 30,
) -> None:
    """Process a file or a folder, in this process or on a server."""
    from hopline_dsp.audio_files import output_format

    if "-" in (str(source), target):
        raise typer.BadParameter("- is for `hopline stream`; this command takes files and folders")
    source.stat()
    format = format and output_format("", format)
    settings = options.parse_params(param)
    run: Callable[..., None]
    if server is None:
        chosen = options.load_pipeline(pipeline, folder)
        chosen.params_type.parse(settings)
        run = partial(_process_here, chosen, settings)
    else:
        from hopline_client import Client
        from hopline_dsp.catalogue import find

        client = Client(server, api_key=api_key, retry_s=retry)
        # Asked first, so that a wrong address, key or name is one error and not one for each file.
        find({listed["name"]: listed for listed in client.pipelines()}, pipeline)  # type: ignore[misc]
        run = partial(client.process, pipeline=pipeline, **settings)
    run = partial(run, output_sample_rate=output_sample_rate, format=format)

    if source.is_dir():
        _process_folder(run, source, Path(target), format, spectrogram)
        return
    output = Path(target)
    if output.is_dir() or target.endswith(("/", os.sep)):
        from hopline_app.cli.folders import result_name

        output.mkdir(parents=True, exist_ok=True)
        output /= result_name(Path(source.name), format)
    output_format(output, format)
    if spectrogram and (spectrogram.suffix.lower() != ".png" or not source.is_file()):
        raise typer.BadParameter("needs a name that ends in .png, and IN must be a file", param_hint="--spectrogram")
    if not _process_file(run, source, output, spectrogram, Bars()):
        raise typer.Exit(1)


def _process_folder(
    run: Callable[..., None], folder: Path, output: Path, format: str | None, pictures: Path | None
) -> None:
    from hopline_app.cli.folders import plan_folder

    if not (plan := plan_folder(folder, output, format)):
        raise FileNotFoundError(f"{folder} holds no audio files")
    if output.is_file():
        raise NotADirectoryError(f"{output} is a file; the results of a folder go into a folder")
    bars, failures = Bars(), 0
    with bars.bar(f"{len(plan)} files") as report:
        for index, (source, target) in enumerate(plan.items()):
            report(index, len(plan))
            picture = pictures and pictures / f"{target.relative_to(output)}.png"
            failures += not _process_file(run, source, target, picture, bars, make_folders=True)
    say(f"{len(plan) - failures} of {len(plan)} files written to {output}" + f"; {failures} failed" * bool(failures))
    if failures:
        raise typer.Exit(1)


def _process_file(
    run: Callable[..., None], source: Path, target: Path, picture: Path | None, bars: Bars, make_folders: bool = False
) -> bool:
    """False, with the reason said, if it failed."""
    try:
        for path in (target, picture):
            if path and make_folders:
                path.parent.mkdir(parents=True, exist_ok=True)
        with bars.bar(source.name) as report:
            if picture is None:
                run(source, target, on_progress=report)
            else:
                from hopline_app.cli.spectrogram import before_and_after

                with before_and_after(source, target, picture):
                    run(source, target, on_progress=report)
    except Exception as error:
        is_named = getattr(error, "filename", None) == str(source)
        say(f"error: {explain(error)}" if is_named else f"error: {source}: {explain(error)}")
        return False
    return True


def _process_here(
    pipeline: "Pipeline",
    params: dict[str, Any],
    source: Path,
    target: Path,
    *,
    output_sample_rate: int | None,
    format: str | None,
    on_progress: Report,
) -> None:
    from hopline_dsp.audio_files import create_audio, open_audio
    from hopline_dsp.errors import ParameterError

    with open_audio(source) as reader:
        channels = reader.channels
        stream = pipeline.stream(reader.sample_rate, channels=channels, output_sample_rate=output_sample_rate, **params)
        if stream.plan.design.takes_codes or stream.plan.design.gives_codes:
            raise ParameterError("this command turns audio into audio, and the pipeline takes or gives a codec's codes")
        rate = stream.plan.output_sample_rate
        with create_audio(
            target, sample_rate=rate, channels=channels, format=format, sample_format=reader.sample_format
        ) as writer:
            done = 0
            for block in reader.blocks():
                writer.write(stream.push(block))
                done += block.shape[1]
                on_progress(done, reader.frames)
            writer.write(stream.end().reshape(channels, -1))
