"""Limits how long a cycle waits for its store."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Final, TypeVar

from clusterman.bounded import StartJob, on_thread
from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause
from clusterman.errors import StorageError
from clusterman.ports import Store

_T = TypeVar("_T")
# Just above the back ends' own timeouts, whose messages say more.
_SECONDS: Final = 3.5
# A signal may read weeks of metrics.
_METRICS_FACTOR: Final = 6
# The share of the deadline that a call gets while the store is known to be slow.
_SHORT_SHARE: Final = 1 / 14


class _Lane:
    """Calls that tend to fail together."""

    def __init__(self) -> None:
        self.slow = False  # the latest call hung, or took long to fail
        self.abandoned: Future[Any] | None = None


class DeadlineStore:
    """A store that hangs costs one deadline. After that, calls fail quickly until it answers again."""

    def __init__(self, store: Store, name: str, seconds: float = _SECONDS, start: StartJob = on_thread) -> None:
        self._store, self._name, self._seconds, self._start = store, name, seconds, start
        # Separate lanes, so that a problem with writes or with history never stops the pause from being read.
        self._state, self._writes, self._history = _Lane(), _Lane(), _Lane()

    def pause(self, now: float) -> Pause | None:
        return self._call(self._state, lambda: self._store.pause(now))

    def set_pause(self, pause: Pause | None) -> None:
        self._call(self._writes, lambda: self._store.set_pause(pause))

    def offset(self, now: float) -> Offset | None:
        return self._call(self._state, lambda: self._store.offset(now))

    def set_offset(self, offset: Offset | None) -> None:
        self._call(self._writes, lambda: self._store.set_offset(offset))

    def memory(self) -> Memory:
        return self._call(self._state, self._store.memory)

    def save_memory(self, memory: Memory) -> None:
        self._call(self._writes, lambda: self._store.save_memory(memory))

    def add_record(self, record: Record) -> None:
        self._call(self._writes, lambda: self._store.add_record(record))

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        return self._call(self._history, lambda: self._store.records(start, end, limit))

    def add_samples(self, samples: Iterable[Sample]) -> None:
        listed = list(samples)  # on this thread, because a generator may read the caller's state
        self._call(self._writes, lambda: self._store.add_samples(listed))

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        return self._call(self._history, lambda: self._store.series(kind, key, start, end), _METRICS_FACTOR)

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        return self._call(self._history, lambda: self._store.metric_keys(kind, prefix, start, end), _METRICS_FACTOR)

    def _call(self, lane: _Lane, call: Callable[[], _T], factor: float = 1) -> _T:
        # Waiting for an abandoned write to end also keeps it from landing after a newer one.
        if lane.abandoned and not lane.abandoned.done():
            raise StorageError(f"the store ({self._name}) has still not answered an earlier request")
        short = self._seconds * _SHORT_SHARE
        seconds = factor * (short if lane.slow or self._state.slow else self._seconds)

        def run() -> _T:
            began = time.monotonic()
            try:
                value = call()
            except Exception:
                lane.slow = time.monotonic() - began > short
                raise
            lane.slow = False
            return value

        result: Future[_T] = self._start(run)
        try:
            return result.result(seconds)
        except TimeoutError:
            lane.slow, lane.abandoned = True, result
            raise StorageError(f"the store ({self._name}) did not answer within {seconds:.2g} s") from None
