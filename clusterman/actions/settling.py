"""Waiting for a group that takes a while over each change of capacity, as a fleet does."""

from typing import Final

from clusterman.core.wording import duration
from clusterman.ports import Clock

_MOST_SECONDS: Final = 300.0
_SHORTEST_POLL_SECONDS: Final = 2.0
_LONGEST_POLL_SECONDS: Final = 15.0


class SettleWait:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._since: float | None = None

    def pause(self) -> float | None:
        """The seconds until the next look, or None once the wait has been too long."""
        now = self._clock.now()
        if self._since is None:
            self._since = now
        waited = max(now - self._since, 0)
        return min(_SHORTEST_POLL_SECONDS + waited / 4, _LONGEST_POLL_SECONDS) if waited < _MOST_SECONDS else None

    @staticmethod
    def exhausted(cause: object) -> str:
        return f"after {duration(_MOST_SECONDS)}, {cause}"
