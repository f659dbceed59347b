"""A simulated cluster: nodes, controllers that replace pods, a scheduler that spreads them, and disruption budgets."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from clusterman.core.drain_lease import DrainLease, leased_value
from clusterman.core.groups import Instance
from clusterman.core.matching import NodeFinder
from clusterman.core.migrations import Migration
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Node
from clusterman.core.pods import DisruptionBudget, Needs, Pod, Rejection, Role
from clusterman.core.resources import CPU, MEMORY, PODS, Resources, as_requests
from clusterman.core.selectors import NodeAffinity, Selector, Taint, matches
from clusterman.errors import ActionError
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.simulator.faults import Faults


def make_pod(name: str, cpus: float = 1, mem: float = 0, *, needs: Needs | None = None, **fields: Any) -> Pod:
    """Returns a pod of a controller called `name`. It requests `cpus` and `mem` MB, in addition to `needs`."""
    needs = needs or Needs()
    requests = as_requests({CPU: round(cpus * 1000), MEMORY: round(mem * 1e6), PODS: 1, **dict(needs.requests)})
    fields = {"namespace": "default", "uid": name, "owner": name, "labels": {"app": name}, **fields}
    return Pod(name=name, needs=structs.replace(needs, requests=requests), **fields)


@dataclass
class Workload:
    model: Pod
    replicas: int
    grace_seconds: float = 10
    # A scheduling constraint that the autoscaler cannot see.
    admits: Callable[[Bin], bool] = lambda node: True
    pods: list[str] = field(default_factory=list)


@dataclass
class Budget:
    name: str
    selector: Selector
    max_unavailable: int


class SimulatedCluster:
    def __init__(self, now: Callable[[], float], faults: Faults) -> None:
        self._now, self._faults = now, faults
        self.nodes: dict[str, Node] = {}
        self.pending: dict[str, Pod] = {}
        self.workloads: dict[str, Workload] = {}
        self.daemons: list[Pod] = []
        self.budgets: list[Budget] = []
        self.volumes: dict[str, tuple[NodeAffinity, ...]] = {}
        self.rejections: list[Rejection] = []
        self.migrations: tuple[Migration, ...] = ()
        self.doubts: tuple[str, ...] = ()
        self.bulk: Resources | None = None
        self.evictions = 0
        self.silent: set[str] = set()  # nodes whose kubelet does not confirm that a deleted pod has ended
        self.on_bind: Callable[[Pod], None] = lambda pod: None
        self.on_leave: Callable[[Pod], None] = lambda pod: None
        self._listed: tuple[Node, ...] = ()
        self._node_of: dict[str, str] = {}
        self._gone_at: dict[str, float] = {}
        self._serial = itertools.count(1)
        self._changed = False

    def cluster(self) -> Cluster:
        delay = self._faults.read("cluster")
        budgets = (DisruptionBudget("default", b.name, b.selector, max(self.allowance(b), 0)) for b in self.budgets)
        nodes = self._listed = self._listed or tuple(self.nodes.values())
        pending, rejections = tuple(self.pending.values()), tuple(self.rejections)
        cluster = Cluster(
            nodes,
            pending,
            rejections,
            tuple(budgets),
            self.volumes,
            bulk=self.bulk,
            migrations=self.migrations,
            doubts=self.doubts,
        )
        self._faults.reply(delay)
        return cluster

    def node(self, name: str) -> Node | None:
        delay = self._faults.read("node")
        node = self.nodes.get(name)
        self._faults.reply(delay)
        return node

    def has_node(self, instance: Instance) -> bool:
        delay = self._faults.read("has_node")
        nodes = (node for node in self.nodes.values() if node.instance_id in (instance.id, None))
        found = NodeFinder(nodes).find(instance) is not None
        self._faults.reply(delay)
        return found

    def taint(self, name: str, since: float) -> None:
        self._add_taint(name, DRAIN_TAINT, since)

    def lease_drain(self, name: str, lease: DrainLease, since: float | None) -> None:
        with self._faults.write("renew_lease" if since is None else "taint"):
            node = self.nodes.get(name)
            if node is None:
                raise ActionError(f"there is no node {name}")
            current = next((taint.value for taint in node.taints if taint.key == DRAIN_TAINT), None)
            if value := leased_value(current, lease, since):
                others = (taint for taint in node.taints if taint.key != DRAIN_TAINT)
                self.change(name, taints=(*others, Taint(DRAIN_TAINT, value)))

    def condemn(self, name: str, since: float) -> None:
        self._add_taint(name, INTERRUPTED_TAINT, since)

    def label(self, name: str, labels: Mapping[str, str]) -> None:
        with self._faults.write("label"):
            if node := self.nodes.get(name):
                self.change(name, labels={**node.labels, **labels})

    def _add_taint(self, name: str, key: str, since: float) -> None:
        with self._faults.write("taint"):
            node = self.nodes.get(name)
            if node is None:
                raise ActionError(f"there is no node {name}")
            if all(taint.key != key for taint in node.taints):
                self.change(name, taints=(*node.taints, Taint(key, str(int(since)))))

    def untaint(self, name: str) -> None:
        with self._faults.write("untaint"):
            if node := self.nodes.get(name):
                self.change(name, taints=tuple(taint for taint in node.taints if taint.key != DRAIN_TAINT))

    def evict(self, pod: Pod) -> bool:
        budgets = [budget for budget in self.budgets if matches(budget.selector, pod.labels)]
        with self._faults.write("evict"):
            accepted = pod.uid not in self._node_of or all(self.allowance(budget) > 0 for budget in budgets)
            if len(budgets) > 1:
                raise ActionError(f"pod {pod.key} is under more than one disruption budget")
            if accepted and pod.uid in self._node_of:
                self.evictions += 1
                self.delete(pod.uid)
        return accepted

    def kill(self, pod: Pod) -> None:
        with self._faults.write("kill"):
            if pod.uid in self._node_of:
                self.delete(pod.uid)

    def forget(self, name: str) -> None:
        """There is nothing to clear, because a node is deleted together with its instance."""

    def allowance(self, budget: Budget) -> int:
        """Returns how many more pods may be disrupted. It is negative if the budget is broken."""
        covered = [workload for workload in self.workloads.values() if matches(budget.selector, workload.model.labels)]
        missing = sum(w.replicas - sum(uid in self._node_of for uid in w.pods) for w in covered)
        return budget.max_unavailable - missing

    def node_of(self, uid: str) -> Node | None:
        """Returns the node that a pod is bound to."""
        return self.nodes.get(self._node_of.get(uid, ""))

    def deploy(self, model: Pod, replicas: int, **settings: Any) -> Workload:
        workload = self.workloads[model.owner] = Workload(model, replicas, **settings)
        return workload

    def bind(self, pod: Pod, name: str) -> None:
        self.pending.pop(pod.uid, None)
        self._node_of[pod.uid] = name
        self.change(name, pods=(*self.nodes[name].pods, pod))
        self.on_bind(pod)

    def delete(self, uid: str) -> None:
        """Starts a pod's grace period."""
        owner = next((workload for workload in self.workloads.values() if uid in workload.pods), None)
        if owner:
            owner.pods.remove(uid)
        if self.pending.pop(uid, None) is None and uid not in self._gone_at:
            name = self._node_of[uid]
            end = self._gone_at[uid] = self._now() + (owner.grace_seconds if owner else 0)
            pods = self.nodes[name].pods
            self.change(
                name,
                pods=tuple(structs.replace(p, terminating=True, grace_ends=end) if p.uid == uid else p for p in pods),
            )

    def change(self, name: str, **changes: object) -> None:
        self.nodes[name] = structs.replace(self.nodes[name], **changes)
        self._changed, self._listed = True, ()

    def add_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._changed, self._listed = True, ()
        for daemon in self.daemons:
            self.bind(self._replica(structs.replace(daemon, role=Role.DAEMON)), node.name)

    def remove_node(self, name: str) -> None:
        lost = {pod.uid: pod for pod in self.nodes.pop(name).pods}
        for uid, pod in lost.items():
            self._node_of.pop(uid, None)
            self._gone_at.pop(uid, None)
            self.on_leave(pod)
        for workload in self.workloads.values():
            workload.pods = [uid for uid in workload.pods if uid not in lost]
        self._changed, self._listed = True, ()

    def retire(self, owner: str) -> None:
        """Deletes a workload and its pods."""
        for uid in list(self.workloads[owner].pods):
            self.delete(uid)
        del self.workloads[owner]

    def tick(self) -> None:
        now = self._now()
        for uid in [
            uid for uid, time in self._gone_at.items() if time <= now and self._node_of[uid] not in self.silent
        ]:
            del self._gone_at[uid]
            name = self._node_of.pop(uid)
            (left,) = (pod for pod in self.nodes[name].pods if pod.uid == uid)
            self.change(name, pods=tuple(pod for pod in self.nodes[name].pods if pod is not left))
            self.on_leave(left)
        for workload in self.workloads.values():
            while len(workload.pods) > workload.replicas:
                self.delete(next((uid for uid in workload.pods if uid in self.pending), workload.pods[-1]))
            while len(workload.pods) < workload.replicas:
                pod = self._replica(workload.model)
                self.pending[pod.uid] = pod
                workload.pods.append(pod.uid)
                self._changed = True
        if self.pending and self._changed:
            self._schedule()
        self._changed = False

    def _replica(self, model: Pod) -> Pod:
        name = f"{model.name}-{next(self._serial)}"
        return structs.replace(model, name=name, uid=name, created=self._now())

    def _schedule(self) -> None:
        packing_state = PackingState(Cluster(tuple(self.nodes.values()), volumes=self.volumes))
        bins = []
        for node in self.nodes.values():
            bin = Bin.of_node(node)
            bin.taints = node.taints
            bins.append(bin)
        for equals in packing_state.classes(list(self.pending.values()), lambda pod: pod.owner):
            workload = self.workloads.get(equals[0].owner)
            if workload is None:
                continue  # a scenario added this pod, and it is meant to stay pending
            rules = packing_state.rules(equals[0])
            for pod in equals:
                feasible = [bin for bin in bins if rules.refusal(bin) is None and workload.admits(bin)]
                if not feasible:
                    break
                emptiest = max(feasible, key=lambda bin: bin.free.get(CPU, 0) / (bin.allocatable.get(CPU) or 1))
                packing_state.place(pod, rules.needs, emptiest)
                self.bind(pod, emptiest.name)
