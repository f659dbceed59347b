"""What the cluster's limits on hourly cost, cpus and GPUs leave to one pool."""

from collections.abc import Iterator

from clusterman.core.policy import DISRUPTIONS
from clusterman.core.resources import TOLERANCE
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cost_limit import CostLimit


def allowances(pool: PoolState) -> dict[str, float]:
    """The most that the pool may use of each limit. A pool that runs alone cannot know, and has no such limits."""
    if (neighbours := pool.snapshot.neighbours) is None:
        return {}
    limits = pool.policy.cluster_limits.amounts
    return {name: limit - neighbours.taken.get(name, 0) for name, limit in limits.items() if name != DISRUPTIONS}


def cluster_limits(pool: PoolState) -> Iterator[CostLimit]:
    for name, allowed in allowances(pool).items():
        yield CostLimit(pool, allowed, name, of_cluster=True)


def usage_of(ledger: Ledger) -> dict[str, float]:
    """Of the pool's instances, and of those that it has asked for."""
    usage = {}
    for name in ledger.pool.policy.cluster_limits.amounts.keys() - {DISRUPTIONS}:
        meter = CostLimit(ledger.pool, 0, name, of_cluster=True)
        for group, choices in ledger.launches:
            meter.add_launch(group, choices)
        targets = dict(ledger.targets.by_group)
        # Both are in `outgoing`, or in the instances that stay, and must not count a second time.
        withdrawn = {verdict.instance_id for verdict in ledger.withdrawals}
        for member in ledger.pool.not_serving:
            if member.instance.id in withdrawn and not member.stale:
                targets[member.group] -= member.instance.weight
        usage[name] = meter.cost(targets) + meter.outgoing
    return usage


def within_cluster_limits(ledger: Ledger, before: Ledger) -> bool:
    """Whether what the ledger has added fits."""
    allowed = allowances(ledger.pool)
    usage, earlier = (usage_of(ledger), usage_of(before)) if allowed else ({}, {})
    return all(usage[name] <= max(most, earlier[name]) * (1 + TOLERANCE) for name, most in allowed.items())
