"""What must never happen. The check for busy instances is in terminations.py."""

import math

from clusterman.core.plan import Lowering
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import matches
from clusterman.simulator.store import MemoryStore
from itests.chaos.launches import stored_memory
from itests.chaos.runs import Check
from itests.chaos.terminations import terminations_owed


def _about_to_be_interrupted(run, pod):
    """After a spot warning, deleting a pod is better than letting the machine stop under it."""
    node = run.world.cluster.node_of(pod.uid)
    return node is None or node.instance_id in run.spot_warned


class NoProtectedPodRemoved(Check):
    def before_call(self, call):
        if call.name not in ("evict", "kill"):
            return
        pod = call.arguments[0]
        if pod.protection and (call.name == "evict" or not _about_to_be_interrupted(self.run, pod)):
            self.run.fail(f"we removed the protected pod {pod.key}")


class NoBudgetBroken(Check):
    """The API server enforces budgets for evictions. Deleting a pod bypasses them, as terminating its node does."""

    def before_call(self, call):
        if call.name == "kill" and not _about_to_be_interrupted(self.run, pod := call.arguments[0]):
            for budget in self.world.cluster.budgets:
                if matches(budget.selector, pod.labels) and self.world.cluster.allowance(budget) <= 0:
                    self.run.fail(f"deleting {pod.key} broke the disruption budget {budget.name}")


class NoDoubleDecrement(Check):
    def finish(self):
        for instance, times in self.world.cloud.decrements.items():
            if times > 1:
                self.run.fail(f"the desired capacity was decremented {times} times for {instance}")


class NoEarlyScaleDown(Check):
    """No surplus removal takes the target below what a cycle wanted within the delay, in time that really elapsed."""

    def __init__(self, run):
        super().__init__(run)
        self._wanted = []  # (when, capacity, whether the store has it)
        self._cycle_began, self._saved = 0.0, False
        self._clock_error_at_save, self._restarted = 0.0, False

    def before_cycle(self, growth_only):
        self._cycle_began, self._saved = self.world.monotonic(), False
        if self._restarted:
            self._restarted = False
            self._forget_what_a_new_process_cannot_know()

    def after_call(self, call):
        if call.name == "save_memory" and call.error is None:
            self._wanted = [(when, capacity, True) for when, capacity, _ in self._wanted]
            self._saved, self._clock_error_at_save = True, self._clock_error()

    def on_restart(self):
        self._restarted = True

    def _forget_what_a_new_process_cannot_know(self):
        """It knows only what was stored, and can tell its age only from the wall clock at its first cycle."""
        unseen_step = max(self._clock_error() - self._clock_error_at_save, 0)
        self._wanted = [(when - unseen_step, capacity, True) for when, capacity, stored in self._wanted if stored]

    def after_cycle(self, record):
        if record.wanted_target is None or not self.policy.scale_down_delay_seconds:
            return
        earliest = self.world.monotonic() - self.policy.scale_down_delay_seconds
        self._wanted = [entry for entry in self._wanted if entry[0] > earliest]
        # Unless demand has fallen, removing small nodes from a pool of mixed sizes can lower the weight at no cost.
        higher = (entry for entry in self._wanted if entry[1] > record.wanted_target + 1e-6)
        when, most, _ = max(higher, key=lambda entry: entry[1], default=(0, 0, True))
        shrinks = any(r.reason.code == ReasonCode.SURPLUS and r.lowering is Lowering.DECREMENT for r in record.removals)
        if shrinks and record.applied_target < min(record.current_target, math.floor(most)):
            age = self.world.monotonic() - when
            self.run.fail(f"we scaled down to {record.applied_target} only {age:.0f} s after {most:.1f} was wanted")
        if any(usage.wanted is not None for usage in record.usage) and not _holds(record):
            self._wanted.append((self._cycle_began, record.wanted_target, self._saved))

    def _clock_error(self):
        return self.world.now() - self.world.true_time()


def _holds(record):
    """Whether the wanted capacity only repeats the target, because demand could not be measured."""
    return any(reason.code in (ReasonCode.NOTHING_JOINED, ReasonCode.NO_MEASURE) for reason in record.reasons)


class NoScaleInProtectionLeft(Check):
    """At the end, instances have scale-in protection exactly where their group gives it to them.

    The product keeps its protection while AWS would terminate an instance without it, by a scale-in or by
    AZRebalance. So the run takes those causes away, and then the protection must go.

    A new process cannot tell our protection from an operator's, if no write to the store worked until the restart.
    """

    def __init__(self, run):
        super().__init__(run)
        self._unsaved, self._forgotten = set(), set()

    def after_cycle(self, record):
        if any(reason.code == ReasonCode.STORE_FAILED for reason in record.reasons):
            self._unsaved.update(*(change.shield for change in record.groups))

    def after_call(self, call):
        if call.name == "save_memory" and call.error is None:
            self._unsaved.clear()

    def on_restart(self):
        records = MemoryStore.records(self.world.store, -math.inf, math.inf, 1000)
        remembered = (group.shielded for group in stored_memory(self.world).groups.values())
        recorded = (change.shield for record in records for change in record.groups)
        self._forgotten |= self._unsaved.difference(*remembered, *recorded)

    def satisfied(self):
        for group in self.world.cloud.by_id.values():
            if terminations_owed(group) and not group.shields_new_instances:
                with self.run.outside_change("groups that still needed our protection", group.id):
                    group.rebalances, group.desired = False, max(group.desired, group.fulfilled)
                return False
        return not self._wrong()

    def finish(self):
        for instance in self._wrong():
            change = "left our scale-in protection on" if instance.shielded else "took the group's own protection off"
            self.run.fail(f"we {change} {instance.id}")

    def _wrong(self):
        groups = self.world.cloud.by_id.values()
        wrong = (i for group in groups for i in group.alive if i.shielded != group.shields_new_instances)
        return [i for i in wrong if not (i.shielded and i.id in self._forgotten)]
