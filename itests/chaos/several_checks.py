"""What must hold between the pools of one process. A pool that is disturbed, or has not been read, is excused."""

from collections import deque

from clusterman.core.reasons import ReasonCode

_CPUS = 4  # of every node
# A decision is made from a view that is at most this old.
_VIEW_SECONDS = 45


class Check:
    def __init__(self, run):
        self.run, self.world = run, run.world

    def after_cycle(self, record): ...

    def after_step(self): ...

    def after_lasting_fault(self): ...

    def calm(self): ...

    def finish(self): ...

    def sound(self):
        """The latest records of the pools that work."""
        return [
            record
            for name, record in self.run.latest.items()
            if record.current_target is not None and not self.run.is_disturbed(name)
        ]

    def cpus(self):
        return _CPUS * sum(group.desired for group in self.world.cloud.by_id.values())


def _starts_removals(record):
    return any(removal.node and removal.draining_since is None for removal in record.removals)


class NoNodeBoughtTwice(Check):
    """After a pool has grown for pods, no more nodes are on their way than pods were pending."""

    def __init__(self, run):
        super().__init__(run)
        self._pending = deque()

    def after_step(self):
        now = self.world.monotonic()
        self._pending.append((now, len(self.world.cluster.pending)))
        while self._pending[0][0] < now - _VIEW_SECONDS:
            self._pending.popleft()

    def after_cycle(self, record):
        self.after_step()
        if not (self.run.whole_nodes and any(reason.code == ReasonCode.PODS_NEED_NODES for reason in record.reasons)):
            return
        joined, coming = {node.instance_id for node in self.world.cluster.nodes.values()}, 0
        for each in self.sound():
            group = self.world.cloud.by_id[each.pool]
            if group.desired > self.run.pools[each.pool].policy.min_capacity:
                coming += group.desired - sum(instance.id in joined for instance in group.alive)
        self.run.counts["purchases checked"] += 1
        if record in self.sound() and coming > (pending := max(number for _, number in self._pending)):
            self.run.fail(f"{coming} nodes are on their way for {pending} pending pods")


class CpusWithinLimit(Check):
    def after_cycle(self, record):
        limit, least = self.run.limits.max_cpus, self.run.pools[record.pool].policy.min_capacity
        grew = record.current_target is not None and record.applied_target > max(record.current_target, least)
        all_read = [self.run.latest.get(name) and self.run.latest[name].current_target for name in self.run.pools]
        if limit and grew and None not in all_read and self.cpus() > limit:
            self.run.fail(f"the pools have grown to {self.cpus()} cpus, above the limit of {limit}")


class DrainsWithinLimit(Check):
    def after_cycle(self, record):
        limit, nodes = self.run.limits.max_disruptions, self.world.cluster.nodes
        if limit and any(removal.pods and removal.draining_since is None for removal in record.removals):
            busy = [r.node for each in self.sound() for r in each.removals if r.pods and r.node in nodes]
            if len(busy) > limit:
                self.run.fail(f"{len(busy)} busy nodes are drained at once, above the limit of {limit}")


class RoomIsPromisedOnce(Check):
    """When a removal starts, there is an empty node for each pod that is still to be evicted."""

    def after_cycle(self, record):
        settled = all(each.timestamp >= self.run.changed_at for each in self.sound() if each.removals)
        if not (self.run.whole_nodes and settled and _starts_removals(record) and record in self.sound()):
            return
        leaving = {removal.node for each in self.sound() for removal in each.removals}
        nodes = self.world.cluster.nodes.values()
        moving = sum(not pod.terminating for node in nodes if node.name in leaving for pod in node.load.tasks)
        empty = sum(not node.load.tasks and node.name not in leaving for node in nodes)
        self.run.counts["drains checked"] += bool(moving)
        if moving > empty:
            self.run.fail(f"{moving} pods are to be evicted, and there is room for {empty}")


class PodsAreServed(Check):
    def after_lasting_fault(self):
        self._check("while another pool is broken")

    def finish(self):
        self._check("after the faults have ended")

    def _check(self, when):
        limit, now = self.run.limits.max_cpus, self.world.now()
        waiting = [pod for pod in self.world.cluster.pending.values() if now - pod.created > 600]
        if waiting and not (limit and self.cpus() + _CPUS > limit):
            self.run.fail(f"{waiting[0].key} is still pending {when}")


class PoolsComeToRest(Check):
    """They do not pass pods back and forth."""

    def calm(self):
        self._launches = len(self.world.lives)

    def finish(self):
        if len(self.world.lives) > self._launches:
            self.run.fail("nodes are still launched long after the last change")


class NoBusyNodeTerminated(Check):
    def finish(self):
        for harm in self.world.harm:
            self.run.fail(harm)


CHECKS = (
    NoNodeBoughtTwice,
    CpusWithinLimit,
    DrainsWithinLimit,
    RoomIsPromisedOnce,
    PodsAreServed,
    PoolsComeToRest,
    NoBusyNodeTerminated,
)
