"""What spot and arm64 could save on top. Each pod's share of its node is repriced, and no pod is placed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from clusterman.aws.type_shapes import ARCHITECTURE, type_from_name
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod, Role
from clusterman.core.resources import CPU, MEMORY
from clusterman.core.selectors import Labels
from clusterman.operations.plan_prices import CAPACITY_TYPE_LABELS, is_spot
from clusterman.operations.savings.parts import architecture_of, is_type_label
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.results import Option
from clusterman.planner.fit.tallies import selects
from clusterman.planner.pool.devices import gpus_in
from clusterman.planner.pool.inference import type_of


def further_options(nodes: Sequence[Node], prices: Prices) -> Iterator[Option]:
    replicas = Counter((pod.namespace, pod.owner) for node in nodes for pod in node.load.tasks)
    ordinary = [node for node in nodes if not gpus_in(node.allocatable)]

    def survives_interruption(pod: Pod, node: Node) -> bool:
        stateless = not (pod.claims or pod.protection or pod.owner.startswith("StatefulSet/"))
        replicated = pod.role is Role.SERVICE and replicas[pod.namespace, pod.owner] > 1
        return stateless and replicated and _allows(pod, node, dict.fromkeys(CAPACITY_TYPE_LABELS, "spot"))

    def may_run_on_arm(pod: Pod, node: Node) -> bool:
        types = {key: "arm64" for key in node.labels if is_type_label(key)}
        return _allows(pod, node, {ARCHITECTURE: "arm64", "beta.kubernetes.io/arch": "arm64", **types})

    on_demand = {node.name: prices.spot_discount for node in ordinary if not is_spot(node.labels)}
    by_type = {name: _arm_discount(name, prices) for name in set(map(type_of, ordinary))}
    amd64 = {
        node.name: by_type[type_of(node)]
        for node in ordinary
        if architecture_of(node) == "amd64" and node.labels.get("kubernetes.io/os", "linux") == "linux"
    }
    saving, pods = _repriced(nodes, prices, on_demand, survives_interruption)
    if pods:
        yield Option(option="spot", hourly_saving=saving, pods=pods)
    saving, pods = _repriced(nodes, prices, amd64, may_run_on_arm)
    if pods:
        yield Option(option="arm64", hourly_saving=saving, pods=pods)


def _repriced(
    nodes: Sequence[Node], prices: Prices, discounts: dict[str, float], suits: Callable[[Pod, Node], bool]
) -> tuple[float, int]:
    saving, pods = 0.0, 0
    for node in (node for node in nodes if discounts.get(node.name)):
        suited = [pod for pod in node.load.tasks if suits(pod, node)]
        if everything := _bulk(node.load.tasks, node):
            saving += (prices.of(node) or 0) * discounts[node.name] * _bulk(suited, node) / everything
            pods += len(suited)
    return round(saving, 6), pods


def _bulk(pods: Sequence[Pod], node: Node) -> float:
    requests = (entry for pod in pods for entry in pod.needs.requests if entry[0] in (CPU, MEMORY))
    return sum(amount / (node.allocatable.get(name) or 1) for name, amount in requests)


def _allows(pod: Pod, node: Node, labels: Labels) -> bool:
    picky = pod.needs.node_selector or pod.needs.node_affinity
    return not picky or selects(pod.needs, node.name, {**node.labels, **labels})


def _arm_discount(name: str, prices: Prices) -> float:
    """Of the cheapest arm64 type on offer that is as large."""
    price, kind = prices.of_type(name), type_from_name(name)
    if kind is None or not price:
        return 0.0
    rivals = (
        each
        for each in prices.on_offer("arm64")
        if all(each.resources.get(n, 0) >= kind.resources[n] for n in kind.resources)
    )
    return max(1 - min((each.price or price for each in rivals), default=price) / price, 0.0)
