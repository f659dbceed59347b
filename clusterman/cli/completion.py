"""What the shell offers for --cluster and --pool."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.config.installation import Installation


def clusters(ctx: typer.Context) -> list[str]:
    with contextlib.suppress(ConfigError):
        return _installation(ctx).clusters
    return []


def pools(ctx: typer.Context) -> list[str]:
    with contextlib.suppress(ConfigError):
        cluster = ctx.params.get("cluster") or os.environ.get("CMAN_CLUSTER", "")
        return sorted({pool.pool for pool in _installation(ctx).pools(cluster)})
    return []


def _installation(context: typer.Context) -> "Installation":
    from clusterman.config.installation import Installation

    service_file = context.params.get("service_file") or context.find_root().params.get("service_file")
    directory = context.params.get("directory")
    return Installation(Path(service_file) if service_file else None, Path(directory) if directory else None)
