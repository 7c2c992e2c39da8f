"""A call's audio while the call goes on. It waits in a file that has no name, so a crash leaves nothing behind."""

import struct
import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from hopline_app.core.wire import WireFormat
from hopline_dsp.audio_files import create_audio

_SIZES = struct.Struct("<II")
_MOST_BYTES = 1 << 30  # twelve hours of a telephone call


class Tape:
    def __init__(self, rate: int, fed: WireFormat, cleaned: WireFormat, later: Callable[[Callable[[], None]], bool]):
        """`fed` has one more channel than `cleaned` if it has the agent. `later` queues work, unless it is too full."""
        self._rate, self._fed, self._cleaned, self._later = rate, fed, cleaned, later
        self._file: IO[bytes] | None = None
        self._fault: Exception | None = None
        self._bytes = 0

    def append(self, fed: bytes | bytearray, cleaned: bytes | bytearray) -> None:
        """Never waits."""
        self._bytes += len(block := _SIZES.pack(len(fed), len(cleaned)) + fed + cleaned)
        if self._bytes <= _MOST_BYTES and not (self._fault or self._later(lambda: self._write(block))):
            self._fault = TimeoutError("the temporary folder is too slow")

    def write_flac(self, target: IO[bytes]) -> None:
        """Before, after and the agent. Call it once the queued work is done. Raises whatever spoilt the tape."""
        if self._fault or not self._file:
            raise self._fault or EOFError("the call had no audio")
        self._file.seek(0)
        fed, cleaned = np.empty((self._fed.channels, 0), np.float32), np.empty(0, np.float32)
        with create_audio(target, sample_rate=self._rate, channels=3, format="flac") as writer:
            while sizes := self._file.read(_SIZES.size):
                more_fed, more_cleaned = map(self._file.read, _SIZES.unpack(sizes))
                fed = np.concatenate([fed, np.nan_to_num(self._fed.decode(more_fed)[0])], axis=1)
                cleaned = np.concatenate([cleaned, self._cleaned.decode(more_cleaned)[0, 0]])
                count = min(fed.shape[1], len(cleaned))
                agent = fed[-1, :count] * (self._fed.channels > self._cleaned.channels)
                writer.write(np.stack([fed[0, :count], cleaned[:count], agent]))
                fed, cleaned = fed[:, count:], cleaned[count:]

    def discard(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, block: bytes) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (until `discard`)
            self._file.write(block)
            self._file.flush()
        except OSError as error:
            self._fault = error
