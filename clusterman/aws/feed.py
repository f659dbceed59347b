"""Values that are loaded from AWS on a background thread, so that a cycle never has to wait for them."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Final, Generic, TypeVar

from clusterman.aws.session import reading
from clusterman.errors import ClustermanError

logger = logging.getLogger(__name__)

_V = TypeVar("_V")
_FIRST_RETRY_SECONDS: Final = 10


class Feed(Generic[_V]):
    """Keeps a value for each key. A failed load keeps the last known values, and is retried with back-off."""

    def __init__(
        self,
        what: str,
        read: Callable[[list[str]], Mapping[str, _V]],
        elapsed: Callable[[], float],
        *,
        valid_seconds: float,
        longest_retry_seconds: float,
        log_level: int = logging.WARNING,
    ) -> None:
        self._what, self._read, self._elapsed, self._log_level = what, read, elapsed, log_level
        self._valid_seconds, self._longest_retry_seconds = valid_seconds, longest_retry_seconds
        # Replaced, never changed, and only when a value differs. So a reader needs no lock and can compare identity.
        self.values: Mapping[str, _V] = {}
        self.error: str | None = None  # of the last load
        self._lock = threading.Lock()
        self._expires: dict[str, float] = {}
        self._tried: set[str] = set()
        self._thread: threading.Thread | None = None
        self._queued: set[str] = set()  # being loaded, or waiting for the running load. Pools can share a feed
        self._started_at = -math.inf
        self._retry_at, self._retry_seconds = -math.inf, 0.0

    @property
    def loading(self) -> bool:
        return bool(self._queued)

    def restore(self, values: Mapping[str, _V], ages: Mapping[str, float]) -> None:
        """Starts with the values of an earlier process. `ages` has the seconds since each key was read."""
        self.values = values
        self._expires = {key: self._elapsed() + self._valid_seconds - age for key, age in ages.items()}

    def load(self, keys: Collection[str]) -> bool:
        """Starts to load the keys that are new or expired, and returns at once.

        Returns whether a key is being loaded for the first time. Only such a load is worth waiting for.
        """
        with self._lock:
            now = self._elapsed()
            if now < self._retry_at:
                return False
            due = {key for key in keys if now >= self._expires.get(key, -math.inf)}
            idle = not self._queued
            self._queued |= due
            if due and idle:
                self._started_at = time.monotonic()
                # A daemon thread, so that a call that hangs does not delay the exit of the process.
                self._thread = threading.Thread(target=self._load_queued, name="clusterman-aws-feed", daemon=True)
                self._thread.start()
            return not self._tried.issuperset(due)

    def wait(self, seconds: float) -> None:
        """Counts from the start of the load, so that one that hangs is not waited for in every cycle."""
        if self._thread is not None:
            self._thread.join(max(self._started_at + seconds - time.monotonic(), 0))

    def _load_queued(self) -> None:
        done: list[str] = []
        while True:
            with self._lock:
                self._tried.update(done)
                self._queued = set() if done and self.error else self._queued.difference(done)
                if not (done := sorted(self._queued)):
                    return
            self._load(done)

    def _load(self, keys: list[str]) -> None:
        try:
            with reading(self._what):
                found = self._read(keys)
        except ClustermanError as error:
            self._fail(str(error))
        except Exception as error:  # without back-off, an unexpected reply would be requested in every cycle
            logger.debug("could not %s", self._what, exc_info=True)
            self._fail(f"could not {self._what}: the reply is not as expected ({error!r})")
        else:
            if (merged := {**self.values, **found}) != self.values:
                self.values = merged
            self._expires.update(dict.fromkeys(keys, self._elapsed() + self._valid_seconds))
            self.error, self._retry_seconds = None, 0

    def _fail(self, error: str) -> None:
        if self.error is None:
            logger.log(self._log_level, "%s", error)
        self._retry_seconds = min(max(2 * self._retry_seconds, _FIRST_RETRY_SECONDS), self._longest_retry_seconds)
        self.error, self._retry_at = error, self._elapsed() + self._retry_seconds
