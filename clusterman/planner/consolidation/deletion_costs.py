"""Telling ReplicaSets which pods to delete first, so that a scale-down empties whole nodes without any eviction."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Final

from clusterman.core.nodes import Node
from clusterman.core.plan import DeletionCost
from clusterman.core.pods import Pod
from clusterman.planner.pool.state import PoolState

_MOST_PODS: Final = 500  # in one cycle
# Costs are 32-bit numbers. Ours are positive, so a pod that has none yet goes first.
_OLDEST: Final = 10**9
_SECONDS_PER_POINT: Final = 4
# A ReplicaSet normally keeps its pods apart as it shrinks. These pods, each on its own node, are deleted last.
_KEPT_APART: Final = 2
_LAST: Final = 10**9

_Replicas = list[tuple[Node, Pod]]


def deletion_costs(pool: PoolState) -> tuple[DeletionCost, ...]:
    """Pods on the newest nodes go first. A node's age never changes, so each pod is annotated only once."""
    enabled = pool.policy.consolidation.sets_deletion_costs
    workloads: defaultdict[tuple[str, str], _Replicas] = defaultdict(list)
    for node in (member.node for member in pool.members() if member.node):
        for pod in node.load.tasks:
            if (enabled or pod.deletion_cost) and pod.owner.startswith("ReplicaSet/") and not pod.terminating:
                workloads[pod.namespace, pod.owner].append((node, pod))
    changes = (change for replicas in workloads.values() for change in _changes(replicas, enabled))
    by_cost: dict[int | None, list[str]] = {}
    for pod, cost in islice(changes, _MOST_PODS):
        by_cost.setdefault(cost, []).append(pod.key)
    return tuple(DeletionCost(cost, tuple(pods)) for cost, pods in by_cost.items())


def _changes(replicas: _Replicas, enabled: bool) -> Iterator[tuple[Pod, int | None]]:
    if not enabled or any(pod.foreign_deletion_cost for _, pod in replicas):
        # Ours would outweigh the costs that the workload's owners have chosen.
        yield from ((pod, None) for _, pod in replicas if pod.deletion_cost)
        return
    new = [(node, pod) for node, pod in replicas if not pod.deletion_cost]
    if not new or len(replicas) < 2:
        return
    apart = {node.name for node, pod in replicas if (pod.deletion_cost or 0) > _LAST}
    for node, pod in sorted(new, key=lambda each: (each[0].created, each[1].key)):
        cost = min(max(_OLDEST - int(node.created) // _SECONDS_PER_POINT, 1), _OLDEST)
        if len(apart) < _KEPT_APART and node.name not in apart:
            apart.add(node.name)
            cost += _LAST
        yield pod, cost
