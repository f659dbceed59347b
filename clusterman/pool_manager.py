"""Observes a pool and carries plans out. All of its methods belong to one thread, and none waits unless it says so."""

import logging
import math
from collections.abc import Callable
from typing import Final

from clusterman.actions.drain import Drain, Withdrawal
from clusterman.actions.resize import Resize, Unshield
from clusterman.actions.runners import InlineRunner, Runner
from clusterman.actions.task import ActionContext, Task
from clusterman.clock import SystemClock
from clusterman.core.groups import Group
from clusterman.core.nodes import Cluster
from clusterman.core.plan import Outcome, Plan
from clusterman.core.policy import DrainPolicy
from clusterman.errors import ObservationError
from clusterman.ports import Clock, Cloud, Scheduler

logger = logging.getLogger(__name__)

_RESULTS_PER_PASS: Final = 100
# Drains are called off before anything launches, but a hung API server delays growth no longer than this.
_WITHDRAWAL_HEAD_START_SECONDS: Final = 2.0


class PoolManager:
    def __init__(
        self, cloud: Cloud, scheduler: Scheduler, clock: Clock | None = None, runner: Runner | None = None
    ) -> None:
        """Without a `runner`, actions take their steps on the calling thread."""
        self.clock = clock or SystemClock()
        self._context = ActionContext(cloud, scheduler, self.clock)
        self._runner = runner or InlineRunner(self.clock)
        self._tasks: dict[str, Task] = {}  # by group or instance, each of which has one action at a time
        self._running: dict[str, Task] = {}
        self._outcomes: list[Outcome] = []
        self._context.removing = lambda instance_id: isinstance(self._tasks.get(instance_id), Drain)

    def add_veto(self, veto: Callable[[], str | None]) -> None:
        """`veto` is asked just before each write, perhaps on a worker thread; an answer stops the action.

        The first to be added is asked last, so that a slow veto cannot outdate its answer.
        """
        self._context.vetoes.insert(0, veto)

    def observe(self) -> tuple[tuple[Group, ...], Cluster]:
        # Instances first: a node that joins between the two reads is then seen with its instance.
        groups = self._context.observe_groups()
        if not groups:
            raise ObservationError("no resource group was found; check resource_groups and the region")
        return groups, self._context.scheduler.cluster()

    def apply(self, plan: Plan, draining: DrainPolicy) -> None:
        """Make the plan's actions the only ones under way."""
        context = self._context
        tasks: list[Task] = [Withdrawal(context, verdict) for verdict in plan.withdrawals]
        for change in sorted(plan.groups, key=lambda change: change.current_desired - change.desired):
            if change.desired != change.current_desired:
                tasks.append(Resize(context, change))
            elif change.unshield:
                tasks.append(Unshield(context, change))
        for removal in plan.removals:
            drain, policy = (
                self._tasks.get(removal.instance_id),
                draining.turned_on() if removal.always_drained else draining,
            )
            if isinstance(drain, Drain) and drain.removal.node == removal.node:
                drain.removal, drain.policy = removal, policy
                del self._tasks[removal.instance_id]
            else:
                drain = Drain(context, removal, policy)
            tasks.append(drain)
        self.halt()
        self._tasks = {task.subject: task for task in tasks}
        self._start_due_steps()

    def halt(self) -> None:
        """Stop acting. Drains keep their taints, and a later plan finishes or undoes them."""
        for task in self._tasks.values():
            task.cancelled = True
        self._tasks = {}

    def advance(self) -> float:
        """Take in some results and start the steps that are due. Gives the seconds until there may be more to do."""
        results = self._runner.collect(_RESULTS_PER_PASS)
        for task, progress in results:
            self._take_in(task, progress)
        started = self._start_due_steps()
        if started or len(results) == _RESULTS_PER_PASS:
            return 0.0
        waiting = (self._ready_at(task) for task in self._tasks.values() if task.subject not in self._running)
        return max(min(waiting, default=math.inf) - self.clock.now(), 0.0)

    def wait(self, seconds: float = math.inf, *, for_removals: bool = True) -> None:
        """Keep advancing until the actions have ended, or this long has passed."""
        deadline = self.clock.now() + seconds
        while self._tasks or self._running:
            pause = self.advance()
            left = deadline - self.clock.now()
            tasks = [*self._tasks.values(), *self._running.values()]
            if left <= 0 or not any(for_removals or not isinstance(task, Drain) for task in tasks):
                return
            if pause:
                self._runner.wait(min(pause, left, 60))

    def take_outcomes(self) -> tuple[Outcome, ...]:
        outcomes, self._outcomes = tuple(self._outcomes), []
        return outcomes

    def close(self, seconds: float = 4.0) -> None:
        self.halt()
        self._runner.close(seconds)
        for task, progress in self._runner.collect(len(self._running)):
            self._take_in(task, progress)

    def _start_due_steps(self) -> bool:
        now = self.clock.now()
        due = [
            task for task in self._tasks.values() if task.subject not in self._running and self._ready_at(task) <= now
        ]
        for task in due:
            self._running[task.subject] = task
            self._runner.submit(task)
        return bool(due)

    def _ready_at(self, task: Task) -> float:
        if isinstance(task, Drain) and isinstance(self._tasks.get(task.group), Resize):
            return math.inf
        if isinstance(task, Resize) and any(isinstance(t, Withdrawal) and not t.tried for t in self._tasks.values()):
            return max(task.due, task.created + _WITHDRAWAL_HEAD_START_SECONDS)
        return task.due

    def _take_in(self, task: Task, progress: Outcome | float | None) -> None:
        del self._running[task.subject]
        if isinstance(progress, float | int):
            task.due = self.clock.now() + progress
            return
        if self._tasks.get(task.subject) is task:
            del self._tasks[task.subject]
        if progress is None:
            return
        self._outcomes.append(progress)
        logger.log(logging.ERROR if progress.failed else logging.INFO, "%s", progress.message)
        if isinstance(task, Resize) and progress.failed:
            # The plan's removals there counted on the resize.
            for drain in [t for t in self._tasks.values() if isinstance(t, Drain) and t.group == task.group]:
                drain.cancelled = True
                del self._tasks[drain.subject]
