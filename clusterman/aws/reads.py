"""Reads that a cycle can do without. The caller waits a short time, and then goes on with the last known facts."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from clusterman.aws.session import reading
from clusterman.bounded import on_thread
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
WAIT_SECONDS: Final = 3.0
# Used while AWS is failing, so that several broken reads do not add up to a long delay in every cycle.
SHORT_WAIT_SECONDS: Final = 0.5
_LONGEST_WAIT_SECONDS: Final = 10.0


@dataclass
class _Health:
    seconds: float = 0  # how long the last successful read took
    error: str | None = None  # of the last finished read
    overdue: Future[Any] | None = None

    @property
    def hanging(self) -> bool:
        return self.overdue is not None and not self.overdue.done()


class Reads:
    """A read that takes too long continues in the background, where it can still fill a cache."""

    def __init__(self) -> None:
        self._health: defaultdict[str, _Health] = defaultdict(_Health)

    def run(self, what: str, call: Callable[[], _T], *, patient: bool = False, extra_seconds: float = 0) -> _T:
        """Raises ObservationError if `call` fails or is late. A `patient` caller waits for the client's timeouts."""
        health = self._health[what]
        if patient:
            return _attempt(what, call, health)
        if not health.hanging:
            failing = health.error or any(other.hanging for other in list(self._health.values()))
            usual = SHORT_WAIT_SECONDS if failing else WAIT_SECONDS + extra_seconds
            # A read that is slow but works must not cause a doubt in every cycle.
            seconds = max(usual, min(2 * health.seconds, _LONGEST_WAIT_SECONDS))
            attempt = on_thread(lambda: _attempt(what, call, health))
            try:
                return attempt.result(seconds)
            except TimeoutError:
                health.overdue = attempt
        raise ObservationError(health.error or f"could not {what}: AWS did not answer in time")

    def doubt_after(self, what: str, call: Callable[[], object]) -> str | None:
        """Runs a read that fills a cache. Returns why it failed, or None."""
        try:
            self.run(what, call)
        except ObservationError as error:
            return str(error)
        return None


def joined(*doubts: str | None) -> str | None:
    return ". Also, ".join(dict.fromkeys(filter(None, doubts))) or None


def _attempt(what: str, call: Callable[[], _T], health: _Health) -> _T:
    started = time.monotonic()
    try:
        with reading(what):
            try:
                result = call()
            except KeyError as error:
                raise ObservationError(f"could not {what}: the reply lacks {error}") from error
    except ObservationError as error:
        if not health.error:
            logger.warning("%s", error)
        health.error = str(error)
        raise
    health.error, health.seconds = None, time.monotonic() - started
    return result
