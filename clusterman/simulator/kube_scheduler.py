"""Chooses a node for a pod as the default profile of kube-scheduler 1.34 does.

It shares only the filters with the planner, so that it can test the planner's prediction of where pods go.
Preferred affinities, image locality and the pod's own soft spread constraints are not scored.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Final

from clusterman.core.pods import Pod, Role
from clusterman.core.resources import CPU, MEMORY
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, matches
from clusterman.planner.fit.bins import Bin

MAX_SCORE: Final = 100
_SPREAD_WEIGHT: Final = 2  # LeastAllocated and BalancedAllocation each weigh 1
_ZONE: Final = ZONE_LABELS[0]
_DEFAULT_MAX_SKEW: Final = {HOSTNAME: 3, _ZONE: 5}
# What LeastAllocated counts for a pod that requests none.
ASSUMED_REQUESTS: Final = {CPU: 100, MEMORY: 200 * 2**20}
_MIN_NODES_TO_SCORE: Final = 100


class KubeScheduler:
    def __init__(self, rng: random.Random) -> None:
        self._random = rng
        self._next_index = 0

    def choose(self, pod: Pod, nodes: Sequence[Bin], fits: Callable[[Bin], bool]) -> Bin | None:
        feasible = self._feasible(nodes, fits)
        if len(feasible) < 2:
            return feasible[0] if feasible else None
        totals = [
            least_allocated(pod, node) + balanced_allocation(pod, node) + _SPREAD_WEIGHT * spread
            for node, spread in zip(feasible, default_spread(pod, feasible, nodes), strict=True)
        ]
        best = max(totals)
        return self._random.choice([node for node, total in zip(feasible, totals, strict=True) if total == best])

    def _feasible(self, nodes: Sequence[Bin], fits: Callable[[Bin], bool]) -> list[Bin]:
        """In a large cluster the search stops early, and the next search continues from there."""
        enough = nodes_to_score(len(nodes))
        found: list[Bin] = []
        for _ in nodes:
            self._next_index = (self._next_index + 1) % len(nodes)
            if fits(nodes[self._next_index]):
                found.append(nodes[self._next_index])
                if len(found) == enough:
                    break
        return found


def nodes_to_score(nodes: int) -> int:
    """Returns how many feasible nodes end the search, in a cluster of this size."""
    return max(nodes * max(50 - nodes // 125, 5) // 100, _MIN_NODES_TO_SCORE)


def least_allocated(pod: Pod, node: Bin) -> int:
    """Returns the mean percentage of cpu and memory that would stay free."""
    requests, scores = dict(pod.needs.requests), []
    without_requests = [other for other in (*node.pods, *node.placed, pod) if _lacks_a_request(other)]
    for name, assumed in ASSUMED_REQUESTS.items():
        if allocatable := node.allocatable.get(name):
            free = node.free[name] - requests.get(name, 0)
            free -= assumed * sum(name not in dict(other.needs.requests) for other in without_requests)
            scores.append(max(free, 0) * MAX_SCORE // allocatable)
    return sum(scores) // len(scores) if scores else 0


def _lacks_a_request(pod: Pod) -> bool:
    found = 0
    for name, _ in pod.needs.requests:
        found += name in ASSUMED_REQUESTS
    return found < len(ASSUMED_REQUESTS)


def balanced_allocation(pod: Pod, node: Bin) -> int:
    """Returns 100 if equal shares of cpu and memory would be requested, and 50 if they differ completely."""
    requests = dict(pod.needs.requests)
    if not requests.get(CPU) and not requests.get(MEMORY):
        return 0
    shares = [
        min((allocatable - node.free[name] + requests.get(name, 0)) / allocatable, 1)
        for name in (CPU, MEMORY)
        if (allocatable := node.allocatable.get(name))
    ]
    deviation = abs(shares[0] - shares[1]) / 2 if len(shares) == 2 else 0
    return int((1 - deviation) * MAX_SCORE)


def default_spread(pod: Pod, feasible: Sequence[Bin], nodes: Sequence[Bin]) -> list[int]:
    """Scores each feasible node by the system default constraints: fewer replicas on it and in its zone is better."""
    # They apply to pods that have no constraint of their own, and not to a Job's pods.
    if pod.needs.spread or not pod.owner or pod.role is not Role.SERVICE:
        return [0] * len(feasible)
    on_node: Counter[str] = Counter()
    in_zone: Counter[str | None] = Counter()
    for node in nodes:
        replicas = [other for other in (*node.pods, *node.placed) if other.owner == pod.owner and not other.terminating]
        if replicas and matches(pod.needs.node_selector, node.labels):
            on_node[node.name] = len(replicas)
            in_zone[node.labels.get(_ZONE)] += len(replicas)
    node_weight = math.log(len(feasible) + 2)
    zone_weight = math.log(len({node.labels.get(_ZONE) for node in feasible}) + 2)
    crowding = []
    for node in feasible:
        score = on_node[node.name] * node_weight + _DEFAULT_MAX_SKEW[HOSTNAME] - 1
        if _ZONE in node.labels:
            score += in_zone[node.labels[_ZONE]] * zone_weight + _DEFAULT_MAX_SKEW[_ZONE] - 1
        crowding.append(round(score))
    least, most = min(crowding), max(crowding)
    return [MAX_SCORE * (most + least - score) // most for score in crowding]
