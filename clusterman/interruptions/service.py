"""Runs a consumer on its own threads, so that neither a slow cycle nor an idle queue delays a notice."""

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
        self._stopping, self._wake = threading.Event(), threading.Event()
        self._runner = ThreadedRunner(self._wake.set)
        self.consumer = Consumer(pools, SystemClock(), self._runner, self._wake.set)
        self._errors: dict[Inbox, str] = {}
        self._polled_at = dict.fromkeys(inboxes, time.monotonic())
        self._task_thread = threading.Thread(target=self._run_tasks, name="clusterman-notices", daemon=True)

    def serve(self, pools: Sequence[ServedPool]) -> None:
        """Replaces the pools. Running tasks keep the settings that they started with."""
        self.consumer.index = InstanceIndex(pools)

    def start(self) -> None:
        self._task_thread.start()
        for inbox in self._inboxes:
            threading.Thread(target=self._read, args=(inbox,), name=f"clusterman-{inbox.name}", daemon=True).start()

    def close(self) -> None:
        """Does not wait for the reader threads. Each exits after its long poll, and puts back what it received."""
        self._stopping.set()
        self._wake.set()
        if self._task_thread.is_alive():
            self._task_thread.join()
        self.consumer.halt()
        self._runner.close(2)

    def stuck(self) -> str | None:
        waited = time.monotonic() - min(self._polled_at.values())
        return f"a queue has not been read for {waited:.0f} s" if waited > _STUCK_SECONDS else None

    def problem(self) -> str | None:
        return self.stuck() or min(self._errors.copy().values(), default=None)

    def _wanted(self) -> bool:
        return self._active() and not self._stopping.is_set()

    def _run_tasks(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            if not self._active():
                self.consumer.halt()
            self._wake.wait(min(self.consumer.advance(), 1))

    def _read(self, inbox: Inbox) -> None:
        failures = 0
        while not self._stopping.is_set():
            self._polled_at[inbox] = began = time.monotonic()
            try:
                # A queue that ignores long polling must not be flooded.
                delay = (
                    0 if self._active() and self.consumer.poll(inbox, self._wanted) else began + 1 - time.monotonic()
                )
                failures = 0
                self._errors.pop(inbox, None)
            except Exception as error:  # if this thread died, no notice would be read again
                if self._errors.get(inbox) != str(error):
                    logger.error("%s", error, exc_info=not isinstance(error, ClustermanError))
                self._errors[inbox] = str(error)
                delay, failures = min(2**failures, _LONGEST_RETRY_SECONDS), min(failures + 1, 10)
            self._stopping.wait(max(delay, 0))
