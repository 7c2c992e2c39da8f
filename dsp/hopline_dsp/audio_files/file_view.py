"""The only access to a file that libsndfile and FFmpeg get."""

import os
from typing import IO, Any


class FileView:
    """A range of an open file, perhaps behind a substitute header, as a file object with no name.

    With no name, a library has only the content to go by, and no path to put in a message.

    The libraries call these methods from C, where an exception is lost or turned into "system error". So a failed
    read or write is kept, and `raise_pending` raises it, with its errno, once the library has returned.
    """

    def __init__(self, file: IO[bytes], start: int = 0, end: int | None = None, header: bytes = b"") -> None:
        self._file = file
        self._start = start
        self._header = header
        self._position = 0
        self._error: Exception | None = None
        self._limits: list[tuple[int, Exception]] = []
        self.size = len(header) + max((file.seek(0, os.SEEK_END) if end is None else end) - start, 0)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = self._position if whence == os.SEEK_CUR else self.size if whence == os.SEEK_END else 0
        # A damaged header can ask for any offset, and the answer must still fit the caller's int64.
        self._position = min(max(origin + offset, 0), 2**62)
        return self._position

    def read(self, size: int) -> bytes:
        size = max(min(size, self.size - self._position), 0)
        data = self._header[self._position : self._position + size]
        if len(data) < size:
            try:
                self._file.seek(self._start + self._position + len(data) - len(self._header))
                data += self._file.read(size - len(data))
            except OSError as error:
                self._error = self._error or error
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        """Read for Python code, which can take the exception at once. The position stays where it was."""
        previous, self._position = self._position, position
        data = self.read(size)
        self._position = previous
        self.raise_pending()
        return data

    def write(self, data: Any) -> int:
        if self._error is None:
            end = self._start + self._position + len(data)
            self._error = next((error for size, error in self._limits if end > size), None)
        if self._error is None:
            try:
                self._file.seek(self._start + self._position)
                self._file.write(data)
            except OSError as error:
                self._error = error
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def write_at(self, position: int, data: bytes) -> None:
        self.seek(position)
        self.write(data)
        self.raise_pending()

    def start_after(self, size: int) -> None:
        """Hide the first bytes from a library that expects to write from position 0."""
        self._start, self.size, self._position = self._start + size, self.size - size, 0

    def limit(self, size: int, error: Exception) -> None:
        """Make it `error` to write past `size`."""
        self._limits.append((size, error))

    def part(self, start: int, end: int | None = None, header: bytes = b"") -> "FileView":
        """A view of `header` followed by this one's bytes from `start` to `end`, with a position of its own."""
        end, own = self.size if end is None else end, len(self._header)
        first, last = (self._start + max(position - own, 0) for position in (start, end))
        return FileView(self._file, first, last, header + self._header[start:end])

    def raise_pending(self) -> None:
        if self._error is not None:
            raise self._error
