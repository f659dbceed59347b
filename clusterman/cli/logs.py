"""Logs go to standard error, in colour on a terminal."""

import logging
import sys
import time

import colorlog

from clusterman.cli.options import LogLevel


def set_up_logging(level: LogLevel) -> None:
    formatter = colorlog.ColoredFormatter(
        "%(asctime)s %(log_color)s%(levelname)-7s%(reset)s %(message)s", "%Y-%m-%dT%H:%M:%SZ", stream=sys.stderr
    )
    formatter.converter = time.gmtime
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    # Libraries stay quiet at any level: their debug logs include credentials.
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("clusterman").setLevel(level.upper())
