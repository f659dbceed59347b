"""Options that several commands share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"
    CRITICAL = "critical"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@dataclass(frozen=True)
class Common:
    """What was given before the subcommand."""

    service_file: Path | None
    log_level: LogLevel | None


ServiceFile = Annotated[
    Path | None,
    typer.Option("--env-config-path", help="The service file.", show_default="/nail/srv/configs/clusterman.yaml"),
]
Verbosity = Annotated[
    LogLevel | None, typer.Option("--log-level", case_sensitive=False, help="The least level to log.")
]
Cluster = Annotated[str, typer.Option("--cluster", envvar="CMAN_CLUSTER", help="A cluster named in the service file.")]
Pool = Annotated[str, typer.Option("--pool", "--role", envvar="CMAN_POOL", help="The pool.")]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", envvar="CMAN_SCHEDULER", help="Needed only if the pool has a file for each."),
]
PoolDirectory = Annotated[
    Path | None, typer.Option("--cluster-config-directory", help="Holds the pool files, as CLUSTER/POOL.SCHEDULER.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a pool key, as in autoscaling.setpoint=0.8. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one record a line.")]
