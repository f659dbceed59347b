"""A simulated cluster for a pod trace, in which an event costs little however many pods wait.

KubernetesCluster checks every pending pod against every node after each change. A trace's pods need only resources, so
this cluster checks only what a change could have made possible. It places the pods on the same nodes.
"""

import random
from collections.abc import Callable

import numpy as np

from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.simulator.array_scheduler import RESOURCES, ArrayScheduler, size_of
from clusterman.simulator.cluster import SimulatedCluster
from clusterman.simulator.faults import Faults


class TraceCluster(SimulatedCluster):
    """Its pods have no controller: the caller submits each pod, and submits it again if it loses its node."""

    def __init__(
        self, now: Callable[[], float], faults: Faults, rng: random.Random, wake_at: Callable[[float], None]
    ) -> None:
        """`wake_at` asks for a tick at that time."""
        super().__init__(now, faults)
        self._scheduler, self._wake_at = ArrayScheduler(rng), wake_at
        self._submitted: list[tuple[int, Pod]] = []
        self._queue: list[Pod] = []  # the pending pods, oldest first
        self._sizes = np.empty((len(RESOURCES), 0))  # a column for each of them
        self._changed_nodes: dict[str, None] = {}

    def submit(self, model: Pod, order: int) -> None:
        """The pod is created at the next tick. Among the pods of one tick, a lower `order` is scheduled first."""
        self._submitted.append((order, model))

    def delete(self, uid: str) -> None:
        super().delete(uid)
        self._wake_at(self._now())

    def add_node(self, node: Node) -> None:
        """Nodes join one by one, so waiting pods fill the first before the scheduler knows of the second."""
        super().add_node(node)
        self._changed_nodes[node.name] = None
        self._schedule()

    def change(self, name: str, **changes: object) -> None:
        super().change(name, **changes)
        self._changed_nodes[name] = None

    def remove_node(self, name: str) -> None:
        super().remove_node(name)
        self._changed_nodes[name] = None

    def tick(self) -> None:
        super().tick()
        if not self._submitted:
            return
        pods = [self._replica(model) for _, model in sorted(self._submitted, key=lambda each: each[0])]
        self._submitted.clear()
        self._update_scheduler()
        if left := [pod for pod in pods if not self._place(pod)]:
            self.pending.update((pod.uid, pod) for pod in left)
            self._queue += left
            self._sizes = np.hstack([self._sizes, np.array([size_of(pod) for pod in left], float).T])

    def _schedule(self) -> None:
        """A pending pod fitted nowhere before, so it can fit only on a node that has gained room since then."""
        if not self._queue or not (freed := self._update_scheduler()):
            return
        candidates, placed = self._scheduler.may_hold(freed, self._sizes).nonzero()[0], []
        while len(candidates):
            position, candidates = int(candidates[0]), candidates[1:]
            if self._place(self._queue[position]):
                placed.append(position)
            else:
                candidates = candidates[self._scheduler.may_hold(freed, self._sizes.take(candidates, axis=1))]
        if placed:
            self._sizes = np.delete(self._sizes, placed, axis=1)
            for position in reversed(placed):
                del self._queue[position]

    def _update_scheduler(self) -> list[str]:
        freed = self._scheduler.update({name: self.nodes.get(name) for name in self._changed_nodes})
        self._changed_nodes.clear()
        return freed

    def _place(self, pod: Pod) -> bool:
        name = self._scheduler.take(np.array(size_of(pod), float))
        if name is not None:
            self.bind(pod, name)
            del self._changed_nodes[name]  # the scheduler has already counted this pod
        return name is not None
