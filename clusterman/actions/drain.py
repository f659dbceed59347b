"""Removing one instance: taint, recheck, evict, wait, terminate. The taint is the only state, so it can resume."""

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
_TURN_SECONDS: Final = 5.0
_ORDERLY: Final = (ReasonCode.SURPLUS, ReasonCode.DRAINING)
# A recheck older than this, after a wait for the group's turn, is done again.
_RECHECK_VALID_SECONDS: Final = 10.0


class Drain(Task):
    action, lane = Action.REMOVE, Lane.DRAIN

    def __init__(self, context: ActionContext, removal: Removal, policy: DrainPolicy) -> None:
        super().__init__(context, removal.instance_id, removal.group)
        self.removal, self.policy = removal, policy  # each cycle renews them
        self._name = removal.node or removal.instance_id
        self._tainted = removal.draining_since is not None
        self._evict_at = 0.0
        self._settle_wait = SettleWait(context.clock)

    def _step(self) -> Outcome | float:
        scheduler, now = self.context.scheduler, self.context.clock.now()
        if self.removal.node is None:
            return self._terminate(now)
        self._check_mandate()
        if not self._tainted:
            scheduler.taint(self._name, now)
            self._tainted = True
            return SETTLE_SECONDS

        node = scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self.subject):
            return self._ended(Result.CALLED_OFF, f"{self._name} has left the cluster")
        if node.draining_since is None:
            return self._ended(Result.DEFERRED, f"{self._name} stays: its taint was taken off")
        if objection := self._objection(node):
            return self._undo(Result.DEFERRED, objection)
        waited = now - node.draining_since
        if 0 <= waited < SETTLE_SECONDS:
            return SETTLE_SECONDS
        tasks = node.load.tasks
        if not tasks or self.policy.mode is DrainMode.OFF:
            return self._terminate(now)
        if waited >= self.policy.timeout_seconds:
            # Time in which nobody was draining, as in a pause, earns no right to force.
            tried = now - self.created >= self.policy.timeout_seconds - SETTLE_SECONDS or all(
                p.terminating for p in tasks
            )
            if self.policy.force_terminate and tried and not node.load.protection:
                return self._terminate(now)
            left = f"{count(len(tasks), 'pod')} ({some(sorted(pod.key for pod in tasks))})"
            return self._undo(Result.TIMED_OUT, f"it still runs {left} after {duration(waited)}")
        if self.policy.mode is DrainMode.EVICT and now >= self._evict_at:
            if self._evict_at and (objection := self._clouds_objection()):
                return self._undo(Result.DEFERRED, objection)
            self._evict(node, now)
        return min(SETTLE_SECONDS + max(waited, 0) / 20, _LONGEST_POLL_SECONDS, self.policy.timeout_seconds - waited)

    def _objection(self, node: Node) -> str | None:
        if cause := protection_of(node, self.policy.mode):
            return cause
        if self.policy.mode is not DrainMode.WAIT:
            checked = set(self.removal.pods)
            for pod in node.load.tasks:
                if pod.uid not in checked and not pod.terminating:
                    return f"pod {pod.key} arrived after the plan was made"
        return None

    def _clouds_objection(self) -> str | None:
        """The plan that looked at the instance may be a period old by the time that an eviction is tried again."""
        group = self.context.cloud.group(self.group)
        instance = _find(group, self.subject)
        return (instance.protection or group.cannot_shrink) if instance else None

    def _evict(self, node: Node, now: float) -> None:
        self._evict_at = 0.0
        for pod in node.load.tasks:
            if not pod.terminating:
                self._check_mandate()
                if not self.context.scheduler.evict(pod):
                    self._evict_at = now + self.policy.retry_seconds

    def _terminate(self, checked_at: float) -> Outcome | float:
        try:
            return self._try_to_terminate(checked_at)
        except SettlingError as error:
            # The next step checks the node anew.
            return self._settle_wait.pause() or self._undo(Result.DEFERRED, self._settle_wait.exhausted(error))

    def _try_to_terminate(self, checked_at: float) -> Outcome | float:
        cloud, scheduler = self.context.cloud, self.context.scheduler
        if self.removal.node is None:
            # Outside the group's lock, which a slow API server must not hold against growth.
            found = _find(cloud.group(self.group), self.subject)
            if found and scheduler.has_node(found):
                return self._ended(Result.CALLED_OFF, f"{self.subject} has joined after all")
            checked_at = self.context.clock.now()
        with self.context.writing_to(self.group):
            if self.context.clock.now() - checked_at > _RECHECK_VALID_SECONDS:
                return 0.0
            group = cloud.group(self.group)
            instance = _find(group, self.subject)
            if instance is None:
                return self._ended(Result.DONE, f"{self._name} is already ending")
            if group.settling and self.removal.lowering is Lowering.EXCESS and not group.cannot_shrink:
                # Until then, nobody knows whether the group would replace it.
                raise SettlingError(f"{self.group} is still being modified")
            objection = instance.protection or group.cannot_shrink or self._size_objection(group, instance)
            decrement, fuller = self.removal.lowering is Lowering.DECREMENT, _in_fuller_zones(group, instance)
            if self.removal.stale:
                # It has to go, so the group replaces it: that launch evens the zones out, and AZRebalance ends nothing.
                decrement = decrement and not (fuller and not group.cannot_launch)
            elif objection is None and fuller and self.removal.reason.code in _ORDERLY:
                if any(map(self.context.removing, fuller)):
                    return _TURN_SECONDS
                objection = f"AZRebalance would answer the loss in {instance.zone} by ending a node elsewhere"
            if objection is None:
                self._check_mandate()
                try:
                    cloud.terminate(self.group, self.subject, decrement=decrement)
                except UnconfirmedError as error:
                    return self._confirm(error)
                return self._done()
        return self._undo(Result.DEFERRED, objection)

    def _size_objection(self, group: Group, instance: Instance) -> str | None:
        if self.removal.lowering is Lowering.DECREMENT and group.desired - instance.weight < group.min_size:
            return f"{group.id} has reached its MinSize"
        if self.removal.lowering is Lowering.EXCESS and group.fulfilled - instance.weight < group.desired:
            return f"{group.id} no longer runs more than it desires"
        return None

    def _confirm(self, error: UnconfirmedError) -> Outcome:
        with contextlib.suppress(ClustermanError):
            if _find(self.context.cloud.group(self.group), self.subject) is None:
                return self._done()
        return self._ended(Result.UNCONFIRMED, f"{self._name} may or may not be ending: {error}")

    def _done(self) -> Outcome:
        if self.removal.node:
            with contextlib.suppress(ClustermanError):
                self.context.scheduler.forget(self._name)
        name = f"{self._name} ({self.subject})" if self.removal.node else self.subject
        return self._ended(Result.DONE, f"terminated {name}")

    def _undo(self, result: Result, cause: str) -> Outcome:
        # If this fails, the next cycle sees a tainted node that is backed off, and tries again.
        if self._tainted:
            with contextlib.suppress(ClustermanError, StoppedError):
                self._check_mandate()
                self.context.scheduler.untaint(self._name)
        return self._ended(result, f"{self._name} stays: {cause}")

    def _give_up(self, error: ClustermanError) -> Outcome:
        return self._undo(Result.FAILED, str(error))


class Withdrawal(Task):
    action, lane = Action.WITHDRAW, Lane.DRAIN

    def __init__(self, context: ActionContext, verdict: Verdict) -> None:
        super().__init__(context, verdict.instance_id, verdict.group)
        self._verdict = verdict

    def _step(self) -> Outcome:
        name = self._verdict.node or self.subject
        self._check_mandate()
        self.context.scheduler.untaint(name)
        return self._ended(Result.DONE, f"called off the drain of {name}: {self._verdict.reason.message}")


def _in_fuller_zones(group: Group, instance: Instance) -> list[str]:
    """The plan leaves the zones even, but drains end out of order, and the cloud reacts to every moment."""
    if not group.rebalances or instance.zone not in group.zones:
        return []
    counts = Counter(other.zone for other in group.alive if other.zone in group.zones)
    return [other.id for other in group.alive if counts[other.zone] > counts[instance.zone]]


def _find(group: Group, instance_id: str) -> Instance | None:
    return next((instance for instance in group.instances if instance.id == instance_id and instance.alive), None)
