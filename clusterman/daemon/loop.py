"""The loop of one pool, whose thread starts every cycle and applies every plan. The main thread has one too."""

import contextlib
import logging
import math
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Protocol

from clusterman.daemon.schedule import Schedule
from clusterman.daemon.systemd import Systemd

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS: Final = 1.0
_LONGEST_SLEEP_SECONDS: Final = 60.0


class Work(Protocol):
    """What the loop runs."""

    @property
    def period_seconds(self) -> float: ...

    @property
    def leading(self) -> bool: ...

    @property
    def periodic_running(self) -> bool: ...

    def unhealthy(self) -> str | None: ...

    def cycle(self, *, growth_only: bool) -> None:
        """A periodic cycle may be left running. `advance` then continues it."""

    def advance(self) -> float:
        """Advances the running actions. Returns the seconds until they need another call."""

    def stand_by(self) -> None:
        """Changes nothing, but stays ready to take over."""

    def reload(self, *, forced: bool) -> bool:
        """Loads the config if it has changed. Returns whether it has."""


@dataclass(frozen=True)
class Routine:
    """Work that has no leader, no actions and no config to reload."""

    job: Callable[[], object]
    period_seconds: float
    leading: bool = True
    periodic_running: bool = False

    def unhealthy(self) -> str | None:
        return None

    def cycle(self, *, growth_only: bool) -> None:
        self.job()

    def advance(self) -> float:
        return math.inf

    def stand_by(self) -> None:
        pass

    def reload(self, *, forced: bool) -> bool:
        if forced:
            logger.warning("this service reads its config only when it starts")
        return False


class Loop:
    """Every method but `run` and `step` may be called from any thread or from a signal handler."""

    def __init__(self, elapsed: Callable[[], float] = time.monotonic, *, shared_start: float | None = None) -> None:
        """The loops of several pools have a `shared_start`. They must be woken when a config or a leader changes."""
        self.elapsed = elapsed
        self._longest_pause = _LONGEST_PAUSE_SECONDS if shared_start is None else _LONGEST_SLEEP_SECONDS
        self._schedule = Schedule(0, shared_start)
        # Unlike an Event, this takes no lock that an interrupted main thread could be holding.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stepped_at = self.elapsed()
        self._was_leading: bool | None = None
        self._reload = False
        self.stopping = False

    @property
    def stuck_for(self) -> float:
        return self.elapsed() - self._stepped_at

    def wake(self) -> None:
        self._wakeups.put(None)

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def reload(self) -> None:
        self._reload = True
        self.wake()

    def pod_arrived(self) -> None:
        if self._schedule.note_pod(self.elapsed()):
            self.wake()

    def batch_arrived(self) -> None:
        self._schedule.note_batch(self.elapsed())
        self.wake()

    def start_period(self) -> None:
        self._schedule.restart()
        self.wake()

    def run(self, work: Work, systemd: Systemd | None = None) -> None:
        systemd = systemd or Systemd({})
        systemd.notify("READY=1")
        while not self.stopping:
            if systemd.ping_seconds < math.inf and not work.unhealthy():
                systemd.ping()
            pause = min(self.step(work), systemd.ping_seconds / 2)
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=pause)
        systemd.notify("STOPPING=1")

    def step(self, work: Work) -> float:
        """Does what is due now. Returns the seconds until the next step."""
        schedule = self._schedule
        self._stepped_at = self.elapsed()
        forced, self._reload = self._reload, False
        if work.reload(forced=forced):
            schedule.restart()
        schedule.period_seconds = work.period_seconds
        leading = work.leading
        if self._was_leading not in (None, leading):
            if leading:
                logger.info("now the leader")
            else:
                logger.warning("no longer the leader")
            schedule.restart()
        self._was_leading = leading

        running = leading and work.periodic_running
        if self.elapsed() >= schedule.next_at(periodic_running=running):
            growth_only = schedule.begin(self.elapsed(), periodic_running=running)
            if leading:
                work.cycle(growth_only=growth_only)
            else:
                work.stand_by()
            if growth_only:
                schedule.end(self.elapsed())
        pause = min(work.advance(), self._longest_pause)
        return max(min(pause, schedule.next_at(periodic_running=work.periodic_running) - self.elapsed()), 0)
