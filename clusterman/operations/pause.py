"""Pausing a pool, and offsetting its target."""

from clusterman.config.loading import BrokenPoolFile
from clusterman.core.snapshot import Offset, Pause
from clusterman.errors import ConfigError, StorageError
from clusterman.operations.inspection import no_daemon_warning
from clusterman.ports import Store
from clusterman.wiring.adapters import Adapters


def set_pause(pool: Adapters, pause: Pause | None) -> list[str]:
    """Returns warnings."""
    _store_to_write(pool).set_pause(pause)
    return _daemon_warnings(pool)


def set_pause_despite(broken: BrokenPoolFile, pause: Pause | None) -> list[str]:
    """A daemon goes on scaling with its last good config. Only its records prove that it reads this store."""
    pool = Adapters(broken.remains)
    _store_to_write(pool).set_pause(pause)
    if doubt := no_daemon_warning(pool, "the change was written there but may have no effect"):
        raise ConfigError(f"{doubt}. The pool's file cannot say which store is right: {broken}")
    return [f"the pool's file is broken: {broken}"]


def set_offset(pool: Adapters, offset: Offset | None) -> list[str]:
    """Returns warnings."""
    store = _store_to_write(pool)
    store.set_offset(offset)
    pause = store.pause(offset.since) if offset else None
    return [f"it has no effect while the pool is {pause}"] * bool(pause) + _daemon_warnings(pool)


def _store_to_write(pool: Adapters) -> Store:
    if pool.uses_dynamodb:
        pool.check_account()
    return pool.store


def _daemon_warnings(pool: Adapters) -> list[str]:
    """A store error is only a warning: the change is already made, and the user may lack access to the records."""
    try:
        warning = no_daemon_warning(pool, "none may see this")
    except StorageError as error:
        warning = f"could not tell whether a daemon will see this: {error}"
    return [warning] if warning else []
