"""Which files of a folder to process, and what to call each result."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hopline_dsp import HoplineError
from hopline_dsp.audio_files import open_audio

_KEPT_SUFFIXES = {".wav", ".wave", ".aif", ".aiff", ".aifc", ".au", ".snd", ".flac", ".mp3", ".ogg", ".oga", ".opus"}
_KEPT_SUFFIXES |= {".m4a"}
# These may hold video, which a result of the same name would replace with audio alone.
_AUDIO_SUFFIXES = _KEPT_SUFFIXES | {".mp4", ".mov", ".mkv", ".mka", ".webm", ".rf64"}


def result_name(source: Path, format: str | None) -> Path:
    if format is None and source.suffix.lower() in _KEPT_SUFFIXES:
        return source
    suffix = f".{format or 'wav'}"
    return source.with_suffix(suffix) if source.suffix.lower() in _AUDIO_SUFFIXES else Path(f"{source}{suffix}")


def plan_folder(folder: Path, output: Path, format: str | None) -> dict[Path, Path]:
    """Each audio file under `folder`, with its result in `output`. No result lands on another, or on another input."""
    sources = sorted(_audio_files(folder, skip=output.resolve()))
    wanted = {source: output / result_name(source.relative_to(folder), format) for source in sources}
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


def _audio_files(folder: Path, skip: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if not path.is_symlink() and path.resolve() != skip:
                yield from _audio_files(path, skip)
        elif _is_audio(path):
            yield path


def _is_audio(path: Path) -> bool:
    """A file named as audio counts even if it is broken, so that its failure is reported."""
    if path.exists() and not path.is_file():
        return False  # opening a pipe would wait for ever
    if path.suffix.lower() in _AUDIO_SUFFIXES:
        return True
    try:
        with open_audio(path):
            return True
    except (HoplineError, OSError):
        return False


def _identity(path: Path) -> str:
    return os.path.realpath(path).casefold()  # many file systems ignore case
