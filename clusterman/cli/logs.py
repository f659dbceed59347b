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
        if pool := getattr(record, "pool", None):
            entry["pool"] = pool
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _EscapingFormatter(logging.Formatter):
    """Keeps an entry on one line, so that a name cannot forge an entry or send commands to a terminal."""

    def __init__(self, inner: logging.Formatter) -> None:
        super().__init__()
        self._inner = inner

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"[{pool}] " if (pool := getattr(record, "pool", None)) else ""
        plain = {"msg": escaped(prefix + record.getMessage()), "args": None, "exc_info": None, "exc_text": None}
        line = self._inner.format(logging.makeLogRecord(vars(record) | plain))
        traceback = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n  ".join([line, *map(escaped, traceback)])


def escaped(text: str) -> str:
    """Writes each control character as Python would, such as \\n or \\x1b."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def escape_by_default() -> None:
    """Covers the commands that set up no logging, for which Python prints warnings and errors itself."""
    if logging.lastResort:
        logging.lastResort.setFormatter(_EscapingFormatter(logging.Formatter()))


def log_by_default(level: LogLevel) -> None:
    """Does nothing if --log-level came before the subcommand."""
    if not logging.getLogger("clusterman").level:
        set_up_logging(level)


def set_up_logging(level: LogLevel, style: LogFormat = LogFormat.TEXT) -> None:
    import colorlog

    text = colorlog.ColoredFormatter(
        "%(asctime)s %(log_color)s%(levelname)-7s%(reset)s %(message)s", "%Y-%m-%dT%H:%M:%SZ", stream=sys.stderr
    )
    text.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if style is LogFormat.JSON else _EscapingFormatter(text))
    # Libraries log only errors at any level, because their debug logs include credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("clusterman").setLevel(level.upper())
