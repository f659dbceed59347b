"""Waits for a group that needs time to apply each change of capacity, such as a fleet."""

from collections.abc import Callable
from typing import Final

from clusterman.core.wording import duration

_TIMEOUT_SECONDS: Final = 300.0
_SHORTEST_POLL_SECONDS: Final = 2.0
_LONGEST_POLL_SECONDS: Final = 15.0


class SettleWait:
    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._since: float | None = None

    def next_delay(self) -> float | None:
        """Returns the seconds until the next read, or None when the wait has timed out."""
        now = self._elapsed()
        if self._since is None:
            self._since = now
        waited = now - self._since
        return min(_SHORTEST_POLL_SECONDS + waited / 4, _LONGEST_POLL_SECONDS) if waited < _TIMEOUT_SECONDS else None

    @staticmethod
    def timeout_message(cause: object) -> str:
        return f"after {duration(_TIMEOUT_SECONDS)}, {cause}"
