"""A jump of the wall clock, and what it means for times that were taken before it."""

from typing import Final

from msgspec import Struct

# A smaller difference between wall time and elapsed time can come from a thread that was not scheduled.
MIN_STEP_SECONDS: Final = 5.0
_REMEMBER_SECONDS: Final = 86_400


class ClockStep(Struct, frozen=True, omit_defaults=True):
    """The sum of the recent steps. The default value means that there was none."""

    seconds: float = 0.0
    noticed_at: float = 0.0

    def plus(self, seconds: float, now: float) -> "ClockStep":
        total = self.seconds + seconds
        return ClockStep(total, now) if abs(total) >= MIN_STEP_SECONDS else ClockStep()

    def unless_expired(self, now: float) -> "ClockStep":
        return self if 0 <= now - self.noticed_at < _REMEMBER_SECONDS else ClockStep()

    def adjust(self, time: float) -> float:
        """Moves a time that we cannot rewrite, such as a launch time, so that the step does not make it older."""
        return min(time + self.seconds, max(time, self.noticed_at)) if self.seconds > 0 else time
