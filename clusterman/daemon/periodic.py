"""Runs the slow steps of a periodic cycle on other threads, so that the loop stays free for growth."""

import concurrent.futures
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final

from clusterman.bounded import StartJob, on_spare_thread
from clusterman.core.record import Record
from clusterman.cycle.overlapping import Steps

# Most steps finish within this time. The cycle then runs from start to end with nothing in between.
_WAIT_SECONDS: Final = 0.1


def start_on_thread(call: Callable[[], Any]) -> Future[Any]:
    future = on_spare_thread(call)
    concurrent.futures.wait([future], _WAIT_SECONDS)
    return future


class PeriodicCycle:
    """One that is in progress. To cancel it, drop it: its job changes nothing, and the result is ignored."""

    def __init__(self, steps: Steps, start_job: StartJob, wake: Callable[[], None], began: float) -> None:
        self._steps, self._start_job, self._wake, self.began = steps, start_job, wake, began
        self._running: Future[Any] | None = None
        self.pods_wait = False

    def advance(self) -> Record | None:
        """Returns the record once the cycle has finished. Raises what a step raised."""
        while self._running is None or self._running.done():
            try:
                job = self._steps.send(self._running and self._running.result())
            except StopIteration as finished:
                record: Record = finished.value
                return record
            self._running, self.pods_wait = self._start_job(job.call), job.pods_wait
            self._running.add_done_callback(lambda _: self._wake())
        return None
