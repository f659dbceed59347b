"""The base class of actions, and the context that they share."""

import contextlib
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import ClassVar

from clusterman.core.groups import Group
from clusterman.core.plan import Action, Outcome, Result
from clusterman.errors import ActionError, ClustermanError
from clusterman.ports import Clock, Cloud, Scheduler

_ATTEMPTS = 3
_RETRY_SECONDS = 1.0
_RECENT_SECONDS = 1.0


class Lane(Enum):
    """Each lane has its own worker threads, so a hung API server cannot delay growth."""

    RESIZE = auto()
    DRAIN = auto()


class ActionContext:
    """The ports, guards and group locks that a pool's actions share."""

    def __init__(self, cloud: Cloud, scheduler: Scheduler, clock: Clock) -> None:
        self.cloud, self.scheduler, self.clock = cloud, scheduler, clock
        # Called just before each write. A guard stops the action by returning a reason.
        self.guards: list[Callable[[], str | None]] = []
        self.removing: Callable[[str], bool] = lambda instance_id: False
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._locks_lock = threading.Lock()
        self._observed: dict[str, Group] = {}
        self._observed_at = 0.0
        self._written: set[str] = set()

    @contextlib.contextmanager
    def writing_to(self, group: str) -> Iterator[None]:
        """Hold this from reading a group until writing it. Otherwise a resize could overwrite a decrement."""
        with self._locks_lock:
            lock = self._locks[group]
        with lock:
            try:
                yield
            finally:
                self._written.add(group)

    def observe_groups(self) -> tuple[Group, ...]:
        self._observed, self._written = {}, set()
        groups = self.cloud.groups()
        self._observed_at, self._observed = self.clock.now(), {group.id: group for group in groups}
        return groups

    def recent(self, group: str) -> Group:
        """Returns the group as just observed, which saves growth a call. Reads it again if it may have changed."""
        observed = self._observed.get(group)
        if observed and group not in self._written and self.clock.now() - self._observed_at < _RECENT_SECONDS:
            return observed
        return self.cloud.group(group)


class StoppedError(Exception):
    """The action was cancelled, or a guard stopped it, between two of its calls."""


class Task(ABC):
    action: ClassVar[Action]
    lane: ClassVar[Lane]

    def __init__(self, context: ActionContext, subject: str, group: str) -> None:
        self.context, self.subject, self.group = context, subject, group
        self.created = self.due = context.clock.now()
        self.cancelled = False
        self.tried = False
        self._failures = 0

    def run(self) -> Outcome | float | None:
        """Takes one step. Returns the outcome, or the seconds until the next step, or None if cancelled."""
        try:
            progress = self._step()
        except StoppedError as stop:
            return None if self.cancelled else self._outcome(Result.CALLED_OFF, str(stop))
        except ClustermanError as error:
            self._failures += 1
            return _RETRY_SECONDS if self._failures < _ATTEMPTS else self._give_up(error)
        finally:
            self.tried = True
        self._failures = 0
        return progress

    @abstractmethod
    def _step(self) -> Outcome | float: ...

    def _give_up(self, error: ClustermanError) -> Outcome:
        return self._outcome(Result.FAILED, str(error))

    def _check_allowed(self) -> None:
        if self.cancelled:
            raise StoppedError
        for guard in self.context.guards:
            if cause := guard():
                raise StoppedError(cause)

    def _outcome(self, result: Result, message: str) -> Outcome:
        return Outcome(self.context.clock.now(), self.action, self.subject, result, message)

    def crashed(self, error: BaseException) -> Outcome:
        return Task._give_up(self, ActionError(f"unexpected {type(error).__name__}: {error}"))
