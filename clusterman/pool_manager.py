"""Observes a pool and carries out plans. Call all methods from one thread. Only `wait` and `close` wait for actions."""

import logging
import math
from collections.abc import Callable
from typing import Final

from msgspec import structs

from clusterman.actions.context import ActionContext
from clusterman.actions.deletion_costs import SetDeletionCosts
from clusterman.actions.drain import CancelDrain, Drain
from clusterman.actions.eviction_order import EvictionOrder
from clusterman.actions.first_drain import hold_all_but_the_first
from clusterman.actions.label import LabelNode
from clusterman.actions.launch import LaunchInstances
from clusterman.actions.resize import RemoveScaleInProtection, Resize
from clusterman.actions.runners import InlineRunner, Runner
from clusterman.actions.single_eviction import EvictPod
from clusterman.actions.task import Task
from clusterman.clock import MemoryAligner, SystemClock
from clusterman.core.clock_step import MIN_STEP_SECONDS
from clusterman.core.groups import Group
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster
from clusterman.core.plan import Outcome, Plan, Result
from clusterman.core.policy import DrainPolicy
from clusterman.errors import ObservationError
from clusterman.ports import Clock, Cloud, DeletionCosts, Labeller, Scheduler

logger = logging.getLogger(__name__)

_RESULTS_PER_PASS: Final = 100
# Drains are cancelled before anything launches. If the API server hangs, growth waits at most this long.
_CANCEL_FIRST_SECONDS: Final = 2.0


class PoolManager:
    def __init__(
        self, cloud: Cloud, scheduler: Scheduler, clock: Clock | None = None, runner: Runner | None = None
    ) -> None:
        """Without a `runner`, actions run on the calling thread."""
        self.clock = clock or SystemClock()
        self._context = ActionContext(cloud, scheduler, self.clock)
        self._runner = runner or InlineRunner(self.clock)
        self._tasks: dict[str, Task] = {}  # by group id, instance id, node name or token; one action each
        self._running: dict[str, Task] = {}
        self._outcomes: list[tuple[Outcome, float]] = []  # each with the elapsed time at which it arrived
        self._elapsed, self._aligner = self._context.elapsed, MemoryAligner(self.clock)
        self._leased = self._fell_short = False
        self._failing: set[str] = set()  # direct groups whose latest launch failed
        self._launched: frozenset[str] = frozenset()  # the instances of direct groups
        self._order = EvictionOrder(self._elapsed)
        self._context.removing = lambda instance_id: isinstance(self._tasks.get(instance_id), Drain)

    def add_veto(self, veto: Callable[[], str | None]) -> None:
        """Adds a guard. It is called just before each write, maybe on a worker thread. A reason stops the action.

        The guard that was added first is called last, so a slow guard cannot make its result out of date.
        """
        self._context.guards.insert(0, veto)

    def lease_drains(self) -> None:
        """Marks later drains as this process's own, so that the pool's autoscaler neither continues nor undoes them."""
        self._leased = True

    def align(self, memory: Memory) -> tuple[Memory, float]:
        """Returns the memory, with its times shifted if the wall clock has stepped, and the present time."""
        return self._aligner.align(memory)

    def observe(self) -> tuple[tuple[Group, ...], Cluster]:
        # Read the instances first, so that a node that joins between the two reads is seen with its instance.
        groups = self._context.observe_groups()
        if not groups:
            raise ObservationError("no resource group was found; check resource_groups and the region")
        self._launched = frozenset(i.id for group in groups if group.direct for i in group.instances)
        return groups, self._context.scheduler.cluster()

    def apply(self, plan: Plan, draining: DrainPolicy) -> None:
        """Starts the plan's actions, and cancels all others except launches, which later plans count on."""
        context = self._context
        tasks: list[Task] = [CancelDrain(context, verdict) for verdict in plan.withdrawals]
        launches = [task for task in self._tasks.values() if isinstance(task, LaunchInstances)]
        under_way = {self._tasks.pop(task.subject).subject for task in launches}
        tasks += launches
        tasks += [LaunchInstances(context, launch) for launch in plan.launches if launch.token not in under_way]
        for change in sorted(plan.groups, key=lambda change: change.current_desired - change.desired):
            if context.is_direct(change.id):
                continue
            if change.desired != change.current_desired:
                tasks.append(Resize(context, change))
            elif change.unshield:
                tasks.append(RemoveScaleInProtection(context, change))
        if plan.labellings and isinstance(context.scheduler, Labeller):
            tasks += [LabelNode(context, context.scheduler, labelling) for labelling in plan.labellings]
        tasks += [EvictPod(context, pod, draining) for pod in plan.single_evictions]
        may_protect = {change.id: frozenset(change.shield) for change in plan.groups}
        for removal in plan.removals:
            drain, policy = (
                self._tasks.get(removal.instance_id),
                draining.turned_on() if removal.always_drained else draining,
            )
            if isinstance(drain, Drain) and drain.removal.node == removal.node:
                drain.removal, drain.policy = removal, policy
                del self._tasks[removal.instance_id]
            else:
                drain = Drain(context, removal, policy, leased=self._leased)
            drain.may_protect = may_protect.get(removal.group, ())
            tasks.append(drain)
        scheduler, may_annotate = context.scheduler, self._elapsed() >= context.annotate_after
        if plan.deletion_costs and may_annotate and isinstance(scheduler, DeletionCosts):
            tasks.append(SetDeletionCosts(context, scheduler, plan.deletion_costs))
        self.halt()
        self._tasks = {task.subject: task for task in tasks}
        self._order.renumber(self._drains())
        self._start_due_steps()

    def halt(self) -> None:
        """Cancels all actions. Drains keep their taints, and a later plan finishes or undoes them."""
        for task in self._tasks.values():
            task.cancelled = True
        self._tasks = {}

    def advance(self) -> float:
        """Handles some results and starts the steps that are due. Returns the seconds until the next call is needed."""
        results = self._runner.collect(_RESULTS_PER_PASS)
        for task, progress in results:
            self._handle_result(task, progress)
        started = self._start_due_steps()
        if started or len(results) == _RESULTS_PER_PASS:
            return 0.0
        waiting = (self._ready_at(task) for task in self._tasks.values() if task.subject not in self._running)
        return max(min(self._order.due, min(waiting, default=math.inf)) - self._elapsed(), 0.0)

    def wait(self, seconds: float = math.inf, *, for_removals: bool = True) -> None:
        """Calls `advance` until the actions have finished, or `seconds` have passed."""
        deadline = self._elapsed() + seconds
        while self._tasks or self._running:
            delay = self.advance()
            left = deadline - self._elapsed()
            tasks = [*self._tasks.values(), *self._running.values()]
            if left <= 0 or not any(for_removals or not isinstance(task, Drain | LabelNode) for task in tasks):
                return
            if delay:
                self._runner.wait(min(delay, left, 60))

    @property
    def has_outcomes(self) -> bool:
        return bool(self._outcomes)

    def take_outcomes(self) -> tuple[Outcome, ...]:
        """Their times are on the present wall clock, even if it has stepped since."""
        for task, progress in self._runner.collect(len(self._running)):
            self._handle_result(task, progress)
        arrived, self._outcomes = self._outcomes, []
        offset = self.clock.now() - self._elapsed()
        return tuple(
            outcome
            if abs(at + offset - outcome.time) < MIN_STEP_SECONDS
            else structs.replace(outcome, time=at + offset)
            for outcome, at in arrived
        )

    def labels_node_of(self, instance_id: str | None) -> bool:
        """Whether the node of this instance may need labels when it joins. May be called from any thread."""
        return instance_id in self._launched

    def take_shortfall(self) -> bool:
        """Whether a launch has not delivered since the last call, so that a growth-only cycle is due at once."""
        fell_short, self._fell_short = self._fell_short, False
        return fell_short

    def close(self, seconds: float = 4.0) -> None:
        self.halt()
        self._runner.close(seconds)
        for task, progress in self._runner.collect(len(self._running)):
            self._handle_result(task, progress)

    def _start_due_steps(self) -> bool:
        self._order.grant(self._drains(), self._blocked())
        now = self._elapsed()
        due = [
            task for task in self._tasks.values() if task.subject not in self._running and self._ready_at(task) <= now
        ]
        if due:
            hold_all_but_the_first(self._drains())
        for task in due:
            self._running[task.subject] = task
            self._runner.submit(task)
        return bool(due)

    def _drains(self) -> list[Drain]:
        return [task for task in self._tasks.values() if isinstance(task, Drain)]

    def _blocked(self) -> set[str]:
        """The drains that cannot take a step now."""
        return {d.subject for d in self._drains() if d.subject in self._running or self._ready_at(d) == math.inf}

    def _ready_at(self, task: Task) -> float:
        if isinstance(task, Drain) and isinstance(self._tasks.get(task.group), Resize):
            return math.inf
        grows = isinstance(task, Resize | LaunchInstances)
        if grows and any(isinstance(t, CancelDrain) and not t.tried for t in self._tasks.values()):
            return max(task.due, task.created + _CANCEL_FIRST_SECONDS)
        return task.due

    def _handle_result(self, task: Task, progress: Outcome | float | None) -> None:
        del self._running[task.subject]
        if isinstance(progress, float | int):
            task.due = self._elapsed() + progress
        if isinstance(task, Drain):
            self._order.step_finished(task)
        if isinstance(progress, float | int):
            return
        if self._tasks.get(task.subject) is task:
            del self._tasks[task.subject]
        if progress is None:
            return
        self._outcomes.append((progress, self._elapsed()))
        logger.log(logging.ERROR if progress.failed else logging.INFO, "%s", progress.message)
        if isinstance(task, LaunchInstances):
            self._launched |= {each.id for each in progress.launch.instances} if progress.launch else set()
            # After a second failure in a row, a cycle would only ask the same again.
            self._fell_short |= progress.result is Result.DEFERRED or (
                progress.failed and task.group not in self._failing
            )
            self._failing = self._failing | {task.group} if progress.failed else self._failing - {task.group}
        if isinstance(task, Resize) and progress.failed:
            # The plan's removals in that group depend on the resize.
            for drain in [drain for drain in self._drains() if drain.group == task.group]:
                drain.cancelled = True
                del self._tasks[drain.subject]
