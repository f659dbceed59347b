"""A timeout for calls that have no timeout argument."""

import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final, TypeVar

_T = TypeVar("_T")
StartJob = Callable[[Callable[[], Any]], Future[Any]]
_Jobs = queue.SimpleQueue[Callable[[], None]]
_SPARE: Final[list[_Jobs]] = []  # one for each thread that waits for a job
_MOST_SPARE: Final = 32


class Bounded:
    """Runs one call at a time on a thread, so that the caller can stop waiting for it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._attempt: Future[Any] | None = None

    def __call__(self, call: Callable[[], _T]) -> _T:
        """Raises TimeoutError at the deadline, and at once while an earlier call still hangs."""
        if self._attempt is not None and not self._attempt.done():
            raise TimeoutError
        attempt = on_thread(call)
        self._attempt = attempt
        return attempt.result(self.seconds)


def on_thread(call: Callable[[], _T]) -> Future[_T]:
    """Unlike an executor's thread, this one does not delay the exit of the process."""
    future: Future[_T] = Future()
    threading.Thread(target=_job(call, future), name="clusterman-call", daemon=True).start()
    return future


def on_spare_thread(call: Callable[[], _T]) -> Future[_T]:
    """For calls that are so short and frequent that starting a thread would cost more.

    It never waits for a free thread. Its threads stay until the process ends, so the library must not use it.
    """
    future: Future[_T] = Future()
    try:
        jobs = _SPARE.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="clusterman-spare", daemon=True).start()
    jobs.put(_job(call, future))
    return future


def _serve(jobs: _Jobs) -> None:
    while True:
        jobs.get()()
        if len(_SPARE) >= _MOST_SPARE:
            return
        _SPARE.append(jobs)


def _job(call: Callable[[], _T], future: Future[_T]) -> Callable[[], None]:
    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:  # otherwise the call would seem to hang for ever
            future.set_exception(error)

    # The context says which pool a log entry is about.
    return functools.partial(contextvars.copy_context().run, run)
