"""A consumer on its own threads, so that neither a slow cycle nor an idle queue delays a notice."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Final

from clusterman.actions.runners import ThreadedRunner
from clusterman.clock import SystemClock
from clusterman.errors import ClustermanError
from clusterman.interruptions.consumer import Consumer
from clusterman.interruptions.instance_index import InstanceIndex, ServedPool
from clusterman.ports import Inbox

logger = logging.getLogger(__name__)

_LONGEST_RETRY_SECONDS: Final = 15
_STUCK_SECONDS: Final = 180


class Drainer:
    def __init__(
        self, pools: Sequence[ServedPool], inboxes: Sequence[Inbox], active: Callable[[], bool] = lambda: True
    ) -> None:
        self._active, self._inboxes = active, inboxes
        self._stopping, self._news = threading.Event(), threading.Event()
        self._runner = ThreadedRunner(self._news.set)
        self.consumer = Consumer(pools, SystemClock(), self._runner, self._news.set)
        self._troubles: dict[Inbox, str] = {}
        self._passed_at = dict.fromkeys(inboxes, time.monotonic())
        self._mover = threading.Thread(target=self._move, name="clusterman-jobs", daemon=True)

    def serve(self, pools: Sequence[ServedPool]) -> None:
        """From now on. Jobs under way keep the settings that they began with."""
        self.consumer.register = InstanceIndex(pools)

    def start(self) -> None:
        self._mover.start()
        for inbox in self._inboxes:
            threading.Thread(target=self._read, args=(inbox,), name=f"clusterman-{inbox.name}", daemon=True).start()

    def close(self) -> None:
        """A reader ends with its long poll, and puts back what that brings. Nothing waits for it."""
        self._stopping.set()
        self._news.set()
        if self._mover.is_alive():
            self._mover.join()
        self.consumer.halt()
        self._runner.close(2)

    def stuck(self) -> str | None:
        waited = time.monotonic() - min(self._passed_at.values())
        return f"a queue has not been read for {waited:.0f} s" if waited > _STUCK_SECONDS else None

    def trouble(self) -> str | None:
        return self.stuck() or min(self._troubles.copy().values(), default=None)

    def _wanted(self) -> bool:
        return self._active() and not self._stopping.is_set()

    def _move(self) -> None:
        while not self._stopping.is_set():
            self._news.clear()
            if not self._active():
                self.consumer.halt()
            self._news.wait(min(self.consumer.advance(), 1))

    def _read(self, inbox: Inbox) -> None:
        failures = 0
        while not self._stopping.is_set():
            self._passed_at[inbox] = began = time.monotonic()
            try:
                # A queue that ignores long polling must not be flooded.
                pause = (
                    0 if self._active() and self.consumer.poll(inbox, self._wanted) else began + 1 - time.monotonic()
                )
                failures = 0
                self._troubles.pop(inbox, None)
            except Exception as error:  # whatever went wrong, this thread's death would leave every notice unread
                if self._troubles.get(inbox) != str(error):
                    logger.error("%s", error, exc_info=not isinstance(error, ClustermanError))
                self._troubles[inbox] = str(error)
                pause, failures = min(2**failures, _LONGEST_RETRY_SECONDS), min(failures + 1, 10)
            self._stopping.wait(max(pause, 0))
