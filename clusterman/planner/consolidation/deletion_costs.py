"""Telling ReplicaSets which pods to delete first, so that a scale-down empties whole nodes without any eviction."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Final

from clusterman.core.nodes import Node
from clusterman.core.plan import DeletionCost
from clusterman.core.pods import Pod
from clusterman.planner.pool.state import PoolState

_MOST_PODS: Final = 500  # in one cycle
# A cost is a 32-bit number: a node's level, and then digits that tell nodes of one level apart.
# Ours are positive, so a pod that has none yet goes first.
_LEVEL: Final = 10**7
_HIGHEST_LEVEL: Final = 99
_LEVELS_PER_DOUBLING: Final = 4
_DRIFT: Final = 2  # in levels. Pods are annotated again only when their node has changed by more
_PRICE_POWER: Final = 0.5
# A ReplicaSet normally keeps its pods apart as it shrinks. These pods, each on its own node, are deleted last.
_KEPT_APART: Final = 2
_LAST: Final = 10**9

_Replicas = list[tuple[int, Pod]]  # each pod with the cost for its node


def deletion_costs(pool: PoolState) -> tuple[DeletionCost, ...]:
    """Pods go first from the nodes that have few pods for their price, since those take fewest evictions to remove."""
    enabled = pool.policy.consolidation.sets_deletion_costs
    workloads: defaultdict[tuple[str, str], _Replicas] = defaultdict(list)
    for member in pool.members():
        if member.node:
            cost = _cost_for(member.node, member.instance.price) if enabled else 0
            for pod in member.node.load.tasks:
                if (enabled or pod.deletion_cost) and pod.owner.startswith("ReplicaSet/") and not pod.terminating:
                    workloads[pod.namespace, pod.owner].append((cost, pod))
    changes = (change for replicas in workloads.values() for change in _changes(replicas, enabled))
    by_cost: dict[int | None, list[str]] = {}
    for pod, new_cost in islice(changes, _MOST_PODS):
        by_cost.setdefault(new_cost, []).append(pod.key)
    return tuple(DeletionCost(cost, tuple(pods)) for cost, pods in by_cost.items())


def _cost_for(node: Node, price: float | None) -> int:
    tasks = node.load.tasks
    # Only the root of the price counts, because a large node loses less to DaemonSets and to gaps between pods.
    worth = 100 * (len(tasks) or 1) / (price or 1) ** _PRICE_POWER
    level = min(max(round(_LEVELS_PER_DOUBLING * math.log2(worth)), 1), _HIGHEST_LEVEL)
    before = next((pod.deletion_cost % _LAST // _LEVEL for pod in tasks if pod.deletion_cost), 0)
    if before and abs(before - level) <= _DRIFT:
        level = before
    return level * _LEVEL + zlib.crc32(node.name.encode()) % _LEVEL


def _changes(replicas: _Replicas, enabled: bool) -> Iterator[tuple[Pod, int | None]]:
    if not enabled or any(pod.foreign_deletion_cost for _, pod in replicas):
        # Ours would outweigh the costs that the workload's owners have chosen.
        yield from ((pod, None) for _, pod in replicas if pod.deletion_cost)
        return
    if len(replicas) < 2 or all(cost == (pod.deletion_cost or 0) % _LAST for cost, pod in replicas):
        return
    apart: set[int] = set()
    for cost, pod in sorted(replicas, key=lambda each: (-each[0], -(each[1].deletion_cost or 0), each[1].key)):
        last = len(apart) < _KEPT_APART and cost not in apart
        if last:
            apart.add(cost)
        if (wanted := cost + _LAST * last) != pod.deletion_cost:
            yield pod, wanted
