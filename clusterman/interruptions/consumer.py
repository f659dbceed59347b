"""Turns messages into jobs, and moves the jobs along."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final

from clusterman.actions.runners import Runner
from clusterman.core.matching import NodeFinder
from clusterman.core.notices import Message, Notice
from clusterman.core.plan import Outcome
from clusterman.errors import ClustermanError
from clusterman.interruptions.dispatch import work_for
from clusterman.interruptions.instance_index import InstanceIndex, ServedPool
from clusterman.interruptions.job import HOLD_SECONDS, Job, put_back, settle
from clusterman.ports import Clock, Inbox, Scheduler

logger = logging.getLogger(__name__)

_MOST_LOGGED: Final = 10_000
_Views = dict[Scheduler, tuple[NodeFinder, tuple[str, ...]]]


class Consumer:
    """`poll` may be called from one thread for each queue, and `advance` from one more."""

    def __init__(
        self, pools: Sequence[ServedPool], clock: Clock, runner: Runner, on_job: Callable[[], None] = lambda: None
    ) -> None:
        self.register, self._clock, self._runner, self._on_job = InstanceIndex(pools), clock, runner, on_job
        self._jobs: dict[tuple[object, ...], Job] = {}
        self._running: set[Job] = set()
        self._lock = threading.Lock()
        self._logged: set[tuple[str, str]] = set()
        self.tally: Counter[tuple[str, str]] = Counter()  # by kind and result

    def poll(self, inbox: Inbox, wanted: Callable[[], bool] = lambda: True) -> int:
        """Take one batch, and give its size. Raises ObservationError if the queue cannot be read."""
        messages = inbox.receive(HOLD_SECONDS)
        views: _Views = {}
        for message in messages:
            try:
                if not (wanted() and self._accept(inbox, message, views)):
                    put_back(inbox, message, self._clock.now())
            except ClustermanError as error:
                logger.warning("%s; the message will come again", error)
        return len(messages)

    def advance(self) -> float:
        """Take in results and start the steps that are due. Gives the seconds until there may be more to do."""
        with self._lock:
            for job, progress in self._runner.collect(len(self._running)):
                assert isinstance(job, Job)
                self._take_in(job, progress)
            now = self._clock.now()
            for job in self._jobs.values():
                if job not in self._running and job.due <= now:
                    self._running.add(job)
                    self._runner.submit(job)
            return min((job.due - now for job in self._jobs.values() if job not in self._running), default=math.inf)

    def halt(self) -> None:
        """The messages reappear on their queues, for whoever reads those next."""
        with self._lock:
            for job in self._jobs.values():
                job.stop()
            self._jobs = {}

    def _accept(self, inbox: Inbox, message: Message, views: _Views) -> bool:
        notice = message.notice
        if notice is None:
            return self._decline(message, "unreadable", logging.WARNING, message.fault)
        with self._lock:
            if (job := self._jobs.get(_key(notice))) and job.adopt(inbox, message):
                return True
        try:
            place = self.register.place(notice, message.sent)
            if place is None:
                return self._decline(message, "foreign", logging.INFO, "its instance is in none of our pools")
            if notice.hook and place.pool.hooks and notice.hook.name not in place.pool.hooks:
                return self._decline(message, "foreign", logging.INFO, "its hook is not in draining.lifecycle_hooks")
            scheduler = place.pool.context.scheduler
            if scheduler not in views:
                cluster = scheduler.cluster()
                views[scheduler] = NodeFinder(cluster.nodes), cluster.doubts
            work = work_for(notice, place, *views[scheduler])
        except ClustermanError as error:
            return self._decline(message, "put_off", logging.WARNING, str(error))
        if isinstance(work, str):
            settle(inbox, message)
            self._count(notice, "needless")
            logger.info("%s needs nothing: %s", _story(notice), work)
            return True
        logger.info("%s in %s", _story(notice), place.pool.id.pool)
        with self._lock:
            job = self._jobs.get(_key(notice))
            if not (job and job.adopt(inbox, message)):
                job = self._jobs[_key(notice)] = Job(notice, work, place.pool.draining.backoff_seconds)
                job.adopt(inbox, message)
        self._on_job()
        return True

    def _decline(self, message: Message, result: str, level: int, cause: str) -> bool:
        if (message.id, result) not in self._logged:
            if len(self._logged) >= _MOST_LOGGED:
                self._logged.clear()
            self._logged.add((message.id, result))
            self._count(message.notice, result)
            what = _story(message.notice) if message.notice else f"message {message.id}"
            logger.log(level, "%s stays on its queue: %s", what, cause)
        return False

    def _take_in(self, job: Job, progress: Outcome | float | None) -> None:
        self._running.remove(job)
        if isinstance(progress, float | int):
            job.due = self._clock.now() + progress
            return
        if self._jobs.get(_key(job.notice)) is job:
            del self._jobs[_key(job.notice)]
        if progress is not None:
            self._count(job.notice, progress.result)
            logger.log(
                logging.ERROR if progress.failed else logging.INFO, "%s: %s", _story(job.notice), progress.message
            )

    def _count(self, notice: Notice | None, result: str) -> None:
        self.tally[notice.kind if notice else "unknown", result] += 1


def _key(notice: Notice) -> tuple[object, ...]:
    return notice.instance_id, notice.kind, notice.hook and notice.hook.name


def _story(notice: Notice) -> str:
    return f"{notice.kind.replace('_', ' ')} for {notice.instance_id or notice.group!r:.40}".replace("'", "")
