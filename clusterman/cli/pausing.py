import getpass
import json
import sys
import time
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.core.snapshot import Pause
from clusterman.core.wording import duration, moment
from clusterman.errors import ConfigError


@options.with_options(options.PoolOptions)
def disable(
    named: options.PoolOptions,
    until: Annotated[str, typer.Option(help="An interval, a time (UTC unless it has a zone), or `forever`.")] = "30m",
    reason: Annotated[str, typer.Option(help="Shown in every decision while the pause lasts.")] = "",
    as_json: options.Json = False,
) -> None:
    """Pause a pool: nothing is launched or removed, and drains wait.

    Example: clusterman disable --cluster prod --pool web --until 2h --reason "database failover"
    """
    from clusterman.times import parse_time

    now = time.time()
    end = None if until.strip().lower() == "forever" else parse_time(until, now, "--until")
    if end is not None and end <= now:
        raise ConfigError(f"--until: {moment(end)} is in the past; write an interval such as 2h, or a later time")
    try:
        author = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        author = ""
    pause = Pause(now, end, author, reason[:500])
    _set_pause(named, pause, as_json)


@options.with_options(options.PoolOptions)
def enable(
    named: options.PoolOptions,
    as_json: options.Json = False,
) -> None:
    """End a pool's pause."""
    _set_pause(named, None, as_json)


def _set_pause(named: options.PoolOptions, pause: Pause | None, as_json: bool) -> None:
    from clusterman.cli.wiring import build_api, build_store

    settings, cluster, pool = named.load(), named.cluster, named.pool
    store = build_store(settings, build_api(settings))
    store.set_pause(pause)
    until = moment(pause.until) if pause and pause.until is not None else None
    if as_json:
        print(json.dumps({"cluster": cluster, "pool": pool, "disabled": pause is not None, "until": until}))
    else:
        print(f"{cluster}/{pool} is " + (f"paused until {until or 'it is enabled'}" if pause else "enabled"))

    now, lately = time.time(), max(3 * settings.period_seconds, 120)
    if not any(not record.dry_run for record in store.records(now - lately, now + lately, 100)):
        local = settings.storage.backend == "sqlite"
        where = settings.storage.path if local else f"the ConfigMap in namespace {settings.kubernetes.namespace}"
        print(
            f"warning: no daemon has used {where} in the last {duration(lately)}, so none may see this", file=sys.stderr
        )
