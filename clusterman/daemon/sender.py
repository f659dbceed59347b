"""Delivers notices off the loop's thread, so that a slow receiver cannot delay a cycle."""

import logging
import queue
import threading
import time
from collections.abc import Callable

from clusterman.errors import ClustermanError

logger = logging.getLogger(__name__)

_MOST_WAITING = 200
_COMPLAIN_EVERY_SECONDS = 300


class BackgroundSender:
    def __init__(self, what: str) -> None:
        self._what = what
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=f"clusterman-{what}", daemon=True)
        self._complained_at = float("-inf")

    def send(self, errand: Callable[[], None]) -> None:
        if self._thread.ident is None:
            self._thread.start()
        if self._errands.qsize() < _MOST_WAITING:
            self._errands.put(errand)
        else:
            self._complain("too many are waiting")

    def close(self, seconds: float) -> None:
        if self._thread.ident is not None:
            self._errands.put(None)
            self._thread.join(seconds)

    def _run(self) -> None:
        while (errand := self._errands.get()) is not None:
            try:
                errand()
            except ClustermanError as error:
                self._complain(str(error))

    def _complain(self, cause: str) -> None:
        if time.monotonic() - self._complained_at > _COMPLAIN_EVERY_SECONDS:
            self._complained_at = time.monotonic()
            logger.warning("%s are not being delivered: %s", self._what, cause)
