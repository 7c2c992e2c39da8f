"""An output file of any listed container, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import av
from av.container import OutputContainer

from hopline_dsp.audio_files.file_view import FileView
from hopline_dsp.audio_files.formats import OutputFormat
from hopline_dsp.audio_files.read import wav_header
from hopline_dsp.audio_files.write.encoding import Encoding
from hopline_dsp.errors import UnsupportedFileError

_MAX_AIFF_BYTES = 0x7FFFFFFF
# Left to themselves, these muxers would add a tag with their own name, and WAV's header would not be 44 bytes.
_UNSIGNED = ("wav", "w64", "caf")


@dataclass(frozen=True)
class Wrapping:
    """What an input's container had that FFmpeg would not write again."""

    before: bytes = b""  # ID3v2 tags
    after: bytes = b""  # APE and ID3v1 tags, or the chunks of a WAV or AIFF file
    movflags: str = ""


@contextmanager
def muxing(
    view: FileView,
    spec: OutputFormat,
    sound: Encoding,
    wrapping: Wrapping = Wrapping(),
) -> Iterator[OutputContainer]:
    """The file is complete once the block succeeds. `sound` is its first audio track."""
    view.write_at(0, wrapping.before)
    view.start_after(len(wrapping.before))
    if spec.name == "aiff":
        view.limit(_MAX_AIFF_BYTES, UnsupportedFileError("an AIFF file holds at most 2 GB; write wav or flac instead"))
    options = {"fflags": "+bitexact"} if spec.muxer in _UNSIGNED else {}
    if spec.container == "MP4":
        # With the usual timescale, the duration would be rounded to a millisecond.
        options = {"movie_timescale": str(sound.coded_rate), "movflags": wrapping.movflags or "0"}
        options |= {"brand": "M4A "} if spec.name == "m4a" else {}
    elif spec.muxer == "mp3" and (wrapping.before or wrapping.after):
        options = {"id3v2_version": "0"}

    container = av.open(
        view,
        "w",
        format=spec.muxer,
        container_options=options,
        metadata_errors="surrogateescape",
        # To move its index to the front, MP4's muxer opens the file that it is writing.
        io_open=(lambda *_: view.part(0)) if "faststart" in wrapping.movflags else None,
    )
    try:
        yield container
        container.close()
    except av.FFmpegError as error:
        view.raise_pending()
        raise UnsupportedFileError(f"the recording cannot be written as {spec.name}: {error.strerror}") from error
    finally:
        with suppress(av.FFmpegError):
            container.close()
    view.raise_pending()
    if spec.name == "wav":
        wav_header.finish(view, wrapping.after, keep_labels=sound.layout not in (None, "mono", "stereo"))
    else:
        view.write_at(view.size, wrapping.after)
    if spec.name == "aiff":
        view.write_at(4, (view.size - 8).to_bytes(4, "big"))
