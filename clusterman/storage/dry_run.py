"""Combines a shared store with the local store that dry runs on this host write to."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter, itemgetter

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause
from clusterman.errors import StorageError
from clusterman.ports import Store
from clusterman.storage.sqlite import SqliteStore


class DryRunStore:
    """Reads both stores. With `dry_run`, it writes only to the local one."""

    def __init__(self, shared: Store, local: SqliteStore, *, dry_run: bool) -> None:
        self._shared, self._local, self._dry_run = shared, local, dry_run

    def pause(self, now: float) -> Pause | None:
        return self._shared.pause(now)

    def set_pause(self, pause: Pause | None) -> None:
        self._live().set_pause(pause)

    def offset(self, now: float) -> Offset | None:
        return self._shared.offset(now)

    def set_offset(self, offset: Offset | None) -> None:
        self._live().set_offset(offset)

    def memory(self) -> Memory:
        return self._shared.memory()

    def save_memory(self, memory: Memory) -> None:
        self._live().save_memory(memory)

    def add_record(self, record: Record) -> None:
        (self._local if self._dry_run or record.dry_run else self._shared).add_record(record)

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        records = self._shared.records(start, end, limit)
        if self._local.exists and limit > 0:
            copied = {record.timestamp for record in records if record.dry_run}
            local = self._dry_run_records(records[0].timestamp if len(records) == limit else start, end, limit)
            records += islice((record for record in local if record.timestamp not in copied), limit)
        return sorted(records, key=attrgetter("timestamp"))[max(len(records) - limit, 0) :]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        (self._local if self._dry_run else self._shared).add_samples(samples)

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        points = self._shared.series(kind, key, start, end)
        if self._local.exists:
            # If a live collector runs too, a dry run must not duplicate the points that a signal receives.
            covered = {time // 60 for time, _ in points}
            points += [point for point in self._local.series(kind, key, start, end) if point[0] // 60 not in covered]
        return sorted(points, key=itemgetter(0))

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        local = self._local.metric_keys(kind, prefix, start, end) if self._local.exists else []
        return sorted({*self._shared.metric_keys(kind, prefix, start, end), *local})

    def _dry_run_records(self, start: float, end: float, page_size: int) -> Iterator[Record]:
        """Yields the newest first. Live records are skipped: they are from a daemon that ignores the shared store."""
        while page := self._local.records(start, end, page_size):
            yield from (record for record in reversed(page) if record.dry_run)
            end = math.nextafter(page[0].timestamp, -math.inf)

    def _live(self) -> Store:
        if self._dry_run:
            raise StorageError("a dry run cannot change the pause, the offset or the memory")
        return self._shared
