"""Removes one instance: taint, recheck, evict, wait, terminate. All its state is on the node, so it can resume."""

import contextlib
from collections.abc import Collection
from typing import Final

from msgspec import structs

from clusterman.actions.context import ActionContext, DrainTimer
from clusterman.actions.departure import Departure
from clusterman.actions.drain_taint import DrainTaint
from clusterman.actions.settling import SettleWait
from clusterman.actions.task import KeepNodeError, Lane, StoppedError, Task
from clusterman.actions.termination import (
    FRESH_SECONDS,
    Attempt,
    RefusedError,
    Termination,
    UnconfirmedTerminationError,
)
from clusterman.core.filler import with_evictable_filler
from clusterman.core.groups import Instance
from clusterman.core.nodes import Node
from clusterman.core.plan import Action, Outcome, Removal, Result, Verdict
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.protection import protection_of
from clusterman.core.tolerating import may_end_with, tolerates_drain, without_returned
from clusterman.core.wording import count, duration, some
from clusterman.errors import ClustermanError, ObservationError, SettlingError

# The scheduler binds from a cache, so a pod can still arrive just after the taint.
SETTLE_SECONDS: Final = 2.0
# A workload whose evictions are refused holds the pods that come after it back for this long.
HOLD_SECONDS: Final = 60.0
_LONGEST_POLL_SECONDS: Final = 30.0
_WAIT_FOR_OTHERS_SECONDS: Final = 3.0
_CHECK_AGAIN_SECONDS: Final = 0.5
# A drain that waits for its turn reads its node, and one that evicts in turn reads its group, this often.
_IN_TURN_READ_SECONDS: Final = 10.0
# Over 15 seconds, so that throttling is not mistaken for a missing permission.
_TERMINATE_ATTEMPTS: Final = 5


class Drain(Task):
    action, lane = Action.REMOVE, Lane.DRAIN

    def __init__(self, context: ActionContext, removal: Removal, policy: DrainPolicy, *, leased: bool = False) -> None:
        """Set `leased` unless the drain belongs to the pool's autoscaler."""
        super().__init__(context, removal.instance_id, removal.group)
        self.removal, self.policy = removal, policy  # each cycle updates them
        self.may_protect: Collection[str] = ()  # instances that the plan allows us to give scale-in protection
        self.held = False  # it must not start to evict yet
        self.waits_for_zone = False
        resumed = removal.draining_since is not None
        self.pods_to_evict = None if resumed else len(removal.pods)
        self._name = removal.node or removal.instance_id
        self._taint = DrainTaint(context, self.subject, self._name, exists=resumed, leased=leased)
        self._active_since = self._polled_at = self.created
        self._read_at = self.created
        self._retry_evictions_at: float | None = None
        self._settle_wait = SettleWait(context.elapsed)
        self._departure = Departure(context, self._check_allowed)
        # For EvictionOrder.
        self.checked = False  # the taint has settled, and the node has been read since
        self.running: tuple[Pod, ...] | None = None  # the pods that are still to be evicted
        self.granted: tuple[Pod, ...] = ()  # those that the next step may evict
        self._refused: set[str] = set()
        self._group_read_at = self.created

    @property
    def ordered(self) -> bool:
        return bool(self.removal.turns) and self.policy.mode is DrainMode.EVICT

    @property
    def tainted(self) -> bool:
        return self._taint.is_set

    @property
    def evicting_for(self) -> float | None:
        timer = self.context.drain_timers.get(self.subject)
        return None if timer is None or timer.first_eviction is None else self.context.elapsed() - timer.first_eviction

    def _step(self) -> Outcome | float:
        try:
            return self._advance()
        except KeepNodeError as keep:
            return self._undo(keep.result, str(keep), untaint=keep.untaint)

    def _advance(self) -> Outcome | float:
        if refusal := self.context.terminations.refusal_after(self.group, self.created):
            raise KeepNodeError(Result.CALLED_OFF, f"{self.group} could not terminate another instance: {refusal}")
        if self.removal.node is None:
            return self._terminate()
        self._check_allowed()
        if not self._taint.is_set:
            self._taint.set()
            return SETTLE_SECONDS

        if self._group_read_is_due():
            # The plan may be a whole period old by now, and it does not know about an instance refresh.
            Termination(self.context, self.removal, self._check_allowed).read_group()
            self._group_read_at = self.context.elapsed()
        node = self._read_node()
        self._taint.renew()
        timer, now = self._taint.timer(node), self.context.elapsed()
        if now - timer.started < SETTLE_SECONDS:
            return SETTLE_SECONDS
        self.checked = True
        if not node.load.tasks or self.policy.mode is DrainMode.OFF:
            return self._departure.before_termination(node, self.policy) or self._terminate()
        evicts = self.policy.mode is DrainMode.EVICT
        if evicts and self.held and self.pods_to_evict and not node.interrupted:
            return self._hold(timer, now)
        if evicts and (wait := self._departure.before_evictions(node, self.policy)):
            self.checked = False
            self._hold(timer, now)
            return wait
        in_turn = self.ordered and not node.interrupted
        if in_turn and self.running and not any(pod.uid in self._refused for pod in self.running):
            self._hold(timer, now)
        self._polled_at, waited = now, now - timer.started
        if waited >= self.policy.timeout_seconds:
            return self._time_out(node, timer, now)
        if in_turn:
            self._evict_granted(timer)
        elif evicts and self._eviction_is_due():
            self._evict_all(node, timer)
        poll = _IN_TURN_READ_SECONDS if in_turn and self.running else SETTLE_SECONDS + waited / 20
        return min(poll, _LONGEST_POLL_SECONDS, self.policy.timeout_seconds - waited)

    def _group_read_is_due(self) -> bool:
        first = self.evicting_for is None
        if self.ordered:
            return bool(self.granted) and (
                first or self.context.elapsed() - self._group_read_at > _IN_TURN_READ_SECONDS
            )
        if first:
            return self.policy.mode is DrainMode.EVICT and not self.held and self.pods_to_evict != 0
        return self._retry_evictions_at is not None and self._eviction_is_due()

    def _read_node(self) -> Node:
        """Raises KeepNodeError if the drain must not go on."""
        node = with_evictable_filler(self._taint.read_node(), self.removal.filler_below)
        self._read_at = self.context.elapsed()
        if outage := self.removal.outage:
            if node.outage != outage:
                raise KeepNodeError(Result.CALLED_OFF, f"it is no longer {outage}")
            now = self.context.clock.now()
            node = structs.replace(node, pods=tuple(pod for pod in node.pods if not pod.is_overdue(now)))
        if cause := protection_of(node, self.policy):
            raise KeepNodeError(Result.DEFERRED, cause)
        node = without_returned(node, frozenset(self.removal.pods))
        running = self.running = tuple(pod for pod in node.load.tasks if not pod.terminating)
        self.pods_to_evict = len(running)
        if self.policy.mode is not DrainMode.WAIT:
            checked = set(self.removal.pods)
            if new := next((pod for pod in running if pod.uid not in checked), None):
                raise KeepNodeError(Result.DEFERRED, f"pod {new.key} arrived after the plan was made")
        return node

    def _hold(self, timer: DrainTimer, now: float) -> float:
        """The time in which a drain is held does not count towards its timeout."""
        held, self._polled_at = now - self._polled_at, now
        timer.started = max(timer.started, min(timer.started + held, now - SETTLE_SECONDS))
        self._active_since = now
        return _WAIT_FOR_OTHERS_SECONDS

    def _time_out(self, node: Node, timer: DrainTimer, now: float) -> Outcome | float:
        tasks, needed = node.load.tasks, self.policy.timeout_seconds - SETTLE_SECONDS
        if self.policy.force_terminate and not node.load.protection:
            # Time in which no process was draining, such as a pause, does not count towards force_terminate.
            if now - self._active_since >= needed:
                return self._terminate(forced=True)
            if all(pod.terminating for pod in tasks):
                # The taint's age may come from a clock step, so count only the time that this process has seen.
                left = timer.first_seen + needed - now
                return min(left, _LONGEST_POLL_SECONDS) if left > 0 else self._terminate(forced=True)
        pods = f"{count(len(tasks), 'pod')} ({some(sorted(pod.key for pod in tasks))})"
        raise KeepNodeError(Result.TIMED_OUT, f"it still runs {pods} after {duration(now - timer.started)}")

    def _eviction_is_due(self) -> bool:
        return self._retry_evictions_at is None or self.context.elapsed() >= self._retry_evictions_at

    def _evict_all(self, node: Node, timer: DrainTimer) -> None:
        began, self._retry_evictions_at = self.context.elapsed(), None
        if timer.first_eviction is None:
            timer.first_eviction = began
        # The replacement of a pod that tolerates the taint may land here again, so it is evicted last.
        others_remain = not all(map(tolerates_drain, node.load.tasks))
        # The scheduler could give the only room that suits a pod to one that would have fitted elsewhere.
        may_hold, refused = began - timer.first_eviction < HOLD_SECONDS and not node.interrupted, 0
        for pod in sorted(self.running or (), key=_ties, reverse=True):
            if may_hold and _ties(pod) < refused:
                break
            if not (others_remain and may_end_with(node, pod)) and not self._evict(pod):
                self._retry_evictions_at, refused = began + self.policy.retry_seconds, max(refused, _ties(pod))

    def _evict_granted(self, timer: DrainTimer) -> None:
        granted = {pod.uid for pod in self.granted}
        for pod in self.running or ():
            if pod.uid in granted:
                if timer.first_eviction is None:
                    timer.first_eviction = self.context.elapsed()
                if not self._evict(pod):
                    self._refused.add(pod.uid)

    def _evict(self, pod: Pod) -> bool:
        self._check_allowed()
        if self.context.elapsed() - self._read_at > FRESH_SECONDS:
            self._taint.renew()
            self._read_node()
        if accepted := self.context.scheduler.evict(pod):
            self.running = tuple(other for other in self.running or () if other.uid != pod.uid)
        return accepted

    def _terminate(self, *, forced: bool = False) -> Outcome | float:
        termination = Termination(self.context, self.removal, self._check_allowed)
        try:
            attempt = termination.attempt(lambda instance: self._check_node(instance, forced), self.may_protect)
        except SettlingError as error:
            return self._settle_wait.next_delay() or self._undo(
                Result.DEFERRED, self._settle_wait.timeout_message(error)
            )
        except UnconfirmedTerminationError as error:
            return self._outcome(Result.UNCONFIRMED, f"{self._name} may or may not be terminating: {error}")
        self.waits_for_zone = attempt is Attempt.WAIT_FOR_FULLER_ZONE
        match attempt:
            case Attempt.TERMINATED:
                return self._done()
            case Attempt.ALREADY_TERMINATING:
                return self._outcome(Result.DONE, f"{self._name} is already terminating")
        return _WAIT_FOR_OTHERS_SECONDS if self.waits_for_zone else _CHECK_AGAIN_SECONDS

    def _check_node(self, instance: Instance, forced: bool) -> None:
        """The last read before the instance is terminated."""
        if self.removal.node is None:
            if self.context.scheduler.has_node(instance):
                raise KeepNodeError(Result.CALLED_OFF, "it has joined the cluster")
        else:
            load = self._read_node().load
            if forced and load.protection:
                raise KeepNodeError(Result.DEFERRED, load.protection)
            if load.tasks and not forced and self.policy.mode is not DrainMode.OFF:
                raise KeepNodeError(Result.DEFERRED, f"pod {load.tasks[0].key} has just arrived")
            if self._taint.lease_expired:
                raise ObservationError("the checks took so long that the drain's lease expired")
        if self.cancelled:
            raise StoppedError

    def _done(self) -> Outcome:
        if self.removal.node:
            with contextlib.suppress(ClustermanError):
                self.context.scheduler.forget(self._name)
        name = f"{self._name} ({self.subject})" if self.removal.node else self.subject
        return structs.replace(self._outcome(Result.DONE, f"terminated {name}"), accepted_by=self.group)

    def _undo(self, result: Result, cause: str, *, untaint: bool = True) -> Outcome:
        # If this fails, the next cycle sees a tainted node that is backed off, and tries again.
        if untaint and self._taint.is_set:
            with contextlib.suppress(ClustermanError, StoppedError):
                self._taint.remove(self._check_allowed)
        self.context.drain_timers.pop(self.subject, None)
        return self._outcome(result, f"{self._name} stays: {cause}")

    def _retry_delay(self, error: ClustermanError, failures: int) -> float | None:
        """Giving up is expensive: the evictions were for nothing, and the next plan drains another node."""
        delay = min(2.0 ** min(failures - 1, 5), _LONGEST_POLL_SECONDS)
        if isinstance(error, RefusedError):
            return delay if failures < _TERMINATE_ATTEMPTS else None
        in_time = self.context.elapsed() - self._active_since < self.policy.timeout_seconds
        if isinstance(error, ObservationError) and self._taint.is_set and in_time:
            with contextlib.suppress(ClustermanError):
                self._taint.renew()
            return delay
        return super()._retry_delay(error, failures)

    def _give_up(self, error: ClustermanError) -> Outcome:
        if not isinstance(error, RefusedError):
            return self._undo(Result.FAILED, str(error))
        self.context.terminations.refused(self.group, str(error))
        return structs.replace(self._undo(Result.FAILED, str(error)), refused_by=self.group)


def _ties(pod: Pod) -> int:
    """How many conditions tie it to some of the nodes."""
    return len(pod.needs.node_selector) + bool(pod.needs.node_affinity) + bool(pod.claims)


class CancelDrain(Task):
    action, lane = Action.WITHDRAW, Lane.DRAIN

    def __init__(self, context: ActionContext, verdict: Verdict) -> None:
        super().__init__(context, verdict.instance_id, verdict.group)
        self._verdict = verdict

    def _step(self) -> Outcome:
        name = self._verdict.node or self.subject
        if not DrainTaint(self.context, self.subject, name, exists=True, leased=False).remove(self._check_allowed):
            return self._outcome(Result.CALLED_OFF, f"another process has taken over the drain of {name}")
        return self._outcome(Result.DONE, f"cancelled the drain of {name}: {self._verdict.reason.message}")
