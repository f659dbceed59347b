"""An action, and the messages that asked for it."""

import logging
import threading
from typing import Final

from clusterman.actions.task import Lane, StoppedError, Task
from clusterman.core.notices import Message, Notice
from clusterman.core.plan import Action, Outcome, Result
from clusterman.errors import ClustermanError
from clusterman.ports import Inbox

logger = logging.getLogger(__name__)

HOLD_SECONDS: Final = 30  # how long a consumer's death delays a message
_RENEW_SECONDS: Final = 10  # a hook's heartbeat timeout is 30 s at the least
_FINAL: Final = (Result.DONE, Result.DEFERRED, Result.TIMED_OUT)
_URGENT_SECONDS: Final = 120
_LONGEST_WAIT_SECONDS: Final = 900
_LONGEST_HIDING_SECONDS: Final = 36_000  # SQS allows twelve hours from the delivery


def put_back(inbox: Inbox, message: Message, now: float) -> None:
    """Its owner has it again within a second while a spot notice runs. Later it comes round ever more seldom."""
    age = now - message.sent
    inbox.hide(message, 1 if age < _URGENT_SECONDS else int(min(age / 10, _LONGEST_WAIT_SECONDS)))


def settle(inbox: Inbox, message: Message) -> None:
    if message.notice and message.notice.hook:
        inbox.complete_hook(message.notice)
    inbox.delete(message)


class Job(Task):
    action, lane = Action.EVACUATE, Lane.DRAIN

    def __init__(self, notice: Notice, work: Task, backoff_seconds: float) -> None:
        super().__init__(work.context, work.subject, work.group)
        self.notice, self._work, self._backoff_seconds = notice, work, backoff_seconds
        self._letters: dict[str, tuple[Inbox, Message]] | None = {}
        self._lock = threading.Lock()
        self._renewed_at = self.created

    def adopt(self, inbox: Inbox, message: Message) -> bool:
        """False if the job has ended. A message that is delivered again has a new receipt."""
        with self._lock:
            if self._letters is not None:
                self._letters[message.id] = inbox, message
            return self._letters is not None

    def _step(self) -> Outcome | float:
        now = self.context.clock.now()
        if now - self._renewed_at >= _RENEW_SECONDS:
            self._renewed_at = now
            self._renew()
        progress = self._work.run() if now >= self._work.due else self._work.due - now
        if progress is None:
            raise StoppedError
        if isinstance(progress, Outcome):
            self._conclude(progress)
            return progress
        self._work.due = self.context.clock.now() + progress
        return min(progress, _RENEW_SECONDS)

    def stop(self) -> None:
        self.cancelled = self._work.cancelled = True

    def _renew(self) -> None:
        with self._lock:
            letters = list((self._letters or {}).values())
        for inbox, message in letters:
            try:
                inbox.hide(message, HOLD_SECONDS)
                if message.notice and message.notice.hook:
                    inbox.prolong_hook(message.notice)
            except ClustermanError as error:
                logger.warning("%s", error)

    def _conclude(self, outcome: Outcome) -> None:
        with self._lock:
            letters, self._letters = list((self._letters or {}).values()), None
        for inbox, message in letters:
            try:
                if outcome.result in _FINAL:
                    settle(inbox, message)
                elif outcome.failed and outcome.action is Action.REMOVE:
                    # Each try evicts the node's pods again.
                    inbox.hide(message, int(min(self._backoff_seconds, _LONGEST_HIDING_SECONDS)) + 1)
                else:
                    put_back(inbox, message, outcome.time)
            except ClustermanError as error:
                logger.warning("%s; the message will come again", error)
