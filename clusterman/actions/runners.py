"""Runs the steps of actions: on worker threads in production, and on the calling thread in a simulation."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Final, Protocol

from clusterman.actions.task import Lane, Task
from clusterman.core.plan import Outcome
from clusterman.ports import Clock

logger = logging.getLogger(__name__)

Progress = tuple[Task, Outcome | float | None]
_WORKERS: Final = {Lane.RESIZE: 4, Lane.DRAIN: 8}


class Runner(Protocol):
    def submit(self, task: Task) -> None: ...

    def collect(self, limit: int) -> list[Progress]: ...

    def wait(self, seconds: float) -> None:
        """Returns after `seconds`, or sooner if a step has finished."""

    def close(self, seconds: float) -> None: ...


class InlineRunner:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._results: deque[Progress] = deque()

    def submit(self, task: Task) -> None:
        self._results.append((task, task.run()))

    def collect(self, limit: int) -> list[Progress]:
        return [self._results.popleft() for _ in range(min(limit, len(self._results)))]

    def wait(self, seconds: float) -> None:
        if not self._results:
            self._clock.sleep(seconds)

    def close(self, seconds: float) -> None:
        pass


class ThreadedRunner:
    """Worker threads run the steps. A reader thread queues their results, and the main loop collects them."""

    def __init__(self, on_result: Callable[[], None] = lambda: None) -> None:
        self._on_result = on_result
        self._lanes: dict[Lane, queue.SimpleQueue[Task | None]] = {lane: queue.SimpleQueue() for lane in Lane}
        self._finished: queue.SimpleQueue[tuple[Task, Outcome | float | Exception | None] | None] = queue.SimpleQueue()
        self._results: deque[Progress] = deque()
        self._arrived = threading.Condition()
        self._workers: list[threading.Thread] = []
        self._reader = threading.Thread(target=self._read, name="clusterman-results", daemon=True)

    def submit(self, task: Task) -> None:
        if not self._workers:
            self._start()
        self._lanes[task.lane].put(task)

    def collect(self, limit: int) -> list[Progress]:
        with self._arrived:
            return [self._results.popleft() for _ in range(min(limit, len(self._results)))]

    def wait(self, seconds: float) -> None:
        with self._arrived:
            self._arrived.wait_for(lambda: self._results, seconds)

    def close(self, seconds: float) -> None:
        """Joins every thread. A thread that is still in a call at the deadline exits with the process."""
        if not self._workers:
            return
        deadline = time.monotonic() + seconds
        for lane, workers in _WORKERS.items():
            for _ in range(workers):
                self._lanes[lane].put(None)
        for worker in self._workers:
            worker.join(max(deadline - time.monotonic(), 0))
        self._finished.put(None)
        self._reader.join()
        if stuck := sum(worker.is_alive() for worker in self._workers):
            logger.warning("%d calls had not returned at shutdown", stuck)

    def _start(self) -> None:
        self._workers = [
            threading.Thread(target=self._work, args=(lane,), name=f"clusterman-{lane.name.lower()}-{n}", daemon=True)
            for lane, workers in _WORKERS.items()
            for n in range(workers)
        ]
        for thread in (*self._workers, self._reader):
            thread.start()

    def _work(self, lane: Lane) -> None:
        while (task := self._lanes[lane].get()) is not None:
            try:
                self._finished.put((task, None if task.cancelled else task.run()))
            except Exception as error:  # a bug in one action must not kill the worker thread
                self._finished.put((task, error))

    def _read(self) -> None:
        while (finished := self._finished.get()) is not None:
            task, progress = finished
            if isinstance(progress, Exception):
                logger.error("%s of %s crashed", task.action, task.subject, exc_info=progress)
                progress = task.crashed(progress)
            with self._arrived:
                self._results.append((task, progress))
                self._arrived.notify_all()
            self._on_result()
