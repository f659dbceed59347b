"""A connection to the SQLite file, which follows the file when it is deleted or replaced."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec

from clusterman.errors import StorageError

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
_BUSY_SECONDS: Final = 2
# The pools of one process take turns to write. SQLite's own lock is polled, so one of many could keep missing it.
_TURNS: dict[Path, "threading.RLock"] = {}


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._identity: tuple[int, int] | None = None

    def close(self) -> None:
        # A transaction that hangs must not keep the process from exiting.
        if self._lock.acquire(timeout=1):
            self._disconnect()
            self._lock.release()

    @contextlib.contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection and self._identity != _identity_of(self._path):
                    # The old file's log is still at the same path, and SQLite would apply it to the new file.
                    self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                    self._disconnect()
                with self._turn() if writes else contextlib.nullcontext(), self._connection or self._connect() as db:
                    yield db
            except (sqlite3.Error, OSError, ValueError, msgspec.DecodeError) as error:
                # Reconnect next time, in case somebody has fixed or replaced the file.
                self._disconnect()
                raise StorageError(
                    f"the store {self._path} cannot be used: {error}; fix it or set storage.path"
                ) from error

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        lock = _TURNS.setdefault(self._path, threading.RLock())
        if not lock.acquire(timeout=_BUSY_SECONDS):
            raise sqlite3.OperationalError("database is locked")
        try:
            yield
        finally:
            lock.release()

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        db = self._connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, check_same_thread=False)
        self._identity = _identity_of(self._path)
        if self._version(db) < SCHEMA_VERSION:
            with self._turn(), db:
                db.execute("PRAGMA journal_mode = WAL")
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


def _identity_of(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino
