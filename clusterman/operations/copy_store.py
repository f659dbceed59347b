"""The steps of `clusterman storage copy`. Each adds what the target lacks, so an interrupted copy can be resumed."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final, TypeVar

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.snapshot import Offset, Pause
from clusterman.core.wording import count
from clusterman.errors import ConfigError
from clusterman.history import records_backwards
from clusterman.wiring.adapters import Adapters

_Setting = TypeVar("_Setting", Pause, Offset)
_DAY: Final = 86400
_RECORDS_AT_ONCE: Final = 50
_POINTS_AT_ONCE: Final = 5000


class StoreCopy:
    def __init__(self, pool: Adapters, source: str, target: str, start: float, now: float, *, scan: bool) -> None:
        storage = pool.settings.storage
        if source == "sqlite" and not storage.path.is_file():
            raise ConfigError(f"there is no store {storage.path}; run this on the daemon's host, or set storage.path")
        if target == "dynamodb":
            pool.check_account()
        self._pool, self._start, self._now = pool, start, now
        self._source, self._target = (pool.store_in(backend, in_bulk=True) for backend in (source, target))
        # With the ConfigMap back end, history stays in SQLite.
        self._history = self._target if target == "dynamodb" else pool.store_in("sqlite")
        self._metrics_days = storage.dynamo.metrics_days if target == "dynamodb" else storage.metrics_days
        self._search = scan or source != "dynamodb"

    def steps(self) -> Iterator[tuple[str, str]]:
        """Copies one part at a time, and yields its name and result."""
        source, target, now = self._source, self._target, self._now
        yield "pause", _copy_setting(source.pause(now), target.pause(now), target.set_pause)
        yield "offset", _copy_setting(source.offset(now), target.offset(now), target.set_offset)
        yield "memory", self._memory()
        yield "records", self._records()
        yield "metrics", self._metrics()

    def _memory(self) -> str:
        memory, present = self._source.memory(), self._target.memory()
        if memory == Memory():
            return "none to copy"
        if present != Memory() and (present.observed_at or 0) >= (memory.observed_at or 0):
            return "already there" if present.observed_at == memory.observed_at else "the target's is newer, and stays"
        self._target.save_memory(memory)
        return "copied"

    def _records(self) -> str:
        oldest = self._now - self._pool.settings.storage.records_days * _DAY
        found = kept = copied = 0
        records = records_backwards(self._source, self._start, math.inf)
        while page := list(islice(records, _RECORDS_AT_ONCE)):
            # Compare times instead of content, because either store may have truncated the record.
            present = {
                (r.timestamp, r.dry_run) for r in self._history.records(page[-1].timestamp, page[0].timestamp, 10**6)
            }
            recent = [record for record in page if record.timestamp >= oldest]
            missing = [record for record in recent if (record.timestamp, record.dry_run) not in present]
            for record in missing:
                self._history.add_record(record)
            found, kept, copied = found + len(page), kept + len(recent), copied + len(missing)
        return _summary(found, kept, copied, count(copied, "record"))

    def _metrics(self) -> str:
        oldest = self._now - self._metrics_days * _DAY
        found = kept = copied = metrics = 0
        keys = self._pool.metrics_in(self._source, self._start, math.inf, search=self._search)
        if self._search:
            # Spot prices belong to no pool, but the pool's simulations read them.
            prices = self._source.metric_keys(MetricType.METADATA, "spot_prices|", self._start)
            keys += [(MetricType.METADATA, key) for key in prices]
        for kind, key in keys:
            points = self._source.series(kind, key, self._start, math.inf)
            recent = [point for point in points if point[0] >= oldest]
            present = dict(self._history.series(kind, key, recent[0][0], recent[-1][0])) if recent else {}
            missing = [Sample(kind, key, *point) for point in recent if point[0] not in present]
            for first in range(0, len(missing), _POINTS_AT_ONCE):
                self._history.add_samples(missing[first : first + _POINTS_AT_ONCE])
            found, kept, copied = found + len(points), kept + len(recent), copied + len(missing)
            metrics += bool(missing)
        return _summary(found, kept, copied, f"{count(copied, 'point')} of {count(metrics, 'metric')}")


def _copy_setting(setting: _Setting | None, present: _Setting | None, store: Callable[[_Setting], None]) -> str:
    if setting is None:
        return "none to copy" + ("; the target has one, which stays" if present else "")
    if present == setting:
        return "already there"
    if present and present.since > setting.since:
        return "the target's is newer, and stays"
    store(setting)
    return f"copied: {setting.weight:+g}" if isinstance(setting, Offset) else f"copied: {setting}"


def _summary(found: int, kept: int, copied: int, what: str) -> str:
    parts = {
        f"copied {what}": copied,
        f"{kept - copied:,} already there": kept - copied,
        f"{found - kept:,} older than the target keeps": found - kept,
    }
    return "; ".join(text for text, number in parts.items() if number) or "none to copy"
