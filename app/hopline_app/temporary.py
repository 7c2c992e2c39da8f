"""The folder in which uploads wait, and in which workers share their metrics."""

import os
import tempfile

from hopline_app.core.errors import ServiceError

_LEAST_ROOM_BYTES = 1 << 17


def check_temporary_folder() -> None:
    """Raise `ServiceError` unless it can be written. Left alone, Python would quietly use another folder."""
    try:
        with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or None, buffering=0) as file:
            for _ in range(_LEAST_ROOM_BYTES // 4096):
                file.write(bytes(4096))
    except OSError as error:
        folder = os.environ.get("TMPDIR") or "the temporary folder"
        raise ServiceError("disk_full", f"cannot write to {folder} (TMPDIR): {error.strerror}") from None
    tempfile.gettempdir()  # Python chooses once; let that be now, and not when the folder has filled
