"""An operator's hand on a pool: looking without leaving a trace, and setting the target directly."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Final

from msgspec import structs

from clusterman.autoscaler import Autoscaler
from clusterman.core.plan import Reason
from clusterman.core.policy import Policy
from clusterman.core.record import MANUAL, PoolId, Record
from clusterman.core.resources import Request
from clusterman.core.snapshot import Pause, Reading
from clusterman.errors import ActionError, StorageError
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.state import PoolState
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store

_HOLD: Final = "clusterman manage is setting the target"
_HOLD_SECONDS: Final = 120


class PoolInspector(Autoscaler):
    """Sees what a cycle would, and stores nothing. Its methods raise ObservationError."""

    def pool_state(self) -> PoolState:
        self._troubles = []
        return self._look(self._recall(()))

    def inputs(self) -> Inputs:
        survey = self.pool_state()
        reading = self._read(survey)
        reading = structs.replace(reading, doubts=(*reading.doubts, *self._troubles))
        return Inputs(self.pool, survey.policy, survey.snapshot, survey.memory, reading)

    @property
    def troubles(self) -> list[Reason]:
        """What could not be read from the store."""
        return self._troubles


class ManualScaler(PoolInspector):
    """One cycle towards an operator's target. It works under the pause that it found, and stops at any other."""

    def __init__(self, pool: PoolId, policy: Policy, manager: PoolManager, store: Store, target: int) -> None:
        super().__init__(pool, policy, manager, store)
        self._target = target
        self._held = store.pause(manager.clock.now())
        self._holding = False
        if self._held and self._held.reason == _HOLD:
            raise ActionError(f"the pool is {self._held}; wait for that to end, or stop it with `clusterman enable`")

    def carry_out(self, author: str) -> Record:
        with self._daemons_paused(author):
            return self.run(finish_removals=True)

    def _read(self, survey: PoolState, growth_only: bool = False) -> Reading:
        return Reading(MANUAL, Request(), target=self._target)

    def _pause(self) -> Pause | None:
        pause = super()._pause()
        return None if self._is_held(pause) else pause

    def _veto(self) -> str | None:
        with contextlib.suppress(StorageError):
            if self._holding and not self._is_held(super()._pause()):
                return "the pool's pause has ended or changed, so a daemon may be acting"
        return None

    def _is_held(self, pause: Pause | None) -> bool:
        return pause is not None and self._held is not None and pause.since == self._held.since

    @contextlib.contextmanager
    def _daemons_paused(self, author: str) -> Iterator[None]:
        """Otherwise a daemon would spend a second budget on the same nodes. If we die, the pause soon lapses."""
        store, clock = self._store, self.manager.clock
        current = store.pause(clock.now())
        if current is not None and not self._is_held(current):
            raise ActionError(f"since the preview, the pool has been {current}; nothing was done")
        self._holding = True
        if current is not None:
            yield
            return
        held = self._held = Pause(clock.now(), clock.now() + _HOLD_SECONDS, author, _HOLD)
        store.set_pause(held)
        done = threading.Event()

        def renew() -> None:
            while not done.wait(_HOLD_SECONDS / 4):
                with contextlib.suppress(StorageError):
                    if self._is_held(store.pause(clock.now())):
                        store.set_pause(structs.replace(held, until=clock.now() + _HOLD_SECONDS))

        renewer = threading.Thread(target=renew, name="clusterman-hold", daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            self.manager.halt()
            if self._is_held(store.pause(clock.now())):
                store.set_pause(None)
