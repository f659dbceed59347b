"""Logs go to standard error: in colour on a terminal, or as JSON."""

import json
import logging
import sys
import time
from enum import StrEnum

from clusterman.core.wording import moment


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": moment(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up_logging(level: LogLevel, style: LogFormat = LogFormat.TEXT) -> None:
    import colorlog

    text = colorlog.ColoredFormatter(
        "%(asctime)s %(log_color)s%(levelname)-7s%(reset)s %(message)s", "%Y-%m-%dT%H:%M:%SZ", stream=sys.stderr
    )
    text.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if style is LogFormat.JSON else text)
    # Libraries log only errors at any level, because their debug logs include credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("clusterman").setLevel(level.upper())
