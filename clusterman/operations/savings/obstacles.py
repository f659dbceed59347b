"""What keeps nodes as they are, totalled by the workload or the budget that somebody could change."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.core.selectors import HOSTNAME
from clusterman.core.tolerating import may_end_with, tolerates_drain
from clusterman.operations.savings.parts import is_type_label
from clusterman.operations.savings.results import Obstacle
from clusterman.planner.consolidation.candidates import Appraisal
from clusterman.planner.fit.rules import volumes_of
from clusterman.planner.fit.tallies import selects
from clusterman.planner.pool.disruption_budgets import BudgetIndex
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState

_RUN_NUMBER: Final = re.compile(r"-\d{8,}$")  # which a CronJob adds to the name of each Job
_ANOTHER: Final = "another"


class _Cause(NamedTuple):
    kind: str
    name: str
    cause: str
    remedy: str


def find_obstacles(pools: Sequence[PoolState]) -> list[Obstacle]:
    """The most wasteful first."""
    found: dict[_Cause, dict[str, tuple[float, float]]] = {}
    for pool in pools:
        appraisal, budgets = Appraisal(pool), BudgetIndex(pool.snapshot.cluster.budgets)
        for member in pool.members():
            assert member.node is not None
            price, node = member.instance.price or 0, member.node
            causes = [*_of_node(node, member.state), *_of_pods(node, pool, budgets)]
            for cause in causes:
                found.setdefault(cause, {})[node.name] = price, max(appraisal.waste(member), 0)
    obstacles = (
        Obstacle(
            **cause._asdict(),
            nodes=tuple(sorted(nodes)),
            hourly_cost=round(sum(price for price, _ in nodes.values()), 6),
            hourly_waste=round(sum(waste for _, waste in nodes.values()), 6),
        )
        for cause, nodes in found.items()
    )
    return sorted(obstacles, key=lambda each: (-each.hourly_waste, -each.hourly_cost, each.name))


def workload_of(pod: Pod) -> tuple[str, str]:
    """Its kind and name, as its owners know it."""
    kind, _, name = (pod.owner or f"Pod/{pod.name}").partition("/")
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if kind == "ReplicaSet" and name.endswith(suffix):
        kind, name = "Deployment", name.removesuffix(suffix)
    elif kind == "Job" and _RUN_NUMBER.search(name):
        kind, name = "CronJob", _RUN_NUMBER.sub("", name)
    return kind, f"{pod.namespace}/{name}"


def _of_node(node: Node, state: State) -> Iterator[_Cause]:
    if node.protection:
        yield _Cause("Node", "annotation", node.protection.removeprefix("it "), "remove the annotation")
    if state is State.CORDONED:
        yield _Cause("Node", "cordon", "is set", "uncordon or terminate the nodes")
    elif state is not State.SERVING:
        yield _Cause("Node", "state", f"is {state}", "check the nodes, if this lasts")


def _of_pods(node: Node, pool: PoolState, budgets: BudgetIndex) -> Iterator[_Cause]:
    for pod in (pod for pod in node.pods if pod.protection and not pod.terminating):
        kind, name = workload_of(pod) if pod.owner else ("Each bare pod in", pod.namespace)
        yield _Cause(
            kind, name, pod.protection or "", "annotate its pods as safe to evict, or give them their own nodes"
        )
    for pod in (pod for pod in node.load.tasks if not pod.terminating):
        covering = budgets.covering(pod)
        if len(covering) > 1:
            cause = f"is under both {covering[0].key} and {covering[1].key}, so it cannot be evicted"
            yield _Cause(*workload_of(pod), cause, "leave one disruption budget that selects it")
        elif covering and covering[0].allowed < 1:
            remedy = "allow one eviction at a time, or repair the pods that are not ready"
            yield _Cause("Budget", covering[0].key, "allows no eviction", remedy)
        if tolerates_drain(pod) and not may_end_with(node, pod):
            yield _Cause(*workload_of(pod), "tolerates every taint, so it cannot be drained", "narrow its tolerations")
        if pod.needs.node_selector or pod.needs.node_affinity or pod.claims:
            yield from _of_selectors(pod, node, pool)


def _of_selectors(pod: Pod, node: Node, pool: PoolState) -> Iterable[_Cause]:
    twin = {**node.labels, HOSTNAME: _ANOTHER}
    volumes = volumes_of(pod, pool.snapshot.cluster)
    if not all(any(term.admits(_ANOTHER, twin) for term in affinity) for affinity in volumes):
        return [_Cause(*workload_of(pod), "has a volume that no other node can use", "use a network volume")]
    if not selects(pod.needs, node.name, node.labels):
        return []  # the node's labels have changed since the pod was scheduled
    if not selects(pod.needs, _ANOTHER, twin):
        return [_Cause(*workload_of(pod), "selects its node by name", "select nodes by a label")]
    if not selects(pod.needs, _ANOTHER, {key: _ANOTHER if is_type_label(key) else v for key, v in twin.items()}):
        return [_Cause(*workload_of(pod), "selects its instance types", "let it run on other types")]
    return []
