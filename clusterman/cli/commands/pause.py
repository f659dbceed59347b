"""`disable`, `enable` and `offset`."""

import math
import time
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.core.snapshot import Offset, Pause
from clusterman.core.wording import moment, printable
from clusterman.errors import ConfigError

Until = Annotated[str, typer.Option(help="An interval, a time (UTC unless it has a zone), or `forever`.")]
_LARGEST_OFFSET = 1e6


@options.with_options(options.PoolsOptions)
def disable(
    named: options.PoolsOptions,
    until: Until = "30m",
    reason: Annotated[str, typer.Option(help="Shown in every decision while the pause lasts.")] = "",
    as_json: options.Json = False,
) -> None:
    """Pause one pool, several or all: nothing is launched or removed, and drains wait.

    Example: clusterman disable --cluster prod --pool web --until 2h --reason "database failover"
    """
    from clusterman.operations.inspection import author

    now = time.time()
    _set_pause(named, Pause(now, _end(until, now), author(), printable(reason[:500])), as_json)


@options.with_options(options.PoolsOptions)
def enable(named: options.PoolsOptions, as_json: options.Json = False) -> None:
    """End the pause of one pool, several or all.

    Example: clusterman enable --cluster prod --pool web
    """
    _set_pause(named, None, as_json)


@options.with_options(options.PoolOptions)
def offset(
    named: options.PoolOptions,
    weight: Annotated[float, typer.Argument(help="Added to what the signal wants. May be negative; 0 ends it.")],
    until: Until = "1h",
    as_json: options.Json = False,
) -> None:
    """For a while, run more or less capacity than the signal wants.

    Example: clusterman offset 5 --cluster prod --pool web --until 3h
    """
    from clusterman.cli.views.output import print_json, say, warn
    from clusterman.operations.pause import set_offset

    if not math.isfinite(weight) or abs(weight) > _LARGEST_OFFSET:
        raise ConfigError(f"an offset is a weight from {-_LARGEST_OFFSET:,.0f} to {_LARGEST_OFFSET:,.0f}, such as 5")
    now = time.time()
    end = _end(until, now)
    warnings = set_offset(named.adapters(), Offset(weight, now, end) if weight else None)
    ends = moment(end) if weight and end is not None else None
    if as_json:
        print_json({"cluster": named.cluster, "pool": named.pool, "offset": weight, "until": ends})
    else:
        state = f"an offset of {weight:+g} until {ends or 'it is set to 0'}" if weight else "no offset"
        say(f"{named.cluster}/{named.pool} has {state}")
    warn(*warnings)


def _end(until: str, now: float) -> float | None:
    from clusterman.times import parse_time

    end = None if until.strip().lower() == "forever" else parse_time(until, now, "--until")
    if end is not None and end <= now:
        raise ConfigError(f"--until: {moment(end)} is in the past; write an interval such as 2h, or a later time")
    return end


def _set_pause(named: options.PoolsOptions, pause: Pause | None, as_json: bool) -> None:
    from clusterman.cli.views.output import print_json, say, warn
    from clusterman.config.loading import BrokenPoolFile
    from clusterman.operations.pause import set_pause, set_pause_despite

    def confirm(pool: str) -> None:
        until = moment(pause.until) if pause and pause.until is not None else None
        if as_json:
            print_json({"cluster": named.cluster, "pool": pool, "disabled": pause is not None, "until": until})
        else:
            say(f"{named.cluster}/{pool} is " + (f"paused until {until or 'it is enabled'}" if pause else "enabled"))

    if named.single:
        try:
            warnings = set_pause(named.single.adapters(), pause)
        except BrokenPoolFile as broken:
            warnings = set_pause_despite(broken, pause)
        confirm(named.single.pool)
        warn(*warnings)
        return
    from clusterman.cli.views.pools import finish, warn_by_pool

    pools = named.pool_set()
    done = pools.each(lambda pool: set_pause(pool, pause))
    done |= pools.each_broken(lambda broken: set_pause_despite(broken, pause))
    for pool in done:
        confirm(pool.pool)
    warn_by_pool(done)
    finish(pools, "NOT paused" if pause else "NOT enabled")
