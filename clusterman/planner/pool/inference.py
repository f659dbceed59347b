"""Pools and groups as node labels suggest them, for a cluster that has no config yet."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.selectors import ZONE_LABELS, Taint
from clusterman.errors import ConfigError
from clusterman.planner.pool.members import is_lasting

GROUP_LABELS: Final = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "kops.k8s.io/instancegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
)
_TYPE_LABELS: Final = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_CONTROL_PLANE_LABELS: Final = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
DEFAULT_POOL: Final = "default"
# Whoever tries the product wants to see busy nodes go too. The product's own default keeps them.
STARTER_TASKS_TO_KILL: Final = 100
# What `savings` assumes, and so what `init --savings` writes.
THRIFTY_SAVING_PER_EVICTION: Final = 0.0005


def is_worker(node: Node) -> bool:
    fargate = node.labels.get("eks.amazonaws.com/compute-type") == "fargate"
    return not fargate and not any(label in node.labels for label in _CONTROL_PLANE_LABELS)


def type_of(node: Node) -> str:
    return _first(node.labels, _TYPE_LABELS)


def zone_of(node: Node) -> str:
    return _first(node.labels, ZONE_LABELS)


def group_label(node: Node, chosen: str | None = None) -> str | None:
    """The label that tells which group the node belongs to. `chosen` comes before the usual ones."""
    return next((label for label in (chosen, *GROUP_LABELS, *_TYPE_LABELS) if label and node.labels.get(label)), None)


def check_label(nodes: Sequence[Node], label: str | None) -> None:
    if label is not None and not any(node.labels.get(label) for node in nodes):
        known = {key for node in nodes for key in node.labels}
        near = difflib.get_close_matches(label, known, 1) or sorted(
            key for key in known if label.lower() in key.lower()
        )
        raise ConfigError(
            f"--group-label: no node has the label {label!r:.80}" + (f"; did you mean {near[0]}?" if near else "")
        )


def _by_group(nodes: Iterable[Node], policy: Policy, label: str | None) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        shape = "-".join([f"{node.size.cpus:.0f}cpu", *sorted(taint.key for taint in barring_taints(node, policy))])
        groups.setdefault(node.labels.get(group_label(node, label) or "", shape), []).append(node)
    return dict(sorted(groups.items()))


def pool_of(group: str, nodes: Sequence[Node], policy: Policy) -> str:
    """Tainted groups stand alone, since their spare room is no use to other pods."""
    labelled = [node.labels[policy.node_label_key] for node in nodes if policy.node_label_key in node.labels]
    if labelled:
        return max(sorted(set(labelled)), key=labelled.count)
    barring = [barring_taints(node, policy) for node in nodes]
    return group if barring and set.intersection(*barring) else DEFAULT_POOL


def infer_pools(nodes: Sequence[Node], policy: Policy, label: str | None = None) -> dict[str, tuple[Group, ...]]:
    """Each node stands for a running instance of weight 1, whose id is its `instance_id`."""
    labelled: dict[str | None, list[Node]] = {}
    for node in nodes:
        labelled.setdefault(node.labels.get(policy.node_label_key), []).append(node)
    pools: dict[str, dict[str, list[Node]]] = {}
    for part in labelled.values():
        for name, members in _by_group(part, policy, label).items():
            pools.setdefault(pool_of(name, members, policy), {}).setdefault(name, []).extend(members)
    return {pool: tuple(_group(*entry) for entry in groups.items()) for pool, groups in sorted(pools.items())}


def barring_taints(node: Node, policy: Policy) -> set[Taint]:
    return {taint for taint in node.taints if is_lasting(taint, policy) and taint.effect != "PreferNoSchedule"}


def _group(name: str, nodes: Sequence[Node]) -> Group:
    instances = tuple(
        Instance(
            id=node.instance_id or node.name,
            launched=node.created,
            type=type_of(node),
            zone=zone_of(node),
        )
        for node in nodes
    )
    return Group(
        id=name,
        desired=len(instances),
        instances=instances,
        zones=tuple(sorted({instance.zone for instance in instances if instance.zone})),
        types=tuple(map(InstanceType, sorted({instance.type for instance in instances if instance.type}))),
    )


def _first(labels: Mapping[str, str], keys: Sequence[str]) -> str:
    return next((labels[key] for key in keys if key in labels), "")
