"""Setting a pool's target by hand, while its daemon is paused."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Final

from msgspec import Struct, structs

from clusterman.core.metrics import Sample
from clusterman.core.policy import Policy
from clusterman.core.record import MANUAL, PoolId, Record
from clusterman.core.resources import Request, Resources
from clusterman.core.snapshot import Pause, Reading
from clusterman.cycle.journal import Journal
from clusterman.cycle.observer import Observer
from clusterman.cycle.steps import Cycle
from clusterman.errors import ActionError, StorageError
from clusterman.planner.pool.state import PoolState
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store

_PAUSE_REASON: Final = "clusterman manage is setting the target"
_PAUSE_SECONDS: Final = 120


class _FixedTarget(Struct, frozen=True):
    """Takes the place of the pool's signals."""

    target: int
    spare_pods: tuple[tuple[int, Resources], ...] = ()

    def read(self, state: PoolState, *, growth_only: bool) -> Reading:
        return Reading(MANUAL, Request(), target=self.target)

    def recordings(self, now: float) -> list[Sample]:
        return []


class ManualScaler:
    """Runs one cycle towards an operator's target. It ignores the pause that it started under, and obeys any other."""

    def __init__(self, pool: PoolId, policy: Policy, manager: PoolManager, store: Store, target: int) -> None:
        self._manager, self._store = manager, store
        self._pause = store.pause(manager.clock.now())
        if self._pause and self._pause.reason == _PAUSE_REASON:
            raise ActionError(
                f"the pool is {self._pause}; wait for that to finish, or stop it with `clusterman enable`"
            )
        self._acting = False
        journal = Journal(pool, store, manager.align)
        self._observer = Observer(policy, manager, journal, _FixedTarget(target), ignores_pause=self._is_ours)
        self._cycle = Cycle(self._observer, journal, manager)
        manager.lease_drains()
        manager.add_veto(self._stop_if_pause_changed)

    def preview(self) -> Record:
        """What `apply` would do now. It stores nothing."""
        return self._observer.inputs().decision()

    def apply(self, author: str) -> Record:
        with self._daemons_paused(author):
            return self._cycle.run(finish_removals=True)

    def close(self) -> None:
        self._cycle.close()

    def _stop_if_pause_changed(self) -> str | None:
        with contextlib.suppress(StorageError):
            if self._acting and not self._is_ours(self._store.pause(self._manager.clock.now())):
                return "the pool's pause has ended or changed, so a daemon may be acting"
        return None

    def _is_ours(self, pause: Pause | None) -> bool:
        return pause is not None and self._pause is not None and pause.since == self._pause.since

    @contextlib.contextmanager
    def _daemons_paused(self, author: str) -> Iterator[None]:
        """A running daemon would remove nodes too, beyond the limits. If this process dies, the pause soon expires."""
        store, clock = self._store, self._manager.clock
        current = store.pause(clock.now())
        if current is not None and not self._is_ours(current):
            raise ActionError(f"since the preview, the pool has been {current}; nothing was done")
        self._acting = True
        if current is not None:
            yield
            return
        pause = self._pause = Pause(clock.now(), clock.now() + _PAUSE_SECONDS, author, _PAUSE_REASON)
        store.set_pause(pause)
        done = threading.Event()

        def renew() -> None:
            while not done.wait(_PAUSE_SECONDS / 4):
                with contextlib.suppress(StorageError):
                    if self._is_ours(store.pause(clock.now())):
                        store.set_pause(structs.replace(pause, until=clock.now() + _PAUSE_SECONDS))

        renewer = threading.Thread(target=renew, name="clusterman-pause", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            self._manager.halt()
            if self._is_ours(store.pause(clock.now())):
                store.set_pause(None)
