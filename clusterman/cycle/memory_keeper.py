"""Keeps a pool's memory between cycles, whether or not the store works."""

import contextlib
from collections.abc import Callable
from typing import Final

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.stored import DamagedError
from clusterman.cycle.recovery import falling, merged, replayed, rewound
from clusterman.errors import StorageError
from clusterman.planner.pool.state import PoolState
from clusterman.ports import Store

_MAX_REPLAYED_RECORDS: Final = 200

Align = Callable[[Memory], tuple[Memory, float]]  # `PoolManager.align`


class MemoryKeeper:
    """`current` is the best that is known. It is saved only over a copy that was just read, or found damaged."""

    def __init__(self) -> None:
        self.current = Memory()
        self.unsaved = False
        self._stored: Memory | None = None  # as last read or written
        self._may_save = False
        # The first copy that is read may be missing what an earlier process could not save.
        self._needs_replay = self._lost = False
        self._known_size: int | None = None

    @property
    def was_read(self) -> bool:
        return self._stored is not None

    def load(self, store: Store, align: Align) -> bool:
        """Returns whether the store has lost a memory that it had. Raises StorageError."""
        self._may_save = False
        try:
            stored = store.memory()
        except StorageError as error:
            if isinstance(error.__cause__, DamagedError):
                self._may_save = self.unsaved = True
                if not self.was_read:
                    self._stored, self._needs_replay, self._lost = Memory(), True, True
            raise
        before, self._stored, self._may_save = self._stored, stored, True
        if stored is before or stored == before:
            return False
        if before is None and stored.observed_at is not None:
            self._needs_replay = True
            if self.current.observed_at is None:
                self._known_size = sum(max(group.target or 0, group.fulfilled) for group in stored.groups.values())
        if self.unsaved or (stored.observed_at or 0) < (self.current.observed_at or 0):
            # The clock may have stepped between the two, and their times can be told apart only before the merge.
            self.hold(merged(align(stored)[0], align(self.current)[0]))
        else:
            self.current = stored
        return before is not None and stored == Memory()

    def hold(self, memory: Memory) -> None:
        self.current, self.unsaved = memory, True

    def save(self, store: Store) -> None:
        """Does nothing if the latest `load` failed. Raises StorageError."""
        if self._may_save and not self._lost:
            store.save_memory(self.current)
            self._stored, self.unsaved = self.current, False

    def as_of(self, now: float, store: Store, policy: Policy) -> Memory:
        """Returns the memory to decide with, after any repair."""
        self.current = rewound(self.current, now)
        if self._needs_replay and self._stored is not None:
            self._needs_replay = False
            with contextlib.suppress(StorageError):
                records = store.records(self._stored.observed_at or 0, now, _MAX_REPLAYED_RECORDS)
                unsaved = (
                    record
                    for record in records
                    if self._lost or any(reason.code == ReasonCode.STORE_FAILED for reason in record.reasons)
                )
                self.current = replayed(self.current, (record for record in unsaved if not record.dry_run), policy)
        return self.current

    def restart_delay_if_unknown(self, state: PoolState) -> bool:
        """Counts the pool's size as wanted now, if the peak that explains it may be lost. Returns whether it did."""
        unexplained = self._lost or (self._known_size is not None and state.target > self._known_size)
        self._lost, self._known_size = False, None
        if not (unexplained and state.policy.scale_down_delay_seconds):
            return False
        self.hold(structs.replace(self.current, peaks=falling((*self.current.peaks, (state.now, float(state.target))))))
        return True
