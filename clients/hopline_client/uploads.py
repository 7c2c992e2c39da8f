"""What a server and its clients say about an upload, besides the files."""

import json
from collections.abc import Mapping
from dataclasses import asdict

from pydantic import BaseModel, TypeAdapter

from hopline_dsp.audio_files import FileWarning

FORMAT_HEADER = "Hopline-Format"
WARNINGS_HEADER = "Hopline-Warnings"
_MAX_HEADER_BYTES = 3000  # nginx allows 4 KB for all of a response's headers


class UploadLimits(BaseModel):
    max_upload_bytes: int
    max_upload_seconds: float
    max_result_bytes: int


def warning_headers(warnings: list[FileWarning]) -> dict[str, str]:
    """One header, of JSON in ASCII. If they do not all fit, a last one counts the rest."""
    for count in range(len(warnings), -1, -1):
        listed, rest = warnings[:count], warnings[count:]
        if rest:
            listed.append(FileWarning(rest[0].code, f"{len(rest)} more warnings are not listed"))
        if len(text := json.dumps([asdict(warning) for warning in listed])) <= _MAX_HEADER_BYTES:
            break
    return {WARNINGS_HEADER: text} if warnings else {}


def read_warnings(headers: Mapping[str, str]) -> list[FileWarning]:
    return TypeAdapter(list[FileWarning]).validate_json(headers.get(WARNINGS_HEADER, "[]"))
