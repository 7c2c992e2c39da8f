"""WebSocket frames (RFC 6455, section 5.2), for paths where the library's general code would cost most of the time."""

import itertools
import os
from functools import lru_cache

from websockets.frames import Opcode, apply_mask  # type: ignore[attr-defined]

MESSAGES_PER_TURN = 16
"""The most that any connection is read for, before the others get a turn."""

_FINAL = MASKED = 0x80
TEXT, BINARY, PING = (_FINAL | opcode for opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.PING))
"""The first byte of a frame that is a whole message."""
_SIZE_IN_2_BYTES, _SIZE_IN_8_BYTES = 126, 127


def _some_masks() -> list[bytes]:
    """A system call for each would cost more than the rest of a frame."""
    batch = os.urandom(1024)
    return [batch[start : start + 4] for start in range(0, len(batch), 4)]


_masks = itertools.chain.from_iterable(iter(_some_masks, None))


def plain_frame(message: str | bytes) -> bytes:
    """A whole message, as a server sends it."""
    first, data = (BINARY, message) if isinstance(message, bytes) else (TEXT, message.encode())
    return _header(first, 0, len(data)) + data


def masked_frame(message: str | bytes) -> bytes:
    """A whole message, as a client sends it."""
    first, data = (BINARY, message) if isinstance(message, bytes) else (TEXT, message.encode())
    return b"".join((_header(first, MASKED, len(data)), mask := next(_masks), apply_mask(data, mask)))


@lru_cache(maxsize=256)
def _header(first: int, masked: int, size: int) -> bytes:
    if size < _SIZE_IN_2_BYTES:
        return bytes((first, masked | size))
    code, width = (_SIZE_IN_2_BYTES, 2) if size < 1 << 16 else (_SIZE_IN_8_BYTES, 8)
    return bytes((first, masked | code)) + size.to_bytes(width)


def find_payload(data: bytes | bytearray, at: int = 0) -> tuple[int, int]:
    """Where the payload of the frame `at` starts and ends. Either lies beyond `data` if that much has not come."""
    if len(data) < at + 2:
        return at + 2, at + 2
    start, size = at + 2, data[at + 1] & 127
    if size >= _SIZE_IN_2_BYTES:
        start += 2 if size == _SIZE_IN_2_BYTES else 8
        size = int.from_bytes(data[at + 2 : start])
    if data[at + 1] >= MASKED:
        start += 4
    return start, start + size


def lone_payload(data: bytes, masked: int) -> int:
    """Where the payload starts if `data` is just one message of 126 bytes to 64 KB, as most reads are. Else zero."""
    start = 8 if masked else 4
    if len(data) > start and data[1] == masked | _SIZE_IN_2_BYTES and len(data) == start + (data[2] << 8 | data[3]):
        return start if TEXT <= data[0] <= BINARY else 0
    return 0
