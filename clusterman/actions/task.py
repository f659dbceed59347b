"""The base class of actions."""

from abc import ABC, abstractmethod
from collections import Counter
from enum import Enum, auto
from typing import ClassVar

from clusterman.actions.context import ActionContext
from clusterman.core.plan import Action, Outcome, Result
from clusterman.errors import ActionError, ClustermanError

_ATTEMPTS = 3
_RETRY_SECONDS = 1.0


class Lane(Enum):
    """Each lane has its own worker threads, so a hung API server cannot delay growth."""

    RESIZE = auto()
    DRAIN = auto()


class StoppedError(Exception):
    """The action was cancelled, or a guard stopped it, between two of its calls."""


class KeepNodeError(Exception):
    """A check found that a removal must not go on. The message says why."""

    def __init__(self, result: Result, cause: str, *, untaint: bool = True) -> None:
        super().__init__(cause)
        self.result, self.untaint = result, untaint


class Task(ABC):
    action: ClassVar[Action]
    lane: ClassVar[Lane]

    def __init__(self, context: ActionContext, subject: str, group: str) -> None:
        self.context, self.subject, self.group = context, subject, group
        self.created = self.due = context.elapsed()
        self.cancelled = False
        self.tried = False
        self._failures: Counter[type[ClustermanError]] = Counter()

    def run(self) -> Outcome | float | None:
        """Takes one step. Returns the outcome, or the seconds until the next step, or None if it has no outcome."""
        try:
            progress = self._step()
        except StoppedError as stop:
            return None if self.cancelled else self._outcome(Result.CALLED_OFF, str(stop))
        except ClustermanError as error:
            self._failures[type(error)] += 1
            return self._retry_delay(error, self._failures[type(error)]) or self._give_up(error)
        finally:
            self.tried = True
        self._failures.clear()
        return progress

    @property
    def failing(self) -> bool:
        """Whether the latest step raised an error."""
        return bool(self._failures)

    @abstractmethod
    def _step(self) -> Outcome | float | None: ...

    def _retry_delay(self, error: ClustermanError, failures: int) -> float | None:
        """Returns the seconds until the next attempt, or None to give up."""
        return _RETRY_SECONDS if failures < _ATTEMPTS else None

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
