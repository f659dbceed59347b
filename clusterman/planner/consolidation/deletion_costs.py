"""Telling ReplicaSets which pods to delete first, so that a scale-down empties whole nodes without any eviction."""

import heapq
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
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
_PRICE_POWER: Final = 0.8  # below 1, because a large node loses less to DaemonSets and to gaps between pods
# A ReplicaSet normally keeps its pods apart as it shrinks. These pods, each on its own node, are deleted last.
_KEPT_APART: Final = 2
_LAST: Final = 10**9

_Workload = tuple[str, str]
_Replicas = list[tuple[int, Pod]]  # each pod with the cost for its node


def deletion_costs(pool: PoolState) -> tuple[DeletionCost, ...]:
    """Pods go last from the nodes that together hold the first few replicas of as many workloads as possible."""
    enabled = pool.policy.consolidation.sets_deletion_costs
    if not (enabled or pool.has_deletion_costs):
        return ()
    members = [(member.node, member.instance.price or 1) for member in pool.members() if member.node]
    costs = dict(_node_costs(members)) if enabled else {}
    workloads: defaultdict[_Workload, _Replicas] = defaultdict(list)
    for node, _ in members:
        for pod in node.load.tasks:
            if (enabled or pod.deletion_cost) and pod.owner.startswith("ReplicaSet/") and not pod.terminating:
                workloads[pod.namespace, pod.owner].append((costs.get(node.name, 0), pod))
    changes = (change for replicas in workloads.values() for change in _changes(replicas, enabled))
    by_cost: dict[int | None, list[str]] = {}
    for pod, cost in islice(changes, _MOST_PODS):
        by_cost.setdefault(cost, []).append(pod.key)
    return tuple(DeletionCost(cost, tuple(pods)) for cost, pods in by_cost.items())


def _node_costs(members: Sequence[tuple[Node, float]]) -> Iterator[tuple[str, int]]:
    """A node ranks by the evictions that keeping it would spare, for its price, once the higher ones are kept.

    A workload's first replica always outlives a scale-down, and each further one is less likely to.
    """
    owners = [[(pod.namespace, pod.owner) for pod in node.load.tasks] for node, _ in members]
    replicas, kept = Counter(chain.from_iterable(owners)), dict[_Workload, int]()

    def cost(position: int) -> int:
        survivors, here = 0.0, dict[_Workload, int]()
        for owner in owners[position]:
            earlier = here.get(owner) or kept.get(owner, 0)
            here[owner] = earlier + 1
            survivors += (1 - earlier / replicas[owner]) ** 3
        node, price = members[position]
        level = round(_LEVELS_PER_DOUBLING * math.log2(100 * survivors / price**_PRICE_POWER + 2))
        return min(level, _HIGHEST_LEVEL) * _LEVEL + zlib.crc32(node.name.encode()) % _LEVEL

    # Nodes keep their order and their costs unless much has changed, so that few pods are annotated again.
    before = [next((pod.deletion_cost % _LAST for pod in n.load.tasks if pod.deletion_cost), 0) for n, _ in members]
    queue = sorted((-(old or cost(position)), position) for position, old in enumerate(before))
    while queue:
        position = heapq.heappop(queue)[1]
        now, old = cost(position), before[position]
        if old and abs(now // _LEVEL - old // _LEVEL) <= _DRIFT:
            now = old
        if queue and now < -queue[0][0]:
            heapq.heappush(queue, (-now, position))
            continue
        for owner in owners[position]:
            kept[owner] = kept.get(owner, 0) + 1
        yield members[position][0].name, now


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
