"""`clusterman.open_pool`: an autoscaler with real adapters, for use as a library."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from clusterman.autoscaler import Autoscaler
from clusterman.core.record import Record
from clusterman.errors import ClustermanError
from clusterman.pool_manager import PoolManager
from clusterman.readings import Signals


class _LockedAutoscaler(Autoscaler):
    """Refuses `run` unless this process holds the pool's host lock."""

    refusal: str | None = None

    def run(self, *, finish_removals: bool = False, growth_only: bool = False) -> Record:
        if self.refusal:
            raise ClustermanError(self.refusal)
        return super().run(finish_removals=finish_removals, growth_only=growth_only)


@contextlib.contextmanager
def open_pool(
    service_file: str | os.PathLike[str] | None,
    cluster: str,
    pool: str = "default",
    *,
    scheduler: str | None = None,
    directory: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    signal: Signals | None = None,
    dry_run: bool = False,
) -> Iterator[Autoscaler]:
    """Yields the pool's autoscaler, configured as `clusterman autoscale` would be, and closes it on exit.

    `overrides` are like `autoscaling.setpoint=0.8`. `signal` replaces the pool file's signal.

    Raises ConfigError for a bad config, and ClustermanError if another process on this host is scaling the pool.
    With `dry_run` it can be opened beside such a process, and `run` is refused.
    """
    # Imported here, so that `import clusterman` stays fast.
    import logging

    from clusterman.actions.runners import ThreadedRunner
    from clusterman.config.loading import load_settings
    from clusterman.wiring.adapters import Adapters
    from clusterman.wiring.host_lock import sole_writer
    from clusterman.wiring.signals import pool_signals

    if isinstance(overrides, str):
        raise TypeError(f"overrides must be a list of strings, such as [{overrides!r}]")
    settings = load_settings(_path(service_file), cluster, pool, scheduler, _path(directory), overrides)
    for warning in settings.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    with contextlib.ExitStack() as stack:
        if not dry_run:
            stack.enter_context(sole_writer(settings.storage.path.parent, settings.pool, elected=False))
        adapters = stack.enter_context(contextlib.closing(Adapters(settings)))
        manager = PoolManager(adapters.cloud, adapters.scheduler, runner=ThreadedRunner())
        store = adapters.store_for(lambda: True, dry_run=dry_run)
        own, default = pool_signals(settings)
        autoscaler = _LockedAutoscaler(
            settings.pool, settings.policy, manager, store, signal=signal or own, default_signal=default
        )
        stack.callback(autoscaler.close)
        manager.add_veto(lambda: autoscaler.refusal)
        if dry_run:
            autoscaler.refusal = f"{settings.pool} was opened with dry_run=True; call dry_run() instead of run()"
        try:
            yield autoscaler
        finally:
            autoscaler.refusal = f"{settings.pool} has been closed; call run() inside the `with` block"


def _path(given: str | os.PathLike[str] | None) -> Path | None:
    return None if given is None else Path(given)
