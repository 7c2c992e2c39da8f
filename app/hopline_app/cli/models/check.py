"""`hopline check`."""

from pathlib import Path
from typing import Annotated

import typer

from hopline_app.cli.options import PipelineFolder

_LEAST_SECONDS, _MOST_SECONDS = 1, 10


def check(
    name: Annotated[str, typer.Argument(metavar="FILE", help="A pipeline file, or a pipeline's name.")],
    recording: Annotated[
        Path | None, typer.Option("--audio", metavar="FILE", help="What to measure on.", show_default="noisy speech")
    ] = None,
    folder: PipelineFolder = None,
) -> None:
    """Measure a model's delay and CPU and that its stream equals the file, and say what to change."""
    from importlib.resources import files

    import numpy as np

    from hopline_app.cli.models.findings import examine
    from hopline_dsp import load
    from hopline_dsp.audio_files import open_audio

    with open_audio(recording or Path(str(files("hopline_app") / "web/noisy-speech.flac"))) as reader:
        audio, rate = np.empty(0, np.float32), reader.sample_rate
        for block in reader.blocks():
            if len(audio := np.append(audio, block[0])[: _MOST_SECONDS * rate]) == _MOST_SECONDS * rate:
                break
    if len(audio) < _LEAST_SECONDS * rate or not audio.any():
        raise typer.BadParameter(f"must start with at least {_LEAST_SECONDS} s of sound", param_hint="--audio")

    all_well = True
    for finding in examine(load(name, folder), audio, rate):
        print(f"{finding.subject:<9}{finding.result}", flush=True)
        if finding.advice:
            print(f"{'':<9}-> {finding.advice}")
            all_well = False
    raise typer.Exit(0 if all_well else 1)
