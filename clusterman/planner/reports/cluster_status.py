"""What several pools add up to."""

import math
from collections.abc import Iterable, Sequence

from clusterman.core.plan import PendingPods
from clusterman.core.policy import DISRUPTIONS, HOURLY_COST
from clusterman.core.wording import figure, money
from clusterman.planner.cluster.usage import disrupts, node_usage
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState


def limit_usage(pools: Sequence[PoolState]) -> dict[str, tuple[float, float]]:
    """For each cluster limit that is set: how much the pools' instances use, and the limit."""
    limits = pools[0].policy.cluster_limits.amounts if pools else {}
    nodes = [
        {
            **node_usage(pool.groups[member.group], member.instance.type, member.instance.price),
            DISRUPTIONS: member.state is State.DRAINING and disrupts(member),
        }
        for pool in (pools if limits else ())
        for member in pool.members()
    ]
    return {name: (math.fsum(node[name] for node in nodes), limit) for name, limit in limits.items()}


def spell_limit(name: str, used: float, limit: float) -> str:
    spell = money if name == HOURLY_COST else figure
    return f"{spell(used)} of {spell(limit)}"


def refused_by_all(reports: Iterable[PendingPods]) -> list[PendingPods]:
    return sorted((report for report in reports if report.pools), key=lambda report: -report.count)


def reasons_by_message(report: PendingPods) -> dict[str, list[str]]:
    """The pools that give each reason."""
    pools: dict[str, list[str]] = {}
    for reason in report.pools:
        pools.setdefault(reason.message, []).append(reason.pool)
    return pools
