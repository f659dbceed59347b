"""A simulated cluster that follows Kubernetes closely in the order and the timing of pods. It costs more to run."""

import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from msgspec import structs

from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Pod, Role
from clusterman.core.selectors import matches
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.simulator.cluster import Budget, SimulatedCluster, Workload
from clusterman.simulator.faults import Faults
from clusterman.simulator.kube_scheduler import KubeScheduler

# A new pod takes up to this long to reach the scheduler, so neighbours swap.
_JITTER_SECONDS: Final = 0.02
_BATCH_SECONDS: Final = 0.1  # pods that arrive within this time are scheduled in one tick, in their order


@dataclass
class PercentBudget(Budget):
    """A disruption budget whose `max_unavailable` is a percentage of the replicas, rounded up."""


class KubernetesCluster(SimulatedCluster):
    """`pending` holds only the pods that the scheduler has tried, as the real adapter's listing does."""

    def __init__(
        self, now: Callable[[], float], faults: Faults, rng: random.Random, wake_at: Callable[[float], None]
    ) -> None:
        """`wake_at` asks for a tick at that time."""
        super().__init__(now, faults)
        self._random, self._wake_at, self._scheduler = rng, wake_at, KubeScheduler(rng)
        self.create_seconds = 0.005  # between two pods that the controllers create
        self.pod_ready_seconds = 0.0  # from binding until a pod counts for its disruption budget
        self.on_unschedulable: Callable[[Pod], None] = lambda pod: None
        # If nodes join without the not-ready taint, waiting pods get there first, and DaemonSet pods preempt them.
        self.late_daemons = False
        self.delays_pods = True  # if not, a new pod reaches the scheduler at the next tick
        self.preemptions = 0
        self._arriving: dict[str, Pod] = {}
        self._arrivals: list[tuple[float, int, str]] = []
        self._order = itertools.count()
        self._last_created = self._woken_at = -math.inf
        self._ready_at: dict[str, float] = {}
        self._deletion_costs: dict[str, int] = {}

    @property
    def arriving(self) -> int:
        """How many pods have been created and have not reached the scheduler."""
        return len(self._arriving)

    def allowance(self, budget: Budget) -> int:
        covered = [workload for workload in self.workloads.values() if matches(budget.selector, workload.model.labels)]
        now, replicas = self._now(), sum(workload.replicas for workload in covered)
        ready = sum(self._ready_at.get(uid, math.inf) <= now for workload in covered for uid in workload.pods)
        most = budget.max_unavailable
        if isinstance(budget, PercentBudget):
            most = math.ceil(most * replicas / 100)
        return ready - max(replicas - most, 0)

    def bind(self, pod: Pod, name: str) -> None:
        self._ready_at[pod.uid] = self._now() + self.pod_ready_seconds
        super().bind(pod, name)

    def delete(self, uid: str) -> None:
        if pod := self._arriving.pop(uid, None):
            self.pending[uid] = pod
        self._ready_at.pop(uid, None)
        self._deletion_costs.pop(uid, None)
        owner = next((workload for workload in self.workloads.values() if uid in workload.pods), None)
        super().delete(uid)
        # The controller replaces the pod at once, so replacements are created in the order of the evictions.
        if owner:
            self._scale_up(owner)
        if uid in self._gone_at:
            self._wake_at(self._gone_at[uid])

    def set_deletion_cost(self, pod: str, cost: int | None) -> None:
        with self._faults.write("annotate"):
            uid = pod.partition("/")[2]
            if node := self.node_of(uid):
                self._deletion_costs[uid] = cost or 0
                pods = (structs.replace(p, deletion_cost=cost) if p.uid == uid else p for p in node.pods)
                self.nodes[node.name], self._listed = structs.replace(node, pods=tuple(pods)), ()

    def add_node(self, node: Node) -> None:
        """Nodes join one by one, so waiting pods fill the first before the scheduler knows of the second."""
        if not self.late_daemons:
            super().add_node(node)
            self._schedule()
            return
        self.nodes[node.name] = node
        self.change(node.name)
        self._schedule()
        for daemon in self.daemons:
            self._preempt_for(daemon, node.name)
            self.bind(self._replica(structs.replace(daemon, role=Role.DAEMON)), node.name)

    def remove_node(self, name: str) -> None:
        for pod in self.nodes[name].pods:
            self._ready_at.pop(pod.uid, None)
        super().remove_node(name)

    def retire(self, owner: str) -> None:
        self.workloads[owner].replicas = 0
        super().retire(owner)

    def tick(self) -> None:
        for workload in self.workloads.values():
            if (surplus := len(workload.pods) - workload.replicas) > 0:
                for uid in self._deletion_order(workload)[:surplus]:
                    self.delete(uid)
            self._scale_up(workload)
        super().tick()
        arrived = []
        while self._arrivals and self._arrivals[0][0] <= self._now():
            if pod := self._arriving.pop(heapq.heappop(self._arrivals)[-1], None):
                arrived.append(pod)
        for pod in self._place(arrived):
            self.pending[pod.uid] = pod
            self.on_unschedulable(pod)
        if self._changed:
            self._schedule()
            self._changed = False

    def _preempt_for(self, daemon: Pod, name: str) -> None:
        """Keeps the oldest pods that fit beside the DaemonSet pod, and deletes the others."""
        node = self.nodes[name]
        room = Bin.of_node(structs.replace(node, pods=(daemon, *(p for p in node.pods if p.role is Role.DAEMON))))
        for pod in node.load.tasks:
            if not room.lacks(pod.needs.requests):
                room.take(pod, pod.needs)
            elif not pod.terminating:
                self.preemptions += 1
                self.delete(pod.uid)

    def _scale_up(self, workload: Workload) -> None:
        while len(workload.pods) < workload.replicas:
            pod = self._replica(workload.model)
            workload.pods.append(pod.uid)
            self._arriving[pod.uid] = pod
            if not self.delays_pods:
                heapq.heappush(self._arrivals, (self._now(), next(self._order), pod.uid))
                continue
            self._last_created = max(self._last_created, self._now()) + self.create_seconds
            arrival = self._last_created + self._random.uniform(0, _JITTER_SECONDS)
            heapq.heappush(self._arrivals, (arrival, next(self._order), pod.uid))
            if arrival > self._woken_at:
                self._woken_at = arrival + _BATCH_SECONDS
                self._wake_at(self._woken_at)

    def _deletion_order(self, workload: Workload) -> list[str]:
        """First unbound pods, unready ones, low deletion costs, those with more siblings on the node, then newer.

        A ReplicaSet counts the siblings once for the whole scale-down, and it compares ages by powers of two.
        """
        now, replicas_on = self._now(), Counter(map(self._node_of.get, workload.pods))

        def rank(uid: str) -> tuple[bool, bool, int, int, int, float]:
            node, age = self._node_of.get(uid), now - self._ready_at.get(uid, math.inf)
            magnitude = int(math.log2(age * 1e9)) if age > 0 else -1
            cost = self._deletion_costs.get(uid, 0)
            return node is not None, age >= 0, cost, -replicas_on[node], magnitude, self._random.random()

        return sorted(workload.pods, key=rank)

    def _schedule(self) -> None:
        """Retries the unschedulable pods in queue order. Binding one may allow another, by a spread or an affinity."""
        while self.pending:
            queue = list(self.pending.values())
            left = self._place(queue)
            if len(left) == len(queue) or not any(pod.needs.spread or pod.needs.affinity for pod in left):
                return

    def _place(self, queue: list[Pod]) -> list[Pod]:
        """Schedules the pods one at a time, and returns those that fit nowhere."""
        if not queue:
            return []
        state = PackingState(Cluster(tuple(self.nodes.values()), volumes=self.volumes))
        bins = []
        for node in self.nodes.values():
            bin = Bin.of_node(node)
            bin.taints = node.taints
            bins.append(bin)
        left: list[Pod] = []
        refused: set[str] = set()  # workloads for which the answer cannot have changed
        for pod in sorted(queue, key=lambda pod: -pod.priority):
            # A pod without a workload was added by a scenario, and is meant to stay pending.
            known = pod.owner in self.workloads and pod.owner not in refused
            if not (known and self._place_one(pod, state, bins)):
                refused.add(pod.owner)
                left.append(pod)
        return left

    def _place_one(self, pod: Pod, state: PackingState, bins: list[Bin]) -> bool:
        rules, admits = state.rules(pod), self.workloads[pod.owner].admits
        chosen = self._scheduler.choose(
            pod, bins, lambda bin: not (rules.crowded(bin) or rules.barred(bin)) and admits(bin)
        )
        if chosen:
            state.place(pod, rules.needs, chosen)
            self.bind(pod, chosen.name)
        return chosen is not None
