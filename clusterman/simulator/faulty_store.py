"""The simulated world's store: a MemoryStore whose calls can be made slow, or made to fail."""

import math
from collections.abc import Iterable

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause
from clusterman.simulator.faults import Faults
from clusterman.simulator.store import MemoryStore


class FaultyStore(MemoryStore):
    def __init__(self, faults: Faults, *, keeps_metrics: bool = True) -> None:
        super().__init__(keeps_metrics=keeps_metrics)
        self._faults = faults

    def pause(self, now: float) -> Pause | None:
        return self._faults.store("pause", lambda: MemoryStore.pause(self, now))

    def set_pause(self, pause: Pause | None) -> None:
        self._faults.store("set_pause", lambda: MemoryStore.set_pause(self, pause))

    def offset(self, now: float) -> Offset | None:
        return self._faults.store("offset", lambda: MemoryStore.offset(self, now))

    def set_offset(self, offset: Offset | None) -> None:
        self._faults.store("set_offset", lambda: MemoryStore.set_offset(self, offset))

    def memory(self) -> Memory:
        return self._faults.store("memory", lambda: MemoryStore.memory(self))

    def save_memory(self, memory: Memory) -> None:
        self._faults.store("save_memory", lambda: MemoryStore.save_memory(self, memory))

    def add_record(self, record: Record) -> None:
        self._faults.store("add_record", lambda: MemoryStore.add_record(self, record))

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        return self._faults.store("records", lambda: MemoryStore.records(self, start, end, limit))

    def add_samples(self, samples: Iterable[Sample]) -> None:
        self._faults.store("add_samples", lambda: MemoryStore.add_samples(self, samples))

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        return self._faults.store("series", lambda: MemoryStore.series(self, kind, key, start, end))

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        return self._faults.store("metric_keys", lambda: MemoryStore.metric_keys(self, kind, prefix, start, end))
