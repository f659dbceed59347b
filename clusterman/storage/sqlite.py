"""The default store: one SQLite file, which any number of pools and processes on a host may share."""

import contextlib
import math
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final, TypeVar

import msgspec

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Offset, Pause, in_force
from clusterman.core.stored import pack, unpack
from clusterman.errors import StorageError

_T = TypeVar("_T")
_DAY: Final = 86400
_PRUNE_EVERY_SECONDS: Final = 3600
# Entry N takes a file from schema version N to N + 1.
_MIGRATIONS: Final = (
    (
        "CREATE TABLE state (pool TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (pool, name))",
        "CREATE TABLE records (pool TEXT NOT NULL, time REAL NOT NULL, body BLOB NOT NULL)",
        "CREATE INDEX records_by_time ON records (pool, time)",
        "CREATE TABLE series (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, pool TEXT NOT NULL,"
        " UNIQUE (kind, key))",
        "CREATE TABLE points (series INTEGER, time INTEGER, value NOT NULL, PRIMARY KEY (series, time)) WITHOUT ROWID",
    ),
)
SCHEMA_VERSION: Final = len(_MIGRATIONS)


class SqliteStore:
    def __init__(self, path: Path, pool: PoolId, *, records_days: float = 14, metrics_days: float = 90) -> None:
        self._path, self._pool = path, str(pool)
        self._records_days, self._metrics_days = records_days, metrics_days
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()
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
        with self._transaction() as db:
            db.execute("INSERT INTO records VALUES (?, ?, ?)", (self._pool, record.timestamp, pack(record)))
            if record.timestamp - self._pruned_at >= _PRUNE_EVERY_SECONDS:
                self._prune(db, record.timestamp)

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        with self._transaction() as db:
            rows = db.execute(
                "SELECT body FROM records WHERE pool = ? AND time BETWEEN ? AND ?"
                " ORDER BY time DESC, rowid DESC LIMIT ?",
                (self._pool, start, end, limit),
            )
            return [unpack(body, Record) for (body,) in rows][::-1]

    def add_samples(self, samples: Iterable[Sample]) -> None:
        with self._transaction() as db:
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
        with self._transaction() as db:
            rows = db.execute(
                "SELECT time, value FROM points JOIN series ON series.id = points.series"
                " WHERE kind = ? AND key = ? AND time BETWEEN ? AND ? ORDER BY time",
                (kind.value, key, start, end),
            )
            return [(time, msgspec.json.decode(value) if isinstance(value, str) else value) for time, value in rows]

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        with self._transaction() as db:
            rows = db.execute(
                "SELECT key FROM series WHERE kind = ? AND EXISTS"
                " (SELECT 1 FROM points WHERE points.series = series.id AND time BETWEEN ? AND ?) ORDER BY key",
                (kind.value, start, end),
            )
            return [key for (key,) in rows if key.startswith(prefix)]

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _state(self, name: str, kind: type[_T]) -> _T | None:
        with self._transaction() as db:
            row = db.execute("SELECT body FROM state WHERE pool = ? AND name = ?", (self._pool, name)).fetchone()
            return None if row is None else unpack(row[0], kind)

    def _set_state(self, name: str, value: msgspec.Struct | None) -> None:
        with self._transaction() as db:
            if value is None:
                db.execute("DELETE FROM state WHERE pool = ? AND name = ?", (self._pool, name))
            else:
                db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", (self._pool, name, pack(value)))

    def _prune(self, db: sqlite3.Connection, now: float) -> None:
        db.execute("DELETE FROM records WHERE pool = ? AND time < ?", (self._pool, now - self._records_days * _DAY))
        db.execute(
            "DELETE FROM points WHERE series IN (SELECT id FROM series WHERE pool = ?) AND time < ?",
            (self._pool, now - self._metrics_days * _DAY),
        )
        self._pruned_at = now

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._connection or self._connect() as db:
                    yield db
            except (sqlite3.Error, OSError, ValueError, msgspec.DecodeError) as error:
                # Reconnect next time, in case somebody has fixed or replaced the file.
                self._disconnect()
                raise StorageError(
                    f"the store {self._path} cannot be used: {error}; fix it or set storage.path"
                ) from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = self._connection = sqlite3.connect(self._path, timeout=2, check_same_thread=False)
        if self._version(db) < SCHEMA_VERSION:
            db.execute("PRAGMA journal_mode = WAL")
            with db:
                db.execute("BEGIN IMMEDIATE")
                # Another process may have migrated it while we waited for the lock.
                for statements in _MIGRATIONS[self._version(db) :]:
                    for statement in statements:
                        db.execute(statement)
                db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        db.execute("PRAGMA synchronous = NORMAL")
        return db

    @staticmethod
    def _version(db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise ValueError(f"it has schema version {version}, and this clusterman supports {SCHEMA_VERSION}; upgrade")
        return version

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
