"""What must hold for the launches of direct groups, and for replacements."""

import math

from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Stage
from clusterman.core.resources import CPU, MEMORY
from clusterman.simulator.direct import DirectGroup
from clusterman.simulator.store import MemoryStore
from itests.chaos.disturbances import CLOCK_STEP
from itests.chaos.runs import Check


def stored_memory(world):
    """Read past the store's faults."""
    return MemoryStore.memory(world.store)


def direct_groups(world):
    return [group for group in world.cloud.by_id.values() if isinstance(group, DirectGroup)]


class TokenStoredFirst(Check):
    """While the store works, it has each launch before the call. A token is never sent with other parameters."""

    def before_cycle(self, growth_only):
        self._saved = False

    def before_call(self, call):
        if call.name == "launch" and call.arguments[0].token not in self.world.cloud.requests:
            stored = {each.launch for each in stored_memory(self.world).launches.open}
            if self._saved and call.arguments[0] not in stored:
                self.run.fail("we sent a launch that was not in the store")

    def after_call(self, call):
        if call.name == "save_memory":
            self._saved = call.error is None
        elif "IdempotentParameterMismatch" in str(call.error):
            self.run.fail("we sent a token again with other parameters")


class NoLaunchForgotten(Check):
    """A decision counts every instance that we have launched, listed or not. Otherwise it would launch them twice.

    A new process cannot know a launch that the store does not have, or that it cannot read or place in time.
    """

    def __init__(self, run):
        super().__init__(run)
        self._earlier, self._excused, self._clock_is_wrong = set(), set(), False

    def before_cycle(self, growth_only):
        self._before = self._alive()

    def after_outside_change(self, what):
        self._clock_is_wrong |= what == CLOCK_STEP

    def on_restart(self):
        stored = {each.launch.token for each in stored_memory(self.world).launches.open}
        self._earlier = set(self._alive())
        unknown = (name for name, instance in self._alive().items() if instance.launch_token not in stored)
        self._excused |= self._earlier if self._clock_is_wrong else set(unknown)

    def after_cycle(self, record):
        blind = any(reason.code == ReasonCode.STORE_FAILED for reason in record.reasons)
        known = self._before.keys() - self._excused - (self._earlier if blind else set())
        for change in record.groups:
            group = self.world.cloud.by_id[change.id]
            launched = sum(instance.id in known and instance.launch_token is not None for instance in group.alive)
            others = sum(instance.id in known and instance.launch_token is None for instance in group.alive)
            if launched and not group.failing_read and change.current_desired < launched + others:
                self.run.fail(f"a decision counted {change.current_desired} of {launched + others} in {group.id}")

    def _alive(self):
        return {instance.id: instance for group in direct_groups(self.world) for instance in group.alive}


class ShortfallsAreAvoided(Check):
    """No new launch asks for an offering that has just fallen short."""

    def __init__(self, run):
        super().__init__(run)
        self._until, self._avoided, self._sent = {}, {}, set()

    def before_cycle(self, growth_only):
        self._avoided = dict(self._until)

    def on_restart(self):
        self._until.clear()
        self._sent.update(stored_memory(self.world).launches.tokens)

    def after_call(self, call):
        if call.name == "launch" and call.result:
            for each in call.result.unavailable:
                self._until[call.arguments[0].group, each.key] = call.began + each.seconds

    def after_cycle(self, record):
        for launch in record.launches:
            ends = (self._avoided.get((launch.group, choice.key), -math.inf) for choice in launch.choices)
            if launch.token not in self._sent and max(ends) > self.world.monotonic():
                self.run.fail(f"we asked {launch.group} again for an offering that had just fallen short")
            self._sent.add(launch.token)


class NewNodesComeFirst(Check):
    """When a replacement begins to drain, the nodes that stay already have the cpus for every running pod."""

    def __init__(self, run):
        super().__init__(run)
        self._seen = None

    def after_call(self, call):
        if call.name == "cluster" and call.result:
            self._seen = call.result.nodes

    def after_cycle(self, record):
        replacement = record.replacement
        if record.single_evictions:
            self.run.counts["single evictions planned"] += len(record.single_evictions)
            self.run.counts["runs with single evictions"] = 1
        if replacement and replacement.stage in (Stage.DONE, Stage.ABANDONED):
            self.run.counts[f"replacements {replacement.stage}"] += 1
        if not replacement or replacement.draining_since != record.timestamp:
            return
        old = {each.node for each in replacement.old}
        room = sum(n.allocatable[CPU] - n.load.requested[CPU] for n in self._seen if n.ready and n.name not in old)
        moving = (pod for n in self._seen if n.name in old for pod in n.load.tasks if not pod.terminating)
        leaving = (pod for n in self._seen if n.name not in old for pod in n.load.tasks if pod.terminating)
        if _cpus(moving) > room + _cpus(leaving):
            self.run.fail(f"we drained {min(old)} before there was room for its pods")


class NothingLeaks(Check):
    """At the end no launch or replacement is open, and a direct group has no empty node that the pool can spare."""

    def satisfied(self):
        return not any(self._spare_nodes())

    def finish(self):
        memory = stored_memory(self.world)
        if memory.launches.open:
            self.run.fail("a launch is still open")
        if memory.consolidation.replacement:
            self.run.fail("a replacement is still open")
        for name in self._spare_nodes():
            self.run.fail(f"{name} is empty and not needed, and was never removed")

    def _spare_nodes(self):
        cluster = self.world.cluster
        stale = {i.id for group in self.world.cloud.by_id.values() for i in group.alive if i.stale}
        usable = [node for node in cluster.nodes.values() if not (node.taints or node.instance_id in stale)]
        direct = {instance.id for group in direct_groups(self.world) for instance in group.alive}
        for node in () if cluster.pending else usable:
            empty = node.instance_id in direct and not node.load.tasks
            if empty and all(self._can_spare(node, usable, resource) for resource in (CPU, MEMORY)):
                yield node.name

    def _can_spare(self, node, usable, resource):
        total = sum(each.allocatable[resource] - each.load.daemons.get(resource, 0) for each in usable)
        requested = sum(each.load.requested.get(resource, 0) for each in self.world.cluster.nodes.values())
        need = requested / self.policy.setpoint
        return total - node.allocatable[resource] > need / (1 - 2 * self.policy.target_capacity_margin)


def _cpus(pods):
    return sum(dict(pod.needs.requests)[CPU] for pod in pods)
