"""What must hold for failed nodes, rolls, windows, and the replacements that AWS makes itself."""

import math
from collections import Counter

from clusterman.core.disruption import Disruption
from clusterman.core.health import UNREACHABLE
from clusterman.core.plan import Lowering
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import ZONE_LABELS
from clusterman.planner.pool.newcomers import LATE_LAUNCH_SECONDS
from itests.chaos.disturbances import CLOCK_STEP
from itests.chaos.runs import Check
from itests.chaos.upkeep import CLOSED_MINUTES, REBALANCE
from tests.support import node_faults

_SLOW_SECONDS = 120  # from a read to a write, when every call in between is slow
_CAUSES = {
    ReasonCode.UNHEALTHY: Disruption.REPAIR,
    ReasonCode.DRIFTED: Disruption.DRIFT,
    ReasonCode.CONSOLIDATED: Disruption.CONSOLIDATION,
    ReasonCode.SURPLUS: Disruption.SCALE_DOWN,
}


class NoNodeGivenUpEarly(Check):
    """A node that is down, and may still run pods, is given up only after its time, and never in a zone outage."""

    def __init__(self, run):
        super().__init__(run)
        self._seen, self._stepped, self._slack = (), False, _SLOW_SECONDS

    def after_outside_change(self, what):
        self._stepped |= what == CLOCK_STEP

    def on_restart(self):
        # A new process cannot tell a step of the clock from time that has passed, and counts up to 10 minutes of it.
        self._slack += 600 * self._stepped

    def after_call(self, call):
        if call.name == "cluster" and call.result:
            self._seen = call.result.nodes

    def after_cycle(self, record):
        repair, given_up = self.policy.repair, {removal.node for removal in record.removals if removal.outage}
        for node in (node for node in self._seen if node.name in given_up) if given_up else ():
            least = min(
                repair.after_seconds if repair.enabled else math.inf,
                repair.dead_after_seconds if node.outage == UNREACHABLE else math.inf,
            )
            if (down := self.world.true_time() - node.conditions[0].changed) < least - self._slack:
                self.run.fail(f"we gave {node.name} up after only {down:.0f} s")
            if not repair.enabled and any(pod.protection or not pod.terminating for pod in node.load.tasks):
                self.run.fail(f"we gave {node.name} up without repair, although its pods may be running")
            if zone := self._failed_zone():
                self.run.fail(f"we gave {node.name} up during the outage of {zone}")

    def _failed_zone(self):
        total = Counter(node.labels[ZONE_LABELS[0]] for node in self._seen)
        down = Counter(n.labels[ZONE_LABELS[0]] for n in self._seen if n.outage == UNREACHABLE)
        return next((zone for zone, number in down.items() if number > 2 and 2 * (number - 1) > total[zone]), None)


class WithinBudgetAndWindows(Check):
    def __init__(self, run):
        super().__init__(run)
        self._by_choice = set()  # instances
        self._limited = {cause for window in self.policy.disruption.windows for cause in window.causes}

    def after_cycle(self, record):
        closed = CLOSED_MINUTES[0] + 1 <= record.timestamp % 86400 / 60 < CLOSED_MINUTES[1]
        for removal in (removal for removal in record.removals if removal.draining_since is None):
            recycled = removal.reason.message.startswith("it is recycled")
            cause = Disruption.RECYCLING if recycled else _CAUSES.get(removal.reason.code)
            self.run.counts[f"drains for {cause or removal.reason.code}"] += 1
            self._by_choice.discard(removal.instance_id)
            if cause not in (None, Disruption.SCALE_DOWN):
                self._by_choice.add(removal.instance_id)
            if closed and removal.pods and cause in self._limited:
                self.run.fail(f"we began a drain for {cause} outside its windows")
        draining = sum(removal.instance_id in self._by_choice for removal in record.removals)
        if (limit := self.policy.disruption.max_nodes) and draining > limit.nodes:
            self.run.fail(f"we drained {draining} nodes at once, although disruption.max_nodes is {limit}")


class AwsIsLeftAlone(Check):
    """We do not shrink a group during its upgrade, or terminate what Capacity Rebalancing has just launched.

    If we have just resized the group, the launch may be our own. On a wrong clock, its age is unknown.
    """

    def __init__(self, run):
        super().__init__(run)
        self._upgrading_since, self._newcomers, self._resized_at = {}, {}, {}

    def after_outside_change(self, what):
        for name, group in self.world.cloud.by_id.items():
            if group.upgrading:
                self._upgrading_since.setdefault(name, self.world.monotonic())
            else:
                self._upgrading_since.pop(name, None)
            if what == REBALANCE and group.extra:
                self._newcomers.setdefault(name, group.alive[-1].id)
            elif not group.extra:
                self._newcomers.pop(name, None)

    def before_call(self, call):
        if call.name in ("terminate", "set_desired"):
            name, argument = call.arguments
            self._resized_at[name] = call.began if call.name == "set_desired" else self._resized_at.get(name, -math.inf)
            shrinks = call.name == "terminate" or argument < self.world.cloud.by_id[name].desired
            if shrinks and call.began - self._upgrading_since.get(name, math.inf) > _SLOW_SECONDS:
                self.run.fail(f"we shrank {name} during its upgrade")

    def after_cycle(self, record):
        for removal in record.removals:
            if removal.reason.code != ReasonCode.SURPLUS or self._newcomers.get(removal.group) != removal.instance_id:
                continue
            if removal.lowering is Lowering.EXCESS and self._is_plain(removal):
                self.run.fail(f"we removed {removal.instance_id}, which Capacity Rebalancing had just launched")

    def _is_plain(self, removal):
        group, life = self.world.cloud.by_id[removal.group], self.world.lives[removal.instance_id]
        newest = not any(instance.launched > life.launched for instance in group.alive)
        launched = self.world.monotonic() - (self.world.true_time() - life.launched)
        return (
            newest
            and self.world.now() == self.world.true_time()
            and launched - self._resized_at.get(group.id, -math.inf) > LATE_LAUNCH_SECONDS + _SLOW_SECONDS
        )


class NodesAreReplaced(Check):
    """In the end a failed node is replaced, or an alert calls a person. A drifted node is replaced, or has a reason."""

    def __init__(self, run):
        super().__init__(run)
        self._record = self._waiting = None

    def after_cycle(self, record):
        self._record = record if record.current_target is not None else self._record

    def satisfied(self):
        codes = {reason.code for reason in self._record.reasons}
        alerted = codes & {ReasonCode.REPAIR_HALTED, ReasonCode.REPAIR_BLOCKED}
        self._waiting = None
        for node in [node for node in self.world.cluster.nodes.values() if node.conditions]:
            replaced = self.policy.repair.enabled or node.outage == UNREACHABLE
            if alerted or not replaced or codes & {ReasonCode.RECYCLING_SKIPPED, ReasonCode.RECYCLING_HALTED}:
                with self.run.outside_change("nodes repaired by hand", node.name):
                    node_faults.recover(self.world, node.name)
            self._waiting = f"{node.name} has failed"
        if self.policy.drift.enabled and ReasonCode.RECYCLING_HALTED not in codes:
            excused = {due.instance_id for due in self._record.disruption.nodes if "; it stays: " in due.message}
            drifted = [
                i.id for group in self.world.cloud.by_id.values() for i in group.alive if i.drift and not i.stale
            ]
            if drifted and not excused.intersection(drifted) and not self._record.kept:
                self._waiting = f"{drifted[0]} has drifted"
        return self._waiting is None

    def finish(self):
        if self._waiting:
            self.run.fail(f"{self._waiting}, and was never replaced")
