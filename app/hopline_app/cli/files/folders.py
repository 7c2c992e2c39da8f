"""Which files of a folder to process, and what to call each result."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hopline_dsp import HoplineError
from hopline_dsp.audio_files.formats import SAME
from hopline_dsp.audio_files.read.containers import identify, own_format
from hopline_dsp.audio_files.read.reading import opened

_KEPT_SUFFIXES = {".wav", ".wave", ".aif", ".aiff", ".aifc", ".au", ".snd", ".flac", ".mp3", ".ogg", ".oga", ".opus"}
_KEPT_SUFFIXES |= {".m4a"}
# A result's suffix replaces these, and is added to any other.
_AUDIO_SUFFIXES = _KEPT_SUFFIXES | {".mp4", ".mov", ".mkv", ".mka", ".webm", ".rf64"}
# A file with one of these is reported if it cannot be read, even where its format is not supported.
_MEDIA_SUFFIXES = _AUDIO_SUFFIXES | {
    f".{suffix}"
    for suffixes in (
        "3g2 3ga 3gp aac adts amr asf avi awb bwf caf flv gsm m2ts m4b m4r m4v mp2 mpga mts ogv spx ts w64 weba wma",
        "wmv wv aa aax ac3 al alaw ape dff ds2 dsf dss dts eac3 g722 g726 g729 m4p mpc mpeg mpg mxf pcm ra rm rmvb",
        "shn sln sln16 sph tak tta ul ulaw vob voc vox",
    )
    for suffix in suffixes.split()
}
_PHOTO_SUFFIXES = {".avif", ".cr3", ".heic", ".heif"}  # whose container is MP4's

Unreadable = Callable[[OSError], object]
"""Told of each folder within that cannot be read."""


def result_name(source: Path, format: str | None) -> Path:
    if format == SAME:
        return source if _can_keep_container(source) else Path(f"{source}.wav")
    if format is None and source.suffix.lower() in _KEPT_SUFFIXES:
        return source
    suffix = f".{format or 'wav'}"
    return source.with_suffix(suffix) if source.suffix.lower() in _AUDIO_SUFFIXES else Path(f"{source}{suffix}")


def plan_folder(folder: Path, output: Path, format: str | None, unreadable: Unreadable) -> dict[Path, Path]:
    """Each audio file under `folder`, with its result in `output`. No result lands on another, or on another input."""
    sources = sorted(audio_files(folder, output.resolve(), unreadable))
    wanted = {source: output / result_name(source, format).relative_to(folder) for source in sources}
    claims = Counter(map(_identity, wanted.values()))
    inputs = Counter(map(_identity, sources))
    taken: set[str] = set()
    plan = {}
    for source, target in wanted.items():
        if claims[_identity(target)] > 1 and target.name != source.name:
            target = target.with_name(source.name + target.suffix)  # a.flac.wav, beside a.wav
        stem, copies = target.stem, 1
        while (key := _identity(target)) in taken or inputs[key] > (key == _identity(source)):
            copies += 1
            target = target.with_stem(f"{stem}-{copies}")
        taken.add(key)
        plan[source] = target
    return plan


def audio_files(folder: Path, skip: Path, unreadable: Unreadable) -> Iterator[Path]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            try:
                if not entry.is_dir():
                    yield from filter(_is_audio, [Path(entry)])
                elif not entry.is_symlink() and Path(entry).resolve() != skip:
                    yield from audio_files(Path(entry), skip, unreadable)
            except OSError as error:
                unreadable(error)


def _is_audio(path: Path) -> bool:
    """A file that is named or starts like a recording counts even if it is broken, so that its failure is reported."""
    if path.exists() and not path.is_file():
        return False  # opening a pipe would wait for ever
    if path.suffix.lower() in _MEDIA_SUFFIXES:
        return True
    try:
        with opened(path) as view:
            return bool(identify(view)) and path.suffix.lower() not in _PHOTO_SUFFIXES
    except (HoplineError, OSError):
        return False


def _can_keep_container(path: Path) -> bool:
    """True also where it cannot be told, since reading the file then fails anyway."""
    with suppress(HoplineError, OSError):
        if path.is_file():
            with opened(path) as view:
                return own_format(view, identify(view)) is not None
    return True


def _identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case
