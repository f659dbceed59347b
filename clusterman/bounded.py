"""A timeout for calls that have no timeout argument."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")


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

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    # The context says which pool a log entry is about.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="clusterman-call", daemon=True).start()
    return future
