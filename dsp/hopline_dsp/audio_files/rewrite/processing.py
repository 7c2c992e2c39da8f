"""Moves a file through a pipeline, so that the result differs from it only in the sound."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from hopline_dsp.atomic import is_same_file
from hopline_dsp.audio_files.blocks import BlockStream
from hopline_dsp.audio_files.file_warnings import FileWarning, Warnings
from hopline_dsp.audio_files.formats import FORMATS, SAME, result_format
from hopline_dsp.audio_files.options import FileOptions, Limits
from hopline_dsp.audio_files.read.containers import identify, own_format
from hopline_dsp.audio_files.read.reading import Source, opened
from hopline_dsp.audio_files.reference import with_reference
from hopline_dsp.audio_files.write.writing import Target, created
from hopline_dsp.errors import DamagedFileError


@dataclass(frozen=True)
class FileResult:
    format: str
    media_type: str
    warnings: list[FileWarning]


def check_replaceable(source: Path, target: Path) -> None:
    """For a caller that writes only samples: raise if `target` is `source`, and that holds more than one track's."""
    if not is_same_file(source, target):
        return

    from hopline_dsp.audio_files.read.demuxer import Demuxer
    from hopline_dsp.audio_files.rewrite.contents import Summary, summarise

    with opened(source) as view, suppress(DamagedFileError), closing(Demuxer(view, identify(view))) as demuxer:
        if len(demuxer.file.streams) > 1 or summarise(demuxer, []) != Summary():
            Warnings(in_place=True).refuse_in_place("it has a picture, tags or further tracks")


def process_file(
    source: Source,
    target: Target,
    open_stream: Callable[[int, int], BlockStream],
    *,
    format: str | None = None,
    options: FileOptions | None = None,
    limits: Limits | None = None,
    reference: Source | None = None,
    on_progress: Callable[[float, float | None], object] = lambda done, total: None,
) -> FileResult:
    """Write `source` to `target` with each audio track run through `open_stream(sample_rate, channels)`.

    The file's default track is opened first. `format` is a key of `RESULT_FORMATS` or "same", and defaults to the
    suffix of `target`. An open file as `target` must be readable too, and without a `format` gets PCM in WAV.
    `on_progress` is told the seconds done and their estimated total, and may raise to stop the work.
    For `echo`, `reference` is a file of what was played to the caller, or `options` name the channel that holds that.

    It raises as `open_audio` and `create_audio`, and also:
        IncompleteResultError: something would be left out, and the options are strict or `target` is `source`.
        ResultTooLargeError: the result would be past the limit.
    """
    from hopline_dsp.audio_files.rewrite.tracks import Rewrite

    options = options or FileOptions.parse({})
    path = Path(target) if isinstance(target, str | os.PathLike) else None
    is_own_path = path is not None and isinstance(source, str | os.PathLike) and is_same_file(Path(source), path)
    warnings = Warnings(options.strict, options.in_place or is_own_path)
    is_plain = path is None and format is None
    name = "wav" if is_plain else result_format(path or "", format)
    with opened(source) as view, ExitStack() as files:
        open_stream = with_reference(open_stream, options.reference_channel, reference, files)
        container = identify(view)
        own = own_format(view, container)
        if name == SAME and own is None:
            warnings.add("converted", f"{container} cannot be written, so the result is WAV")
        spec = FORMATS[(own or "wav") if name == SAME else name]
        # Beside the result, since the folder for temporary files is often small, or in memory.
        scratch = path and path.resolve().parent
        own = None if is_plain else own
        job = Rewrite(view, container, own, spec, options, limits or Limits(), warnings, on_progress, scratch)
        with created(target) as file:
            has_picture = job.write(file, open_stream)
    return FileResult(spec.name, spec.video_type if has_picture else spec.media_type, warnings.found)
