"""Turns messages into tasks, and runs the steps of those tasks."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final

from msgspec import structs

from clusterman.actions.drain import Drain
from clusterman.actions.first_drain import hold_all_but_the_first
from clusterman.actions.runners import Runner
from clusterman.actions.task import Task
from clusterman.clock import StepDetector, elapsed_time
from clusterman.core.matching import NodeFinder
from clusterman.core.notices import Kind, Message, Notice
from clusterman.core.plan import Outcome
from clusterman.errors import ClustermanError
from clusterman.interruptions.dispatch import action_for
from clusterman.interruptions.instance_index import InstanceIndex, Location, ServedPool
from clusterman.interruptions.notice_task import HOLD_SECONDS, NoticeTask, acknowledge, put_back
from clusterman.ports import Clock, Inbox, Scheduler

logger = logging.getLogger(__name__)

_MAX_REMEMBERED: Final = 10_000
# On a shared queue, the readers of other pools have this long to see a scheduled change.
_FOREIGN_CHANGE_SECONDS: Final = 900
_Views = dict[Scheduler, tuple[NodeFinder, tuple[str, ...]]]


class Consumer:
    """`poll` may be called from one thread for each queue, and `advance` from one other thread."""

    def __init__(
        self, pools: Sequence[ServedPool], clock: Clock, runner: Runner, on_task: Callable[[], None] = lambda: None
    ) -> None:
        self.index, self._clock, self._runner, self._on_task = InstanceIndex(pools), clock, runner, on_task
        self._tasks: dict[tuple[object, ...], NoticeTask] = {}
        self._elapsed, self._steps = elapsed_time(clock), StepDetector(clock)
        self._running: set[NoticeTask] = set()
        self._lock = threading.Lock()
        self._received: dict[str, float] = {}  # by message id
        self._logged: set[tuple[str, str]] = set()
        self.counts: Counter[tuple[str, str]] = Counter()  # by kind and result

    def poll(self, inbox: Inbox, wanted: Callable[[], bool] = lambda: True) -> int:
        """Receives one batch, and returns its size. Raises ObservationError if the queue cannot be read."""
        messages = inbox.receive(HOLD_SECONDS)
        views: _Views = {}
        for message in map(self._on_our_clock, messages):
            try:
                if not (wanted() and self._accept(inbox, message, views)):
                    put_back(inbox, message, self._clock.now())
            except ClustermanError as error:
                logger.warning("%s; the message will be delivered again", error)
        return len(messages)

    def advance(self) -> float:
        """Handles results and starts the steps that are due. Returns the seconds until the next call is needed."""
        with self._lock:
            for task, progress in self._runner.collect(len(self._running)):
                assert isinstance(task, NoticeTask)
                self._handle_result(task, progress)
            self._steps.check()
            hold_all_but_the_first(task.work for task in self._tasks.values() if isinstance(task.work, Drain))
            now = self._elapsed()
            for task in self._tasks.values():
                if task not in self._running and task.due <= now:
                    self._running.add(task)
                    self._runner.submit(task)
            return min((task.due - now for task in self._tasks.values() if task not in self._running), default=math.inf)

    def halt(self) -> None:
        """Cancels all tasks. Their messages become visible on the queues again, for the next consumer."""
        with self._lock:
            for task in self._tasks.values():
                task.stop()
            self._tasks = {}

    def _accept(self, inbox: Inbox, message: Message, views: _Views) -> bool:
        notice = message.notice
        if notice is None:
            return self._leave_on_queue(message, "unreadable", logging.WARNING, message.fault)
        if notice.kind is Kind.INFORMATION:
            inbox.delete(message)
            self._count(notice, "needless")
            return True
        if notice.kind is Kind.SCHEDULED:
            return self._accept_change(inbox, message, notice, views)
        with self._lock:
            if (task := self._tasks.get(_key(notice))) and task.add_message(inbox, message):
                return True
        try:
            location = self.index.locate(notice, self._first_received(message))
            if location is None:
                return self._leave_on_queue(message, "foreign", logging.INFO, "its instance is in none of our pools")
            if notice.hook and location.pool.hooks and notice.hook.name not in location.pool.hooks:
                return self._leave_on_queue(
                    message, "foreign", logging.INFO, "its hook is not in draining.lifecycle_hooks"
                )
            action = _action(notice, location, views)
        except ClustermanError as error:
            return self._leave_on_queue(message, "put_off", logging.WARNING, str(error))
        if isinstance(action, str):
            acknowledge(inbox, message)
            self._count(notice, "needless")
            logger.info("%s needs no action: %s", _describe(notice), action)
            return True
        logger.info("%s in %s", _describe(notice), location.pool.id.pool)
        with self._lock:
            task = self._tasks.get(_key(notice))
            if not (task and task.add_message(inbox, message)):
                task = self._tasks[_key(notice)] = NoticeTask(notice, action, location.pool.draining.backoff_seconds)
                task.add_message(inbox, message)
        self._on_task()
        return True

    def _accept_change(self, inbox: Inbox, message: Message, change: Notice, views: _Views) -> bool:
        """One message covers many instances, so no task owns it. It is deleted when none of them needs an action."""
        finished, foreign = True, False
        for instance_id in (change.instance_id, *change.others):
            notice = structs.replace(change, instance_id=instance_id, others=())
            try:
                location = self.index.locate(notice, self._first_received(message))
                action = location and _action(notice, location, views)
            except ClustermanError as error:
                finished = self._leave_on_queue(message, "put_off", logging.WARNING, str(error))
                continue
            foreign |= location is None
            if location and isinstance(action, Task):
                finished = False
                with self._lock:
                    self._tasks.setdefault(_key(notice), NoticeTask(notice, action, 0))
                self._on_task()
        if finished and foreign and self._clock.now() - message.sent < _FOREIGN_CHANGE_SECONDS:
            return self._leave_on_queue(message, "foreign", logging.INFO, "it names an instance in none of our pools")
        if finished:
            inbox.delete(message)
        return finished

    def _first_received(self, message: Message) -> float:
        if len(self._received) >= _MAX_REMEMBERED:
            self._received.clear()
        return self._received.setdefault(message.id, self._elapsed())

    def _on_our_clock(self, message: Message) -> Message:
        """A step of our clock must neither expire a notice nor bring its deadline forward."""
        with self._lock:
            self._steps.check()
            shift = self._steps.step.adjust(message.sent) - message.sent
        if not shift:
            return message
        if notice := message.notice:
            notice = structs.replace(
                notice, time=notice.time + shift, deadline=notice.deadline and notice.deadline + shift
            )
        return structs.replace(message, sent=message.sent + shift, notice=notice)

    def _leave_on_queue(self, message: Message, result: str, level: int, cause: str) -> bool:
        if (message.id, result) not in self._logged:
            if len(self._logged) >= _MAX_REMEMBERED:
                self._logged.clear()
            self._logged.add((message.id, result))
            self._count(message.notice, result)
            what = _describe(message.notice) if message.notice else f"message {message.id}"
            logger.log(level, "%s stays on its queue: %s", what, cause)
        return False

    def _handle_result(self, task: NoticeTask, progress: Outcome | float | None) -> None:
        self._running.remove(task)
        if isinstance(progress, float | int):
            task.due = self._elapsed() + progress
            return
        if self._tasks.get(_key(task.notice)) is task:
            del self._tasks[_key(task.notice)]
        if progress is not None:
            self._count(task.notice, progress.result)
            logger.log(
                logging.ERROR if progress.failed else logging.INFO, "%s: %s", _describe(task.notice), progress.message
            )

    def _count(self, notice: Notice | None, result: str) -> None:
        self.counts[notice.kind if notice else "unknown", result] += 1


def _action(notice: Notice, location: Location, views: _Views) -> Task | str:
    scheduler = location.pool.context.scheduler
    if scheduler not in views:
        cluster = scheduler.cluster()
        views[scheduler] = NodeFinder(cluster.nodes), cluster.doubts
    return action_for(notice, location, *views[scheduler])


def _key(notice: Notice) -> tuple[object, ...]:
    return notice.instance_id, notice.kind, notice.hook and notice.hook.name


def _describe(notice: Notice) -> str:
    return f"{notice.kind.replace('_', ' ')} for {notice.instance_id or notice.group!r:.40}".replace("'", "")
