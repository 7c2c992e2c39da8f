"""The calls' audio, in a folder or an S3 bucket. Every method may wait, so none is for the event loop."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from hopline_app.calls.record import Record
from hopline_app.core.errors import ServiceError
from hopline_dsp.atomic import replacing

_HOUR = "%Y-%m-%dT%H"
_S3_PATIENCE = {"connect_timeout": 3, "read_timeout": 10, "retries": {"total_max_attempts": 1}}


class Recordings:
    """Each hour has a folder, so audio expires without the database, even if a crash has left it with no record.

    Each method raises `ServiceError` while the place cannot be used.
    """

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {"config_kwargs": _S3_PATIENCE} if url.startswith("s3://") else {}
        self._files, self._root = url_to_fs(url, use_listings_cache=False, **options)
        self._files.retries = 2

    def put(self, record: Record, flac: IO[bytes]) -> None:
        """Whole or not at all."""
        with _explained():
            if is_local := isinstance(self._files, LocalFileSystem):
                Path(self._path(record)).parent.mkdir(0o700, parents=True, exist_ok=True)
            with (
                replacing(Path(self._path(record))) if is_local else self._files.open(self._path(record), "wb") as file
            ):
                shutil.copyfileobj(flac, file)

    def open(self, record: Record) -> IO[bytes] | None:
        with _explained(), suppress(FileNotFoundError):
            file: IO[bytes] = self._files.open(self._path(record))
            return file
        return None

    def delete(self, record: Record) -> None:
        with _explained(), suppress(FileNotFoundError):
            self._files.rm_file(self._path(record))

    def expire(self, before: datetime) -> None:
        newest = f"{before - timedelta(hours=1):{_HOUR}}"
        with _explained(), suppress(FileNotFoundError):  # nothing has been recorded, or another worker was quicker
            for folder in self._files.ls(self._root, detail=False):
                if re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d", name := Path(folder).name) and name <= newest:
                    self._files.rm(folder, recursive=True)

    def _path(self, record: Record) -> str:
        return f"{self._root.rstrip('/')}/{record.started_at:{_HOUR}}/{record.session_id}.flac"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file system has errors of its own
        raise ServiceError("store_unavailable", f"the recordings cannot be used: {error}") from None
