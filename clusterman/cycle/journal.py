"""A cycle's access to the store. A store error does not stop the cycle: it becomes a doubt, which blocks removal."""

from collections.abc import Callable
from typing import TypeVar

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.errors import StorageError
from clusterman.ports import Store

_T = TypeVar("_T")


class Journal:
    """Loads and saves a pool's memory, and writes the record of each cycle."""

    def __init__(self, pool: PoolId, store: Store) -> None:
        self.pool, self._store = pool, store
        self.doubts: tuple[Reason, ...] = ()  # the first store error of this cycle, if there was one
        self._unsaved: Memory | None = None  # newer than the stored memory, because saving it failed

    def start_cycle(self) -> None:
        self.doubts = ()

    def attempt(self, access: Callable[[Store], _T]) -> _T | None:
        """Returns None, and notes a doubt, if the store fails."""
        try:
            return access(self._store)
        except StorageError as error:
            self._note(error)
            return None

    def load_memory(self) -> Memory:
        return self._unsaved or self.attempt(lambda store: store.memory()) or Memory()

    def save_memory(self, memory: Memory) -> bool:
        """Returns whether it was stored. If it was not, `load_memory` still returns it."""
        self._unsaved = memory
        try:
            self._store.save_memory(memory)
        except StorageError as error:
            self._note(error)
            return False
        self._unsaved = None
        return True

    def discard_unsaved(self) -> None:
        self._unsaved = None

    def record(self, plan: Plan, outcomes: tuple[Outcome, ...], *, dry_run: bool) -> Record:
        """Stores the cycle's record and returns it, including any store error that came after the decision."""

        def as_record() -> Record:
            late = tuple(doubt for doubt in self.doubts if doubt not in plan.reasons)
            whole = structs.replace(plan, reasons=plan.reasons + late) if late else plan
            return Record.of(self.pool, whole, outcomes, dry_run=dry_run)

        record = as_record()
        try:
            self._store.add_record(record)
        except StorageError as error:
            self._note(error)
            return as_record()
        return record

    def _note(self, error: StorageError) -> None:
        self.doubts = self.doubts or (Reason(ReasonCode.STORE_FAILED, str(error)),)
