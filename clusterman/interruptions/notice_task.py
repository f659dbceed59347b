"""Runs the action for a notice, and keeps its messages hidden on the queue until the action finishes."""

import logging
import threading
from typing import Final

from clusterman.actions.task import Lane, StoppedError, Task
from clusterman.core.notices import Message, Notice
from clusterman.core.plan import Action, Outcome, Result
from clusterman.errors import ClustermanError
from clusterman.ports import Inbox

logger = logging.getLogger(__name__)

HOLD_SECONDS: Final = 30  # if a consumer dies, its messages are delayed by this long
_RENEW_SECONDS: Final = 10  # a hook's heartbeat timeout is at least 30 s
_FINAL: Final = (Result.DONE, Result.DEFERRED, Result.TIMED_OUT)
_URGENT_SECONDS: Final = 120  # a newer message may be a warning whose deadline has not passed
_LONGEST_WAIT_SECONDS: Final = 900
_LONGEST_HIDING_SECONDS: Final = 36_000  # SQS allows twelve hours from the delivery


def put_back(inbox: Inbox, message: Message, now: float) -> None:
    """Returns a message to its queue. A new one is delivered again after a second, and an older one less often."""
    age = now - message.sent
    inbox.hide(message, 1 if age < _URGENT_SECONDS else int(min(age / 10, _LONGEST_WAIT_SECONDS)))


def acknowledge(inbox: Inbox, message: Message) -> None:
    if message.notice and message.notice.hook:
        inbox.complete_hook(message.notice)
    inbox.delete(message)


class NoticeTask(Task):
    action, lane = Action.EVACUATE, Lane.DRAIN

    def __init__(self, notice: Notice, action: Task, backoff_seconds: float) -> None:
        super().__init__(action.context, action.subject, action.group)
        self.notice, self.work, self._backoff_seconds = notice, action, backoff_seconds
        self._messages: dict[str, tuple[Inbox, Message]] | None = {}
        self._lock = threading.Lock()
        self._renewed_at = self.created

    def add_message(self, inbox: Inbox, message: Message) -> bool:
        """Returns False if the task has finished. A message that is delivered again has a new receipt."""
        with self._lock:
            if self._messages is not None:
                self._messages[message.id] = inbox, message
            return self._messages is not None

    def _step(self) -> Outcome | float:
        now = self.context.elapsed()
        if now - self._renewed_at >= _RENEW_SECONDS:
            self._renewed_at = now
            self._renew()
        progress = self.work.run() if now >= self.work.due else self.work.due - now
        if progress is None:
            raise StoppedError
        if isinstance(progress, Outcome):
            self._finish(progress)
            return progress
        self.work.due = self.context.elapsed() + progress
        return min(progress, _RENEW_SECONDS)

    def stop(self) -> None:
        self.cancelled = self.work.cancelled = True

    def _renew(self) -> None:
        with self._lock:
            messages = list((self._messages or {}).values())
        for inbox, message in messages:
            try:
                inbox.hide(message, HOLD_SECONDS)
                if message.notice and message.notice.hook:
                    inbox.prolong_hook(message.notice)
            except ClustermanError as error:
                logger.warning("%s", error)

    def _finish(self, outcome: Outcome) -> None:
        with self._lock:
            messages, self._messages = list((self._messages or {}).values()), None
        for inbox, message in messages:
            try:
                if outcome.result in _FINAL:
                    acknowledge(inbox, message)
                elif outcome.failed and outcome.action is Action.REMOVE:
                    # Back off, because each attempt evicts the node's pods again.
                    inbox.hide(message, int(min(self._backoff_seconds, _LONGEST_HIDING_SECONDS)) + 1)
                else:
                    put_back(inbox, message, outcome.time)
            except ClustermanError as error:
                logger.warning("%s; the message will be delivered again", error)
