"""What every action has in common."""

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
    """Each has its own workers, so a hung API server cannot hold up growth."""

    RESIZE = auto()
    DRAIN = auto()


class ActionContext:
    """What actions act with."""

    def __init__(self, cloud: Cloud, scheduler: Scheduler, clock: Clock) -> None:
        self.cloud, self.scheduler, self.clock = cloud, scheduler, clock
        # Asked just before each write; an answer is a reason not to make it.
        self.vetoes: list[Callable[[], str | None]] = []
        self.removing: Callable[[str], bool] = lambda instance_id: False
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._guard = threading.Lock()
        self._observed: dict[str, Group] = {}
        self._observed_at = 0.0
        self._touched: set[str] = set()

    @contextlib.contextmanager
    def writing_to(self, group: str) -> Iterator[None]:
        """Held from reading a group to writing it: a resize that passed a decrement would undo it."""
        with self._guard:
            lock = self._locks[group]
        with lock:
            try:
                yield
            finally:
                self._touched.add(group)

    def observe_groups(self) -> tuple[Group, ...]:
        self._observed, self._touched = {}, set()
        groups = self.cloud.groups()
        self._observed_at, self._observed = self.clock.now(), {group.id: group for group in groups}
        return groups

    def recent(self, group: str) -> Group:
        """As just observed, if we have not written to it since; otherwise read afresh. Saves growth a round trip."""
        observed = self._observed.get(group)
        if observed and group not in self._touched and self.clock.now() - self._observed_at < _RECENT_SECONDS:
            return observed
        return self.cloud.group(group)


class StoppedError(Exception):
    """The action lost its mandate between two of its calls."""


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
        """Take one step. Gives the outcome, or the seconds until the next step, or None if cancelled."""
        try:
            progress = self._step()
        except StoppedError as stop:
            return None if self.cancelled else self._ended(Result.CALLED_OFF, str(stop))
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
        return self._ended(Result.FAILED, str(error))

    def _check_mandate(self) -> None:
        if self.cancelled:
            raise StoppedError
        for veto in self.context.vetoes:
            if cause := veto():
                raise StoppedError(cause)

    def _ended(self, result: Result, message: str) -> Outcome:
        return Outcome(self.context.clock.now(), self.action, self.subject, result, message)

    def crashed(self, error: BaseException) -> Outcome:
        return Task._give_up(self, ActionError(f"unexpected {type(error).__name__}: {error}"))
