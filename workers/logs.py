"""The server's own log: one JSON object a line, or plain text on a terminal."""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime

from workers.settings import Settings

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, message = datetime.fromtimestamp(record.created, UTC), super().format(record)
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if self._as_json:
            head = {"time": time.isoformat(), "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(head | {"message": message} | fields, default=str)
        return " ".join([f"{time.astimezone():%X}", message, *(f"{name}={value!r}" for name, value in fields.items())])


def configure_logging(settings: Settings) -> None:
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("kpuforge", "service", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)
    if not as_json:
        # A line for each request would bury the jobs on a person's screen.
        logging.getLogger("service.requests").setLevel(logging.WARNING)
