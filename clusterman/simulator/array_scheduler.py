"""KubeScheduler's choice of node, computed on arrays, for batch pods that need only resources.

It makes the same choices as KubeScheduler, and a test compares the two. A size is an array in the order of RESOURCES.
"""

import random
from collections.abc import Mapping
from typing import Final

import numpy as np
from numpy.typing import NDArray

from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.core.resources import CPU, DISK, MEMORY, NVIDIA_GPU, PODS
from clusterman.core.selectors import untolerated
from clusterman.simulator.kube_scheduler import ASSUMED_REQUESTS, MAX_SCORE, nodes_to_score

Sizes = NDArray[np.float64]

RESOURCES: Final = (CPU, MEMORY, DISK, NVIDIA_GPU, PODS)
_ASSUMED: Final = np.array([ASSUMED_REQUESTS[CPU], ASSUMED_REQUESTS[MEMORY]], float)
# The rows of the array of nodes. Only cpu and memory are scored.
_FREE, _SCORED, _ALLOCATABLE, _ASSUMED_USE, _ROWS = slice(0, 5), slice(0, 2), slice(5, 7), slice(7, 9), 9
_MAX_NODES_COMPARED: Final = 32


def size_of(pod: Pod) -> list[int]:
    requests = dict(pod.needs.requests)
    return [requests.get(name, 0) for name in RESOURCES]


class ArrayScheduler:
    def __init__(self, rng: random.Random) -> None:
        self._random = rng
        self._names: list[str] = []
        self._columns: dict[str, int] = {}
        self._nodes = np.empty((_ROWS, 0))  # a column for each node, in the order in which they joined
        self._last_searched = 0

    def update(self, nodes: Mapping[str, Node | None]) -> list[str]:
        """Takes the nodes that changed, with None for a deleted one. Returns those that gained room."""
        if deleted := [self._columns[name] for name, node in nodes.items() if node is None and name in self._columns]:
            self._nodes = np.delete(self._nodes, deleted, axis=1)
            self._names = [name for name in self._names if nodes.get(name, True)]
            self._columns = {name: column for column, name in enumerate(self._names)}
        if joined := [name for name, node in nodes.items() if node and name not in self._columns]:
            self._columns |= {name: column for column, name in enumerate(joined, len(self._names))}
            self._names += joined
            self._nodes = np.hstack([self._nodes, np.full((_ROWS, len(joined)), -1.0)])
        self._last_searched %= len(self._names) or self._last_searched + 1
        gained = []
        for node in filter(None, nodes.values()):
            column, values = self._columns[node.name], _values_of(node)
            if any(old < new for old, new in zip(self._nodes[_FREE, column].tolist(), values, strict=False)):
                gained.append(node.name)
            self._nodes[:, column] = values
        return gained

    def may_hold(self, names: list[str], sizes: Sizes) -> NDArray[np.bool_]:
        """Returns whether each column of `sizes` fits on one of these nodes. With many nodes, True means perhaps."""
        free = self._nodes[_FREE, [self._columns[name] for name in names]]
        if len(names) > _MAX_NODES_COMPARED:
            free = free.max(axis=1, keepdims=True)
        return np.asarray((sizes[:, None, :] <= free[:, :, None]).all(axis=0).any(axis=0))

    def take(self, size: Sizes) -> str | None:
        """Reserves room for a pod on the best node, and returns the node's name."""
        feasible = self._feasible(size)
        if not len(feasible):
            return None
        column = int(feasible[0])
        assumed = _ASSUMED * (size[_SCORED] == 0)
        if len(feasible) > 1:
            scores = _scores(self._nodes.take(feasible, axis=1), size[_SCORED, None], assumed[:, None])
            best = feasible[scores == scores.max()]
            column = int(best[self._random.randrange(len(best))])
        self._nodes[_FREE, column] -= size
        self._nodes[_ASSUMED_USE, column] += assumed
        return self._names[column]

    def _feasible(self, size: Sizes) -> NDArray[np.intp]:
        """In a large cluster the search stops early, and the next search continues from there."""
        fitting = np.flatnonzero((self._nodes[_FREE] >= size[:, None]).all(axis=0))
        start, enough = fitting.searchsorted(self._last_searched, "right"), nodes_to_score(len(self._names))
        found = np.concatenate([fitting[start:], fitting[:start]])[:enough]
        if len(found) == enough:
            self._last_searched = int(found[-1])
        return found


def _values_of(node: Node) -> list[float]:
    allocatable, requested, closed = node.allocatable, node.load.requested, untolerated(node.taints, ())
    free = [-1 if closed else allocatable.get(name, 0) - requested.get(name, 0) for name in RESOURCES]
    requests = [dict(pod.needs.requests) for pod in node.pods]
    assumed = [ASSUMED_REQUESTS[name] * sum(name not in each for each in requests) for name in (CPU, MEMORY)]
    return [*free, allocatable.get(CPU, 0), allocatable.get(MEMORY, 0), *assumed]


def _scores(nodes: Sizes, request: Sizes, assumed: Sizes) -> Sizes:
    """Returns `least_allocated` plus `balanced_allocation` for each node."""
    left, has = nodes[_SCORED] - request, nodes[_ALLOCATABLE] > 0
    allocatable = np.maximum(nodes[_ALLOCATABLE], 1)
    percent_free = np.floor(np.maximum(left - nodes[_ASSUMED_USE] - assumed, 0) * MAX_SCORE / allocatable)
    scores: Sizes = np.floor(percent_free.sum(axis=0) / np.maximum(has.sum(axis=0), 1))
    if request.any():
        cpu_share, memory_share = (allocatable - left) / allocatable
        scores += np.floor((1 - has.all(axis=0) * np.abs(cpu_share - memory_share) / 2) * MAX_SCORE)
    return scores
