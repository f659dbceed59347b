"""When the next cycle is due, and of which kind."""

import math
from typing import Final

BATCH_SECONDS: Final = 0.2
# Controllers create a burst of pods over some seconds. Nodes that are chosen for all of them together cost less.
_QUIET_SECONDS: Final = 0.5
_LONGEST_BATCH_SECONDS: Final = 3.0
_MIN_GAP_SECONDS: Final = 0.5
# A token bucket: this many growth cycles may run in quick succession, and then one every _PACE_SECONDS.
_BURST: Final = 10
_PACE_SECONDS: Final = 5.0


class Schedule:
    def __init__(self, period_seconds: float, origin: float | None = None) -> None:
        """With an `origin`, periods are counted from it. Pools that share one read AWS together, in one call."""
        self.period_seconds, self._origin = period_seconds, origin
        self._periodic_at = self._ended_at = self._bucket_full_at = -math.inf
        self._pod_at: float | None = None
        self._last_pod_at = self._quiet_at = -math.inf

    def restart(self) -> None:
        self._periodic_at = -math.inf

    def note_pod(self, now: float) -> bool:
        """May be called from any thread. Returns whether the pod is the first of its batch."""
        if now - self._last_pod_at < _QUIET_SECONDS:
            self._quiet_at = now + _QUIET_SECONDS
        self._last_pod_at = now
        first = self._pod_at is None
        if first:
            self._pod_at = now
        return first

    def note_batch(self, now: float) -> None:
        """For pods that have been gathered elsewhere, and must not wait for more. May be called from any thread."""
        self._pod_at = now - _LONGEST_BATCH_SECONDS

    def next_at(self, *, periodic_running: bool = False) -> float:
        return min(math.inf if periodic_running else self._periodic_at, self._growth_at())

    def begin(self, now: float, *, periodic_running: bool = False) -> bool:
        """Starts the cycle that is due. Returns whether it is a growth-only cycle."""
        self._pod_at = None
        if periodic_running or now < self._periodic_at:
            self._bucket_full_at = max(self._bucket_full_at, now) + _PACE_SECONDS
            return True
        if self._origin is not None:
            periods = round((now - self._origin) / self.period_seconds) + 1
            self._periodic_at = self._origin + periods * self.period_seconds
            return False
        on_time = now - self._periodic_at < self.period_seconds / 2
        self._periodic_at = (self._periodic_at if on_time else now) + self.period_seconds
        return False

    def end(self, now: float) -> None:
        """Call it after a growth-only cycle."""
        self._ended_at = now

    def _growth_at(self) -> float:
        if (pod_at := self._pod_at) is None:
            return math.inf
        allowed_at = self._bucket_full_at - (_BURST - 1) * _PACE_SECONDS
        batch_end = min(max(pod_at + BATCH_SECONDS, self._quiet_at), pod_at + _LONGEST_BATCH_SECONDS)
        return max(batch_end, self._ended_at + _MIN_GAP_SECONDS, allowed_at)
