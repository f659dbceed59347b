"""The order in which instances are considered for removal."""

from collections import Counter
from collections.abc import Iterable, Iterator

from clusterman.core.resources import Resources
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.offers import decision_price, price_band

_UPTIME_CAP_SECONDS = 900
_Key = tuple[float, ...]
_Queue = list[tuple[_Key, _Key, str, Member]]  # the best is last


class Candidates:
    """Yields the best candidate each time, given the removals reported to it so far."""

    def __init__(self, ledger: Ledger, members: Iterable[Member]) -> None:
        self._ledger, self._pool = ledger, ledger.pool
        self._priced_by = _common_resource(ledger)
        self._positions = {name: position for position, name in enumerate(ledger.pool.groups)}
        self._zones = {name: Counter(group.zone_counts) for name, group in ledger.pool.groups.items()}
        for member, _ in ledger.removals:
            self.removed(member)
        self._queues: dict[str, dict[str, _Queue]] = {}  # by group and zone
        for member in members:
            queue = self._queues.setdefault(member.group, {}).setdefault(member.instance.zone, [])
            queue.append((*self._keys(member), member.instance.id, member))
        for zones in self._queues.values():
            for queue in zones.values():
                queue.sort(key=lambda entry: entry[:3], reverse=True)

    def __iter__(self) -> Iterator[Member]:
        heads = {group: head for group in self._queues if (head := self._head(group))}
        while heads:
            group = min(heads, key=lambda group: heads[group][0])
            yield heads.pop(group)[1].pop()[3]
            # A removal changes the ranks only in its own group.
            if head := self._head(group):
                heads[group] = head

    def removed(self, member: Member) -> None:
        if member.instance.zone in self._zones[member.group]:
            self._zones[member.group][member.instance.zone] -= 1

    def held_for_balance(self) -> list[Member]:
        """After the iteration: the members that were never yielded, best first."""
        entries = [entry for zones in self._queues.values() for queue in zones.values() for entry in queue]
        return [entry[3] for entry in sorted(entries, key=lambda entry: entry[:3])]

    def _head(self, group: str) -> tuple[tuple[object, ...], _Queue] | None:
        """The group's queue that has the best candidate, and that candidate's rank."""
        queues = (queue for queue in self._queues[group].values() if queue and self._keeps_balance(queue[-1][3]))
        return min(((self._rank(queue), queue) for queue in queues), key=lambda head: head[0], default=None)

    def _keeps_balance(self, member: Member) -> bool:
        """Otherwise the cloud would balance the zones itself, by terminating an instance that nobody drained."""
        cloud = self._pool.groups[member.group].cloud
        if member.stale or not cloud.rebalances:
            return True
        return cloud.zone_rule.stays_balanced_without(self._zones[member.group], member.instance.zone)

    def _keys(self, member: Member) -> tuple[_Key, _Key]:
        """The sort keys that rank above the even split between groups, and those that rank below it."""
        policy, node, now = self._pool.policy, member.node, self._pool.now
        launched = member.instance.launched or now
        if node is None:
            return (0, 0, 0), (-self._price_band(member), -launched)
        load = node.load
        young = self._pool.age(member) < min(policy.min_node_scalein_uptime_seconds, _UPTIME_CAP_SECONDS)
        largest = 0.0
        if policy.killable_nodes_prioritizing_v2:
            sizes = (Resources.of(dict(pod.needs.requests)) for pod in load.tasks)
            largest = max((2 * size.cpus + size.mem / 1000 for size in sizes), default=0.0)
        above = (1 if member.stale else 2, young, bool(load.tasks))
        return above, (
            -self._price_band(member),
            member.state is State.SERVING,
            load.batch_tasks,
            largest,
            len(load.tasks),
            -launched,
        )

    def _price_band(self, member: Member) -> int:
        price, resource = decision_price(member.instance), self._priced_by
        if price is None or not self._pool.offers.priced:
            return 0
        return price_band(price / max(self._pool.size_of(member)[resource], 1e-6))

    def _rank(self, queue: _Queue) -> tuple[object, ...]:
        above, below, instance_id, member = queue[-1]
        group = member.group
        priority, target = self._pool.groups[group].cloud.priority, self._ledger.targets[group]
        crowding = self._zones[group][member.instance.zone] if member.stale else 0
        # Among equal groups the last shrinks first, just as the first grows first.
        return (
            above,
            priority,
            -self._price_band(member),
            -target,
            -crowding,
            below[:-1],
            -self._positions[group],
            below,
            instance_id,
        )


def _common_resource(ledger: Ledger) -> str:
    """The most constrained resource that every node has. Prices are compared for each unit of it.

    Compared by GPUs, every node without one would go first, and a surplus GPU node would then be needed for its cpus.
    """
    pool = ledger.pool
    sizes = [size for each in pool.groups.values() if each.members for size in each.node_sizes(pool.sizes[each.id])]
    rows = (row for row in ledger.goal.usage if row.wanted and all(size[row.resource] > 0 for size in sizes))
    best = max(rows, key=lambda row: row.wanted or 0, default=None)
    return best.resource if best else "cpus"
