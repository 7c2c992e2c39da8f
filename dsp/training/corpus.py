"""Folders of recordings, decoded once and split into a training part and a part set aside."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from hopline_dsp.arrays import Floats

RATE = 16000
SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff"}
SET_ASIDE_ONE_IN = 12


@dataclass(frozen=True)
class Corpus:
    speech: list[Floats]
    noise: list[Floats]
    rooms: list[Floats]


def load_corpus(speech: Path, noise: Path, rooms: Path | None, cache: Path) -> tuple[Corpus, Corpus]:
    """Return the training and the set-aside corpus. Whole files go to one or the other, chosen by name."""
    parts = [_split(folder, cache) if folder else ([], []) for folder in (speech, noise, rooms)]
    return Corpus(*(kept for kept, _ in parts)), Corpus(*(aside for _, aside in parts))


def _split(folder: Path, cache: Path) -> tuple[list[Floats], list[Floats]]:
    paths = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES]
    paths.sort(key=lambda path: (zlib.crc32(path.name.encode()), path))
    recordings = [audio for path in paths if (audio := _decode(path, cache)).any()]
    if len(recordings) < 2:
        raise SystemExit(f"{folder} has {len(recordings)} recordings with sound in them; training needs at least 2")
    aside = max(1, len(recordings) // SET_ASIDE_ONE_IN)
    return recordings[aside:], recordings[:aside]


def _decode(path: Path, cache: Path) -> Floats:
    key = hashlib.sha256(f"{path.resolve()} {path.stat().st_mtime_ns}".encode()).hexdigest()
    cached = cache / f"{key}.npy"
    if not cached.exists():
        audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
        cache.mkdir(parents=True, exist_ok=True)
        np.save(partial := cached.with_suffix(".partial.npy"), soxr.resample(audio[:, 0], rate, RATE))
        partial.replace(cached)
    recording: Floats = np.load(cached, mmap_mode="r")
    return recording
