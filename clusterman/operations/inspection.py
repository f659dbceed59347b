"""What the operator's commands need to know of a pool and of its daemon."""

import contextlib
import getpass
import time
from collections.abc import Iterator

from clusterman.cli.views.output import warn
from clusterman.config.settings import Settings
from clusterman.core.groups import Group
from clusterman.core.record import MANUAL, Record
from clusterman.core.resources import Request
from clusterman.core.wording import duration
from clusterman.errors import StorageError
from clusterman.operations.manual_scaling import PoolInspector
from clusterman.wiring.adapters import Adapters, build_autoscaler


def recent_cycles(pool: Adapters) -> list[Record]:
    """Those that a running daemon would have made, dry or not."""
    now = time.time()
    return [r for r in pool.store.records(now - _lately(pool), now + _lately(pool), 100) if r.signal != MANUAL]


def warn_if_unheard(pool: Adapters, consequence: str = "none may see this") -> bool:
    unheard = all(record.dry_run for record in recent_cycles(pool))
    if unheard:
        warn(f"no daemon has used {pool.store_name} in the last {duration(_lately(pool))}, so {consequence}")
    return unheard


@contextlib.contextmanager
def onlooker(pool: Adapters) -> Iterator[PoolInspector]:
    """Takes the daemon's latest answers where there are any: an external signal may serve only one client."""
    saved: dict[str, Request | None] = {}
    with contextlib.suppress(StorageError):
        for record in recent_cycles(pool):
            saved |= {share.signal: share.request for share in record.shares}
    looking = build_autoscaler(PoolInspector, pool.settings, pool.manager(), pool.store, saved)
    with contextlib.closing(looking):
        yield looking


def is_fleet(group: Group, settings: Settings) -> bool:
    return any(selector.kind != "asg" and group.id.startswith(f"{selector.kind}-") for selector in settings.aws.groups)


def author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


def _lately(pool: Adapters) -> float:
    return max(3 * pool.settings.period_seconds, 120)
