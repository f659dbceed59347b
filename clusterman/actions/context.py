"""The ports, guards, locks and records that a pool's actions share."""

import contextlib
import copy
import math
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from clusterman.actions.termination_log import TerminationLog
from clusterman.clock import elapsed_time
from clusterman.core.drain_lease import MAX_OWNER
from clusterman.core.groups import Group
from clusterman.ports import Clock, Cloud, Scheduler

_RECENT_SECONDS: Final = 1.0


@dataclass
class DrainTimer:
    """One drain in elapsed time. It outlives its Drain action, which a cycle with a doubt cancels."""

    since: float  # the wall time in the taint
    started: float
    first_seen: float  # by this process
    first_eviction: float | None = None


class ActionContext:
    def __init__(self, cloud: Cloud, scheduler: Scheduler, clock: Clock) -> None:
        self.cloud, self.scheduler, self.clock = cloud, scheduler, clock
        self.elapsed = elapsed_time(clock)
        # Called just before each write. A guard stops the action by returning a reason.
        self.guards: list[Callable[[], str | None]] = []
        self.removing: Callable[[str], bool] = lambda instance_id: False
        self.lease_owner = 1 + secrets.randbelow(MAX_OWNER)
        self.terminations = TerminationLog(self.elapsed)
        self.drain_timers: dict[str, DrainTimer] = {}  # by instance id
        self.annotate_after = -math.inf  # in elapsed time
        self._locks: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)
        self._locks_lock = threading.Lock()
        self._writes: Counter[str] = Counter()
        self._observed: dict[str, tuple[Group, int]] = {}
        self._observed_at = 0.0
        self._direct: set[str] = set()

    def with_guard(self, guard: Callable[[], str | None]) -> "ActionContext":
        """Returns a context that shares this one's locks and records, and calls `guard` before the other guards."""
        other = copy.copy(self)
        other.guards = [guard, *self.guards]
        return other

    @contextlib.contextmanager
    def writing_to(self, group: str) -> Iterator[None]:
        """Hold this while writing a group. Either read the group under it, or check that `writes` has not changed."""
        with self._lock("write", group):
            try:
                yield
            finally:
                self._writes[group] += 1

    def writes(self, group: str) -> int:
        return self._writes[group]

    def terminating_in(self, group: str) -> threading.Lock:
        """Terminations in a group take turns. Growth never takes this lock, so its holder may call the API server."""
        return self._lock("terminate", group)

    def observe_groups(self) -> tuple[Group, ...]:
        self._observed, writes = {}, self._writes.copy()
        groups = self.cloud.groups()
        self._observed_at, self._observed = self.elapsed(), {group.id: (group, writes[group.id]) for group in groups}
        self._direct.update(group.id for group in groups if group.direct)
        if self.drain_timers:
            for gone in set(self.drain_timers) - {instance.id for group in groups for instance in group.alive}:
                self.drain_timers.pop(gone, None)
        return groups

    def is_direct(self, group: str) -> bool:
        return group in self._direct

    def recent(self, group: str) -> Group:
        """Returns the group as just observed, which saves growth a call. Reads it again if it may have changed."""
        observed, writes = self._observed.get(group, (None, 0))
        if observed and writes == self._writes[group] and self.elapsed() - self._observed_at < _RECENT_SECONDS:
            return observed
        return self.cloud.group(group)

    def _lock(self, purpose: str, group: str) -> threading.Lock:
        with self._locks_lock:
            return self._locks[purpose, group]
