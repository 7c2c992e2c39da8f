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
        self._error: OSError | None = None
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
            try:
                self._file.seek(self._position)
                self._file.write(data)
            except OSError as error:
                self._error = error
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def part(self, start: int, end: int | None = None, header: bytes = b"") -> "FileView":
        """A view of `header` followed by this one's bytes from `start` to `end`. This one must have no header."""
        return FileView(self._file, self._start + start, self._start + (self.size if end is None else end), header)

    def raise_pending(self) -> None:
        if self._error is not None:
            raise self._error
