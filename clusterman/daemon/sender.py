"""Sends messages on a background thread, so that a slow receiver cannot delay a cycle."""

import logging
import queue
import threading
import time
from collections.abc import Callable

from clusterman.errors import ClustermanError

logger = logging.getLogger(__name__)

_MAX_WAITING = 200
_WARN_EVERY_SECONDS = 300


class BackgroundSender:
    def __init__(self, what: str) -> None:
        self._what = what
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=f"clusterman-{what}", daemon=True)
        self._warned_at = float("-inf")

    def send(self, job: Callable[[], None]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        if self._jobs.qsize() < _MAX_WAITING:
            self._jobs.put(job)
        else:
            self._warn("too many are waiting")

    def close(self, seconds: float) -> None:
        if self._thread.ident is not None:
            self._jobs.put(None)
            self._thread.join(seconds)

    def _run(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                job()
            except ClustermanError as error:
                self._warn(str(error))

    def _warn(self, cause: str) -> None:
        if time.monotonic() - self._warned_at > _WARN_EVERY_SECONDS:
            self._warned_at = time.monotonic()
            logger.warning("%s are not being delivered: %s", self._what, cause)
