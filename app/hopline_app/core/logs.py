"""Log lines as text or JSON. Values are always quoted or escaped, so none can forge a line."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger("hopline")


class LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = getattr(record, "fields", {})
        trace = {"traceback": self.formatException(record.exc_info)} if record.exc_info else {}
        if self.as_json:
            return json.dumps(
                {"time": time, "level": record.levelname, "message": record.getMessage()} | fields | trace
            )
        pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
        return "\n".join([" ".join([time, record.levelname, record.getMessage(), *pairs]), *trace.values()])


def _is_news(record: logging.LogRecord) -> bool:
    """ASGI has no other way to cut a download short, and the session's own line says why that was done."""
    return record.msg != "ASGI callable returned without completing response."


def logging_config(log_format: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": LineFormatter, "as_json": log_format == "json"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line", "filters": [_is_news]}},
        # At INFO uvicorn would log every query string.
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"hopline": {"level": "INFO"}},
    }
