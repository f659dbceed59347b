"""Wall time says when something happened. Waits use elapsed time, because the wall clock can jump."""

import time
from collections.abc import Callable
from typing import Final

from clusterman.core.clock_step import MIN_STEP_SECONDS, ClockStep
from clusterman.core.memory import Memory
from clusterman.ports import Clock

_MAX_OFFSETS: Final = 256


class SystemClock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def elapsed_time(clock: Clock) -> Callable[[], float]:
    """Returns the clock's `monotonic` method. A clock without one is assumed never to jump."""
    return getattr(clock, "monotonic", clock.now)


class StepDetector:
    """Finds steps of the wall clock by comparing it with elapsed time."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._elapsed = clock, elapsed_time(clock)
        self._offset = clock.now() - self._elapsed()
        self.step = ClockStep()

    def check(self) -> None:
        """Updates `step`. Call it often. It is not thread-safe."""
        now = self._clock.now()
        before, self._offset = self._offset, now - self._elapsed()
        if abs(self._offset - before) >= MIN_STEP_SECONDS:
            self.step = self.step.plus(self._offset - before, now)
        self.step = self.step.unless_expired(now)


class MemoryAligner:
    """Keeps the times in a pool's memory correct when the wall clock steps."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._elapsed = clock, elapsed_time(clock)
        # Wall time minus elapsed time, by `Memory.observed_at`. A memory that was stored before a step and is
        # loaded again after it is therefore shifted again.
        self._offsets: dict[float, float] = {}
        self._started = clock.now()
        self._first_offset = self._started - self._elapsed()

    def align(self, memory: Memory) -> tuple[Memory, float]:
        """Returns the memory with its times on the present wall clock, and the time to observe at."""
        now = self._clock.now()
        offset = now - self._elapsed()
        earlier = self._offset_of(memory, offset)
        if abs(offset - earlier) >= MIN_STEP_SECONDS:
            memory = memory.after_clock_step(offset - earlier, now)
        for observed_at in (memory.observed_at, now):
            if observed_at is not None:
                self._offsets.pop(observed_at, None)
                self._offsets[observed_at] = offset
        while len(self._offsets) > _MAX_OFFSETS:
            del self._offsets[next(iter(self._offsets))]
        return memory, now

    def _offset_of(self, memory: Memory, present: float) -> float:
        # The clock may step between our start and our first decision. A step back is ignored: it may be a correction.
        at_start = min(self._first_offset, present)
        if memory.observed_at is None:
            return at_start if memory == Memory() else present
        return self._offsets.get(memory.observed_at, at_start if memory.observed_at <= self._started else present)
