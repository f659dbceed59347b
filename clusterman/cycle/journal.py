"""A cycle's access to the store. A store error does not stop the cycle: it becomes a doubt, which blocks removal."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Offset, Pause, in_force
from clusterman.cycle.memory_keeper import Align, MemoryKeeper
from clusterman.cycle.summaries import Summariser
from clusterman.errors import StorageError
from clusterman.ports import Store

_T = TypeVar("_T")


class Journal:
    """Reads a pool's pause, offset and memory, and writes its records. A failed read returns the last known value."""

    def __init__(self, pool: PoolId, store: Store, align: Align) -> None:
        self.pool, self.store, self._align = pool, store, align
        self.doubts: tuple[Reason, ...] = ()  # the first store error of this cycle, if there was one
        self.memory, self._dry_run_memory = MemoryKeeper(), MemoryKeeper()
        self._pause: Pause | None = None
        self._offset: Offset | None = None
        self._emptied = False  # the store lost its contents, and the pause and offset are not restored yet
        self._summariser = Summariser()

    def continue_from(self, previous: "Journal") -> None:
        self.memory, self._dry_run_memory = previous.memory, previous._dry_run_memory
        self._pause, self._offset, self._emptied = previous._pause, previous._offset, previous._emptied

    def start_cycle(self) -> None:
        self.doubts = ()

    def attempt(self, access: Callable[[Store], _T]) -> _T | None:
        """Returns None, and notes a doubt, if the store fails."""
        try:
            return access(self.store)
        except StorageError as error:
            self._note(str(error))
            return None

    def pause(self, now: float) -> Pause | None:
        try:
            self._pause = self.store.pause(now) or (self._pause if self._emptied else None)
        except StorageError as error:
            self._note(str(error))
        return in_force(self._pause, now)

    def is_paused(self, now: float) -> bool:
        """For the check before each action, on any thread. It notes no doubt."""
        with contextlib.suppress(StorageError):
            self._pause = self.store.pause(now) or (self._pause if self._emptied else None)
        return in_force(self._pause, now) is not None

    def offset(self, now: float) -> Offset | None:
        try:
            self._offset = self.store.offset(now) or (self._offset if self._emptied else None)
        except StorageError as error:
            self._note(str(error))
        return in_force(self._offset, now)

    def load_memory(self) -> MemoryKeeper:
        if self.attempt(lambda store: self.memory.load(store, self._align)) or self._emptied:
            self._emptied = True
            self._note("the store was deleted or emptied; the pool's last known pause, offset and memory are restored")
            self.attempt(self._restore)
        return self.memory

    def load_dry_run_memory(self) -> MemoryKeeper:
        """Dry runs start from the stored memory, and then keep their own."""
        if not self._dry_run_memory.was_read:
            self.attempt(lambda store: self._dry_run_memory.load(store, self._align))
        return self._dry_run_memory

    def save_memory(self, memory: Memory) -> None:
        """If it cannot be stored now, it is merged with the stored copy when the store works again."""
        self.memory.hold(memory)
        self.attempt(self.memory.save)

    def record(self, plan: Plan, outcomes: tuple[Outcome, ...], *, dry_run: bool) -> Record:
        """Stores the cycle's record and returns it, including any store error that came after the decision."""

        def as_record() -> Record:
            late = tuple(doubt for doubt in self.doubts if doubt not in plan.reasons)
            whole = structs.replace(plan, reasons=plan.reasons + late) if late else plan
            return Record.of(self.pool, whole, outcomes, dry_run=dry_run)

        record = as_record()
        try:
            self._summariser.store(record, self.store)
        except StorageError as error:
            self._note(str(error))
            return as_record()
        return record

    def _restore(self, store: Store) -> None:
        if self._pause and store.pause(self._pause.since) is None:
            store.set_pause(self._pause)
        if self._offset and store.offset(self._offset.since) is None:
            store.set_offset(self._offset)
        self._emptied = False

    def _note(self, problem: str) -> None:
        self.doubts = self.doubts or (Reason(ReasonCode.STORE_FAILED, problem),)
