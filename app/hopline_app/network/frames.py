"""WebSocket frames (RFC 6455, section 5.2), for paths where the library's general code would cost most of the time."""

import os

from websockets.frames import Opcode, apply_mask  # type: ignore[attr-defined]

MESSAGES_PER_TURN = 16
"""The most that any connection is read for, before the others get a turn."""

_FINAL = MASKED = 0x80
TEXT, BINARY = _FINAL | Opcode.TEXT, _FINAL | Opcode.BINARY
"""The first byte of a frame that is a whole message."""
_SIZE_IN_2_BYTES, _SIZE_IN_8_BYTES = 126, 127


def masked_frame(message: str | bytes) -> bytes:
    """A whole message, as a client sends it."""
    first, data = (TEXT, message.encode()) if isinstance(message, str) else (BINARY, message)
    if (size := len(data)) < _SIZE_IN_2_BYTES:
        header = (first << 8 | MASKED | size).to_bytes(2)
    elif size < 1 << 16:
        header = (first << 24 | (MASKED | _SIZE_IN_2_BYTES) << 16 | size).to_bytes(4)
    else:
        header = bytes((first, MASKED | _SIZE_IN_8_BYTES)) + size.to_bytes(8)
    mask = os.urandom(4)
    return header + mask + apply_mask(data, mask)


def find_payload(data: bytes | bytearray, at: int = 0) -> tuple[int, int]:
    """Where the payload of the frame `at` starts and ends. Either lies beyond `data` if that much has not come."""
    if len(data) < at + 2:
        return at + 2, at + 2
    start, size = at + 2, data[at + 1] & ~MASKED
    if size >= _SIZE_IN_2_BYTES:
        start += 2 if size == _SIZE_IN_2_BYTES else 8
        size = int.from_bytes(data[at + 2 : start])
    if data[at + 1] & MASKED:
        start += 4
    return start, start + size
