"""The default store: one SQLite file, which any number of pools and processes on a host may share."""

import math
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Offset, Pause, in_force
from clusterman.core.stored import pack, unpack
from clusterman.storage.sqlite_file import SqliteFile

_T = TypeVar("_T")
_DAY: Final = 86400
_HOUR: Final = 3600
# One pool's rows.
_RECORDS: Final = "records WHERE pool = ?"
_POINTS: Final = "points WHERE series IN (SELECT id FROM series WHERE pool = ?)"


class SqliteStore:
    def __init__(self, path: Path, pool: PoolId, *, records_days: float = 14, metrics_days: float = 90) -> None:
        self._path, self._pool = path, str(pool)
        self._records_days, self._metrics_days = records_days, metrics_days
        # Two connections, so that a write that waits for a lock does not hold up a read.
        self._reader, self._writer = SqliteFile(path), SqliteFile(path)
        self._pruned_at = float("-inf")

    @property
    def exists(self) -> bool:
        """Whether the file exists. Every other method creates it."""
        return os.path.isfile(self._path)

    def pause(self, now: float) -> Pause | None:
        return in_force(self._state("pause", Pause), now)

    def set_pause(self, pause: Pause | None) -> None:
        self._set_state("pause", pause)

    def offset(self, now: float) -> Offset | None:
        return in_force(self._state("offset", Offset), now)

    def set_offset(self, offset: Offset | None) -> None:
        self._set_state("offset", offset)

    def memory(self) -> Memory:
        return self._state("memory", Memory) or Memory()

    def save_memory(self, memory: Memory) -> None:
        self._set_state("memory", memory)

    def add_record(self, record: Record) -> None:
        with self._writer.transaction(writes=True) as db:
            db.execute("INSERT INTO records VALUES (?, ?, ?)", (self._pool, record.timestamp, pack(record)))
            if abs(record.timestamp - self._pruned_at) >= _HOUR:
                self._prune(db, record.timestamp)

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        with self._reader.transaction() as db:
            rows = db.execute(
                "SELECT body FROM records WHERE pool = ? AND time BETWEEN ? AND ?"
                " ORDER BY time DESC, rowid DESC LIMIT ?",
                (self._pool, start, end, limit),
            )
            return [unpack(body, Record) for (body,) in rows][::-1]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        with self._writer.transaction(writes=True) as db:
            for sample in samples:
                series = (sample.kind.value, sample.key)
                value = (
                    sample.value
                    if isinstance(sample.value, int | float)
                    else msgspec.json.encode(sample.value).decode()
                )
                db.execute("INSERT OR IGNORE INTO series (kind, key, pool) VALUES (?, ?, ?)", (*series, self._pool))
                db.execute(
                    "INSERT OR REPLACE INTO points SELECT id, ?, ? FROM series WHERE kind = ? AND key = ?",
                    (sample.time, value, *series),
                )

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        with self._reader.transaction() as db:
            rows = db.execute(
                "SELECT time, value FROM points JOIN series ON series.id = points.series"
                " WHERE kind = ? AND key = ? AND time BETWEEN ? AND ? ORDER BY time",
                (kind.value, key, start, end),
            )
            return [(time, msgspec.json.decode(value) if isinstance(value, str) else value) for time, value in rows]

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        with self._reader.transaction() as db:
            rows = db.execute(
                "SELECT key FROM series WHERE kind = ? AND EXISTS"
                " (SELECT 1 FROM points WHERE points.series = series.id AND time BETWEEN ? AND ?) ORDER BY key",
                (kind.value, start, end),
            )
            return [key for (key,) in rows if key.startswith(prefix)]

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _state(self, name: str, kind: type[_T]) -> _T | None:
        with self._reader.transaction() as db:
            row = db.execute("SELECT body FROM state WHERE pool = ? AND name = ?", (self._pool, name)).fetchone()
            return None if row is None else unpack(row[0], kind)

    def _set_state(self, name: str, value: msgspec.Struct | None) -> None:
        with self._writer.transaction(writes=True) as db:
            if value is None:
                db.execute("DELETE FROM state WHERE pool = ? AND name = ?", (self._pool, name))
            else:
                db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", (self._pool, name, pack(value)))

    def _prune(self, db: sqlite3.Connection, now: float) -> None:
        (trusted,) = db.execute(
            "SELECT EXISTS (SELECT 1 FROM records WHERE pool = ? AND time BETWEEN ? AND ?)",
            (self._pool, now - _DAY - _HOUR, now - _HOUR),
        ).fetchone()
        for rows, days in ((_RECORDS, self._records_days), (_POINTS, self._metrics_days)):
            cutoff = now - days * _DAY
            (expired,) = db.execute(f"SELECT count(*) FROM {rows} AND time < ?", (self._pool, cutoff)).fetchone()
            if not expired:
                continue
            enough_left = f"SELECT 1 FROM {rows} AND time >= ? LIMIT 1 OFFSET ?"
            if not db.execute(enough_left, (self._pool, cutoff, expired - 1)).fetchone():
                # Most of the history would go, so the clock may have jumped ahead. Wait until cycles have run on
                # this clock for an hour, and then delete a quarter at a time.
                if not trusted:
                    continue
                quarter = f"SELECT time FROM {rows} ORDER BY time LIMIT 1 OFFSET ?"
                (cutoff,) = db.execute(quarter, (self._pool, expired // 4)).fetchone()
            db.execute(f"DELETE FROM {rows} AND time < ?", (self._pool, cutoff))
        self._pruned_at = now
