"""Removes one instance: taint, recheck, evict, wait, terminate. The taint is the only state, so a drain can resume."""

import contextlib
from collections import Counter
from typing import Final

from clusterman.actions.settling import SettleWait
from clusterman.actions.task import ActionContext, Lane, StoppedError, Task
from clusterman.core.groups import Group, Instance
from clusterman.core.nodes import Node
from clusterman.core.plan import Action, Lowering, Outcome, Removal, Result, Verdict
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.protection import protection_of
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count, duration, some
from clusterman.errors import ClustermanError, SettlingError, UnconfirmedError

# The scheduler binds from a cache, so a pod can still arrive just after the taint.
SETTLE_SECONDS: Final = 2.0
_LONGEST_POLL_SECONDS: Final = 30.0
_ZONE_WAIT_SECONDS: Final = 5.0
_KEEPS_ZONES_BALANCED: Final = (ReasonCode.SURPLUS, ReasonCode.DRAINING)
# If the wait for the group's lock takes longer than this, the node is checked again.
_RECHECK_VALID_SECONDS: Final = 10.0


class Drain(Task):
    action, lane = Action.REMOVE, Lane.DRAIN

    def __init__(self, context: ActionContext, removal: Removal, policy: DrainPolicy) -> None:
        super().__init__(context, removal.instance_id, removal.group)
        self.removal, self.policy = removal, policy  # each cycle updates them
        self._name = removal.node or removal.instance_id
        self._tainted = removal.draining_since is not None
        self._evict_at = 0.0
        self._settle_wait = SettleWait(context.clock)

    def _step(self) -> Outcome | float:
        scheduler, now = self.context.scheduler, self.context.clock.now()
        if self.removal.node is None:
            return self._terminate(now)
        self._check_allowed()
        if not self._tainted:
            scheduler.taint(self._name, now)
            self._tainted = True
            return SETTLE_SECONDS

        node = scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self.subject):
            return self._outcome(Result.CALLED_OFF, f"{self._name} has left the cluster")
        if node.draining_since is None:
            return self._outcome(Result.DEFERRED, f"{self._name} stays: its taint was removed")
        if blocker := self._node_blocker(node):
            return self._undo(Result.DEFERRED, blocker)
        waited = now - node.draining_since
        if 0 <= waited < SETTLE_SECONDS:
            return SETTLE_SECONDS
        tasks = node.load.tasks
        if not tasks or self.policy.mode is DrainMode.OFF:
            return self._terminate(now)
        if waited >= self.policy.timeout_seconds:
            # Time in which no process was draining, such as a pause, does not count towards force_terminate.
            tried = now - self.created >= self.policy.timeout_seconds - SETTLE_SECONDS or all(
                p.terminating for p in tasks
            )
            if self.policy.force_terminate and tried and not node.load.protection:
                return self._terminate(now)
            left = f"{count(len(tasks), 'pod')} ({some(sorted(pod.key for pod in tasks))})"
            return self._undo(Result.TIMED_OUT, f"it still runs {left} after {duration(waited)}")
        if self.policy.mode is DrainMode.EVICT and now >= self._evict_at:
            if self._evict_at and (blocker := self._cloud_blocker()):
                return self._undo(Result.DEFERRED, blocker)
            self._evict(node, now)
        return min(SETTLE_SECONDS + max(waited, 0) / 20, _LONGEST_POLL_SECONDS, self.policy.timeout_seconds - waited)

    def _node_blocker(self, node: Node) -> str | None:
        if cause := protection_of(node, self.policy.mode):
            return cause
        if self.policy.mode is not DrainMode.WAIT:
            checked = set(self.removal.pods)
            for pod in node.load.tasks:
                if pod.uid not in checked and not pod.terminating:
                    return f"pod {pod.key} arrived after the plan was made"
        return None

    def _cloud_blocker(self) -> str | None:
        """Reads the group again, because the plan may be a whole period old when an eviction is retried."""
        group = self.context.cloud.group(self.group)
        instance = _find(group, self.subject)
        return (instance.protection or group.cannot_shrink) if instance else None

    def _evict(self, node: Node, now: float) -> None:
        self._evict_at = 0.0
        for pod in node.load.tasks:
            if not pod.terminating:
                self._check_allowed()
                if not self.context.scheduler.evict(pod):
                    self._evict_at = now + self.policy.retry_seconds

    def _terminate(self, checked_at: float) -> Outcome | float:
        try:
            return self._try_to_terminate(checked_at)
        except SettlingError as error:
            # The next step checks the node again.
            return self._settle_wait.next_delay() or self._undo(
                Result.DEFERRED, self._settle_wait.timeout_message(error)
            )

    def _try_to_terminate(self, checked_at: float) -> Outcome | float:
        cloud, scheduler = self.context.cloud, self.context.scheduler
        if self.removal.node is None:
            # This is outside the group's lock, so that a slow API server cannot block growth.
            found = _find(cloud.group(self.group), self.subject)
            if found and scheduler.has_node(found):
                return self._outcome(Result.CALLED_OFF, f"{self.subject} has joined the cluster")
            checked_at = self.context.clock.now()
        with self.context.writing_to(self.group):
            if self.context.clock.now() - checked_at > _RECHECK_VALID_SECONDS:
                return 0.0
            group = cloud.group(self.group)
            instance = _find(group, self.subject)
            if instance is None:
                return self._outcome(Result.DONE, f"{self._name} is already terminating")
            if group.settling and self.removal.lowering is Lowering.EXCESS and not group.cannot_shrink:
                # Until the change is applied, we cannot know whether the group would replace the instance.
                raise SettlingError(f"{self.group} is still being modified")
            blocker = instance.protection or group.cannot_shrink or self._size_blocker(group, instance)
            decrement, fuller = self.removal.lowering is Lowering.DECREMENT, _in_fuller_zones(group, instance)
            if self.removal.stale:
                # It must be removed. Let the group replace it, because that launch balances the zones again.
                decrement = decrement and not (fuller and not group.cannot_launch)
            elif blocker is None and fuller and self.removal.reason.code in _KEEPS_ZONES_BALANCED:
                if any(map(self.context.removing, fuller)):
                    return _ZONE_WAIT_SECONDS
                rebalancer = group.zone_rule.rebalancer
                blocker = f"{instance.zone} would have too few instances, so {rebalancer} would terminate another"
            if blocker is None:
                self._check_allowed()
                try:
                    cloud.terminate(self.group, self.subject, decrement=decrement)
                except UnconfirmedError as error:
                    return self._confirm(error)
                return self._done()
        return self._undo(Result.DEFERRED, blocker)

    def _size_blocker(self, group: Group, instance: Instance) -> str | None:
        if self.removal.lowering is Lowering.DECREMENT and group.desired - instance.weight < group.min_size:
            return f"{group.id} has reached its MinSize"
        if self.removal.lowering is Lowering.EXCESS and group.fulfilled - instance.weight < group.desired:
            return f"{group.id} is back at its desired capacity"
        return None

    def _confirm(self, error: UnconfirmedError) -> Outcome:
        with contextlib.suppress(ClustermanError):
            if _find(self.context.cloud.group(self.group), self.subject) is None:
                return self._done()
        return self._outcome(Result.UNCONFIRMED, f"{self._name} may or may not be terminating: {error}")

    def _done(self) -> Outcome:
        if self.removal.node:
            with contextlib.suppress(ClustermanError):
                self.context.scheduler.forget(self._name)
        name = f"{self._name} ({self.subject})" if self.removal.node else self.subject
        return self._outcome(Result.DONE, f"terminated {name}")

    def _undo(self, result: Result, cause: str) -> Outcome:
        # If this fails, the next cycle sees a tainted node that is backed off, and tries again.
        if self._tainted:
            with contextlib.suppress(ClustermanError, StoppedError):
                self._check_allowed()
                self.context.scheduler.untaint(self._name)
        return self._outcome(result, f"{self._name} stays: {cause}")

    def _give_up(self, error: ClustermanError) -> Outcome:
        return self._undo(Result.FAILED, str(error))


class CancelDrain(Task):
    action, lane = Action.WITHDRAW, Lane.DRAIN

    def __init__(self, context: ActionContext, verdict: Verdict) -> None:
        super().__init__(context, verdict.instance_id, verdict.group)
        self._verdict = verdict

    def _step(self) -> Outcome:
        name = self._verdict.node or self.subject
        self._check_allowed()
        self.context.scheduler.untaint(name)
        return self._outcome(Result.DONE, f"cancelled the drain of {name}: {self._verdict.reason.message}")


def _in_fuller_zones(group: Group, instance: Instance) -> list[str]:
    """The plan keeps the zones balanced, but drains finish in any order, and the cloud reacts to each state."""
    counts = Counter(other.zone for other in group.alive if other.zone in group.zones)
    if not group.rebalances or group.zone_rule.stays_balanced_without(counts, instance.zone):
        return []
    return [other.id for other in group.alive if counts[other.zone] > counts[instance.zone]]


def _find(group: Group, instance_id: str) -> Instance | None:
    return next((instance for instance in group.instances if instance.id == instance_id and instance.alive), None)
