"""The daemon's one thread of decision."""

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

_LONGEST_NAP_SECONDS: Final = 1.0


class Work(Protocol):
    """What the loop drives."""

    @property
    def period_seconds(self) -> float: ...

    @property
    def leading(self) -> bool: ...

    def cycle(self, *, growth_only: bool) -> None: ...

    def advance(self) -> float:
        """Move actions along, and give the seconds until they need it again."""

    def stand_by(self) -> None:
        """Act on nothing, and stay ready to."""

    def reload(self, *, forced: bool) -> bool:
        """Take up a changed config, and say whether there was one."""


@dataclass(frozen=True)
class Routine:
    """Work that has no leader, no actions and no config to reload."""

    chore: Callable[[], object]
    period_seconds: float
    leading: bool = True

    def cycle(self, *, growth_only: bool) -> None:
        self.chore()

    def advance(self) -> float:
        return math.inf

    def stand_by(self) -> None:
        pass

    def reload(self, *, forced: bool) -> bool:
        if forced:
            logger.warning("this service reads its config only when it starts")
        return False


class Loop:
    """`wake`, `stop`, `reload` and `pod_arrived` may be called from any thread or from a signal handler."""

    def __init__(self) -> None:
        self._schedule = Schedule(0)
        # Unlike an Event, this takes no lock that an interrupted main thread could be holding.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._passed_at = time.monotonic()
        self._reload = False
        self.stopping = False

    @property
    def stuck_for(self) -> float:
        return time.monotonic() - self._passed_at

    def wake(self) -> None:
        self._wakeups.put(None)

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def reload(self) -> None:
        self._reload = True
        self.wake()

    def pod_arrived(self) -> None:
        if self._schedule.note_pod(time.monotonic()):
            self.wake()

    def run(self, work: Work) -> None:
        schedule, systemd, led = self._schedule, Systemd(), work.leading
        systemd.notify("READY=1")
        while not self.stopping:
            self._passed_at = time.monotonic()
            systemd.ping()
            forced, self._reload = self._reload, False
            if work.reload(forced=forced):
                schedule.restart()
            schedule.period_seconds = work.period_seconds
            if work.leading != led:
                led = not led
                logger.log(
                    logging.INFO if led else logging.WARNING, "now the leader" if led else "no longer the leader"
                )
                schedule.restart()

            if time.monotonic() >= schedule.next_at():
                growth_only = schedule.begin(time.monotonic())
                if led:
                    work.cycle(growth_only=growth_only)
                else:
                    work.stand_by()
                schedule.end(time.monotonic())
            nap = min(
                work.advance(), schedule.next_at() - time.monotonic(), systemd.ping_seconds / 2, _LONGEST_NAP_SECONDS
            )
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=max(nap, 0))
        systemd.notify("STOPPING=1")
