"""An in-memory store. Its contents are lost when the process exits."""

import bisect
import math
from collections import deque
from collections.abc import Iterable
from operator import attrgetter, itemgetter

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause, in_force

_time = itemgetter(0)


class MemoryStore:
    def __init__(self, most_records: int = 1000, *, keeps_metrics: bool = True) -> None:
        self._keeps_metrics = keeps_metrics
        self._pause: Pause | None = None
        self._offset: Offset | None = None
        self._memory = Memory()
        self._records: deque[Record] = deque(maxlen=most_records)
        self._series: dict[tuple[MetricType, str], list[Point]] = {}

    def pause(self, now: float) -> Pause | None:
        return in_force(self._pause, now)

    def set_pause(self, pause: Pause | None) -> None:
        self._pause = pause

    def offset(self, now: float) -> Offset | None:
        return in_force(self._offset, now)

    def set_offset(self, offset: Offset | None) -> None:
        self._offset = offset

    def memory(self) -> Memory:
        return self._memory

    def save_memory(self, memory: Memory) -> None:
        self._memory = memory

    def add_record(self, record: Record) -> None:
        self._records.append(record)

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        found = sorted((r for r in self._records if start <= r.timestamp <= end), key=attrgetter("timestamp"))
        return found[max(len(found) - limit, 0) :]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        for sample in samples if self._keeps_metrics else ():
            points = self._series.setdefault((sample.kind, sample.key), [])
            if not points or points[-1][0] < sample.time:
                points.append((sample.time, sample.value))
            else:
                position = bisect.bisect_left(points, sample.time, key=_time)
                points[position : position + (points[position][0] == sample.time)] = [(sample.time, sample.value)]

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        points = self._series.get((kind, key), [])
        return points[bisect.bisect_left(points, start, key=_time) : bisect.bisect_right(points, end, key=_time)]

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        keys = sorted(key for found, key in self._series if found is kind and key.startswith(prefix))
        return [key for key in keys if self.series(kind, key, start, end)]
