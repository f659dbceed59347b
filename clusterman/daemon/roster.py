"""Which pools the daemon runs. A pool that cannot run is left out and tried again, and the others go on."""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection
from pathlib import Path

from clusterman.config.selection import Selection, label_of
from clusterman.config.settings import Settings
from clusterman.config.watching import stamp_of
from clusterman.core.record import PoolId
from clusterman.daemon.left_out import LeftOut
from clusterman.daemon.mode import Mode
from clusterman.daemon.pool_log import logging_for
from clusterman.daemon.running_pool import RunningPool
from clusterman.errors import ConfigError

logger = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 2.5
_LIST_EVERY_SECONDS = 30  # even if the directory looks unchanged

Load = Callable[[], Settings]


class _FileRemoved(Exception):
    """Ends the loop of a pool that was found by its file."""


class Roster:
    """Its dicts are replaced and never changed, so any thread may read them."""

    def __init__(
        self,
        selection: Selection,
        load: Callable[[str, str | None], Settings],
        open_pool: Callable[[Settings, Load], RunningPool],
        elapsed: Callable[[], float],
        mode: Mode,
    ) -> None:
        """`load` takes a pool's name and scheduler."""
        self._selection, self._load, self._open_pool = selection, load, open_pool
        self._elapsed, self._mode = elapsed, mode
        self.running: dict[PoolId, RunningPool] = {}
        self.left_out: dict[PoolId, LeftOut] = {}
        self._stamps: list[object] = []
        self._listed_at = self._look_at = elapsed()

    def open(self) -> None:
        """Opens every pool. Raises the first error if none can be opened."""
        selection = self._selection
        if selection.names and not selection.several:
            name = selection.names[0]
            settings = self._load(name, selection.scheduler)
            self.running = {settings.pool: self._open_pool(settings, lambda: self._load(name, selection.scheduler))}
            return
        self._installation = selection.installation()
        errors = {}
        for pool in selection.pools(self._installation):
            try:
                self._open(pool, self._load(pool.pool, pool.scheduler))
            except Exception as error:
                errors[pool] = error
        if not self.running:
            raise next(iter(errors.values()))
        for pool, failure in errors.items():
            self._leave_out(pool, failure)

    def update(self) -> list[RunningPool]:
        """Returns the pools that it has opened. Raises what ended the loop of a daemon's only pool."""
        for pool, running in self.running.items():
            if running.ended:
                self._drop(pool, running)
        if not self._selection.several:
            return []
        if self._elapsed() >= self._look_at:
            self._look_at, stamp = self._elapsed() + _LOOK_EVERY_SECONDS, functools.cache(stamp_of)
            for running in self.running.values():
                running.wake_if_changed(stamp)
            if self._selection.names is None:
                self._follow_files(stamp)
        return [self.running[pool] for pool, out in self.left_out.items() if out.due() and self._retry(pool, out)]

    def close(self) -> None:
        for running in self.running.values():
            running.loop.stop()
        with contextlib.ExitStack() as stack:
            for running in self.running.values():
                stack.callback(running.close)

    def _open(self, pool: PoolId, settings: Settings) -> None:
        with logging_for(label_of(pool)):
            opened = self._open_pool(settings, lambda: self._reload(pool))
        self.running = self.running | {pool: opened}
        self._keep_left_out(self.left_out.keys() - {pool})

    def _reload(self, pool: PoolId) -> Settings:
        """On the pool's thread. If every file is gone, as when a volume fails, each pool keeps its last config."""
        if self._selection.names is None and pool not in self._selection.pools(self._selection.installation()):
            raise _FileRemoved
        return self._load(pool.pool, pool.scheduler)

    def _drop(self, pool: PoolId, running: RunningPool) -> None:
        if running.error and not self._selection.several:
            raise running.error
        self.running = {other: each for other, each in self.running.items() if other != pool}
        self._stamps = self._stamps[:1]  # its file may be back already
        if isinstance(running.error, _FileRemoved):
            with logging_for(label_of(pool)):
                logger.warning("the pool's file is gone, so it is no longer scaled; its nodes stay as they are")
        elif running.error:
            self._leave_out(pool, running.error)

    def _follow_files(self, stamp: Callable[[Path], object]) -> None:
        """It only lists the pools. Each one is loaded when its files have stopped changing."""
        stamps = [stamp(self._installation.service_file), stamp(self._installation.directory / self._selection.cluster)]
        if stamps == self._stamps and self._elapsed() - self._listed_at < _LIST_EVERY_SECONDS:
            return
        before, self._stamps, self._listed_at = self._stamps, stamps, self._elapsed()
        with contextlib.suppress(ConfigError):  # each running pool reports it
            if stamps[:1] != before[:1]:
                self._installation = self._selection.installation()
        try:
            pools = self._selection.pools(self._installation)
        except ConfigError:
            return
        self._keep_left_out(pools)
        for pool in pools:
            if pool not in self.running and pool not in self.left_out:
                self._leave_out(pool, None)

    def _retry(self, pool: PoolId, out: LeftOut) -> bool:
        with logging_for(label_of(pool)):
            try:
                try:
                    out.settings = settings = self._load(pool.pool, pool.scheduler)
                finally:
                    unchanged = out.files.confirm_load()
                if unchanged:
                    self._open(pool, settings)
                    logger.info("the pool has been added")
            except Exception as error:
                out.failed(error)
        return pool in self.running

    def _leave_out(self, pool: PoolId, error: Exception | None) -> None:
        out = LeftOut(pool, self._files_of(pool), self._elapsed, self._mode)
        if error:
            with logging_for(label_of(pool)):
                out.failed(error)
        self.left_out = self.left_out | {pool: out}

    def _keep_left_out(self, pools: Collection[PoolId]) -> None:
        before, self.left_out = self.left_out, {pool: out for pool, out in self.left_out.items() if pool in pools}
        for pool in before.keys() - self.left_out.keys():
            before[pool].close()

    def _files_of(self, pool: PoolId) -> tuple[Path, Path]:
        installation = self._installation
        return installation.service_file, installation.directory / pool.cluster / f"{pool.pool}.{pool.scheduler}"
