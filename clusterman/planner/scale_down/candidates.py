"""The order in which instances are considered for removal."""

from collections import Counter
from collections.abc import Iterable, Iterator

from clusterman.core.resources import Resources
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.targets import Targets

_UPTIME_CAP_SECONDS = 900
_Key = tuple[float, ...]


class Candidates:
    """Yields the best candidate each time, given the removals reported to it so far."""

    def __init__(
        self, survey: PoolState, targets: Targets, members: Iterable[Member], ending: Iterable[Member]
    ) -> None:
        self._survey, self._targets = survey, targets
        self._zones = {group: Counter(supply.zone_counts) for group, supply in survey.groups.items()}
        for member in ending:
            self.removed(member)
        self._queues: dict[tuple[str, str], list[tuple[_Key, _Key, str, Member]]] = {}
        for member in members:
            queue = self._queues.setdefault((member.group, member.instance.zone), [])
            queue.append((*self._keys(member), member.instance.id, member))
        for queue in self._queues.values():
            queue.sort(key=lambda entry: entry[:3], reverse=True)

    def __iter__(self) -> Iterator[Member]:
        while open_queues := [queue for queue in self._queues.values() if queue and self._keeps_balance(queue[-1][3])]:
            yield min(open_queues, key=self._rank).pop()[3]

    def removed(self, member: Member) -> None:
        if member.instance.zone in self._zones[member.group]:
            self._zones[member.group][member.instance.zone] -= 1

    def held_for_balance(self) -> list[Member]:
        """Once iteration has ended: those left, best first."""
        entries = [entry for queue in self._queues.values() for entry in queue]
        return [entry[3] for entry in sorted(entries, key=lambda entry: entry[:3])]

    def _keeps_balance(self, member: Member) -> bool:
        """Otherwise the cloud would even the zones out itself, by ending an instance that nobody drained."""
        if member.stale or not self._survey.groups[member.group].group.rebalances:
            return True
        zones, zone = self._zones[member.group], member.instance.zone
        return zone not in zones or zones[zone] == max(zones.values())

    def _keys(self, member: Member) -> tuple[_Key, _Key]:
        """What comes before the even split between groups, and what comes after it."""
        policy, node = self._survey.policy, member.node
        launched = member.instance.launched or self._survey.now
        if node is None:
            return (0, 0, 0), (-launched,)
        load = node.load
        young = member.age(self._survey.now) < min(policy.min_node_scalein_uptime_seconds, _UPTIME_CAP_SECONDS)
        largest = 0.0
        if policy.killable_nodes_prioritizing_v2:
            sizes = (Resources.of(dict(pod.needs.requests)) for pod in load.tasks)
            largest = max((2 * size.cpus + size.mem / 1000 for size in sizes), default=0.0)
        before = (1 if member.stale else 2, young, bool(load.tasks))
        return before, (member.state is State.SERVING, load.batch_tasks, largest, len(load.tasks), -launched)

    def _rank(self, queue: list[tuple[_Key, _Key, str, Member]]) -> tuple[object, ...]:
        before, after, instance_id, member = queue[-1]
        group = self._survey.groups[member.group].group
        # Of equal groups the last shrinks first, as the first grows first.
        position = list(self._targets.of).index(group.id)
        crowding = self._zones[group.id][member.instance.zone] if member.stale else 0
        return before, group.priority, -self._targets.of[group.id], -crowding, after[:-1], -position, after, instance_id
