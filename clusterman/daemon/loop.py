"""The daemon's schedule."""

import queue
import time
from collections.abc import Callable

from clusterman.autoscaler import Autoscaler
from clusterman.core.record import Record


class Loop:
    def __init__(self, period_seconds: float, on_record: Callable[[Record], None], *, dry_run: bool) -> None:
        self._period, self._on_record, self._dry_run = period_seconds, on_record, dry_run
        # Unlike an Event, this may be used from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = False

    def wake(self) -> None:
        self._wakeups.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self, autoscaler: Autoscaler) -> None:
        due = time.monotonic()
        while not self._stopping:
            if time.monotonic() >= due:
                self._on_record(autoscaler.dry_run() if self._dry_run else autoscaler.run())
                due = max(due + self._period, time.monotonic())
            pause = min(autoscaler.manager.advance(), due - time.monotonic())
            try:
                self._wakeups.get(timeout=max(pause, 0))
            except queue.Empty:
                continue
