"""A timeout for calls that have no timeout argument."""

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
        attempt: Future[_T] = Future()
        self._attempt = attempt

        def run() -> None:
            try:
                attempt.set_result(call())
            except Exception as error:
                attempt.set_exception(error)

        threading.Thread(target=run, name="clusterman-bounded", daemon=True).start()
        return attempt.result(self.seconds)
