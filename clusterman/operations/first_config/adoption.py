"""Which of a region's Auto Scaling groups to scale, and in which pools."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from clusterman.aws.descriptions import Description, tags_of
from clusterman.core.groups import Group
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.selectors import Taint
from clusterman.kubernetes.cluster_autoscaler import ClusterAutoscaler
from clusterman.operations.first_config.predecessor import discovers, names_groups
from clusterman.planner.pool import inference
from clusterman.planner.pool.members import is_lasting

ENABLED_TAG: Final = "k8s.io/cluster-autoscaler/enabled"
NAME: Final = re.compile(r"[A-Za-z0-9][\w.-]{0,99}")
_CLUSTER_TAG: Final = re.compile(r"(?:kubernetes\.io/cluster|k8s\.io/cluster-autoscaler)/(?!enabled$|disabled$)([^/]+)")


class Found(Struct, frozen=True):
    """An Auto Scaling group, and those of the cluster's nodes that it runs."""

    name: str
    tags: Mapping[str, str]
    instances: int
    nodes: Sequence[Node]
    subnets: Sequence[str]
    has_template: bool

    @property
    def clusters(self) -> set[str]:
        named = {match[1] for key in self.tags if (match := _CLUSTER_TAG.fullmatch(key))}
        return named | set(filter(None, [self.tags.get("eks:cluster-name")]))

    @property
    def short_name(self) -> str:
        """EKS and eksctl give a node group's Auto Scaling group a long, generated name."""
        return self.tags.get("eks:nodegroup-name") or self.tags.get("alpha.eksctl.io/nodegroup-name") or self.name


class Adoption(Struct, frozen=True):
    taken: list[Found]
    left: dict[str, str]  # the cluster's other groups, each with the reason
    clusters: list[str]  # the names that tags give the cluster
    by_tag: bool  # Cluster Autoscaler's tag is in use


def adopt(
    descriptions: Sequence[Description],
    nodes: Sequence[Node],
    autoscaler: ClusterAutoscaler | None,
    *,
    everything: bool,
) -> Adoption:
    by_instance = {node.instance_id: node for node in nodes}
    found = []
    for each in sorted(descriptions, key=lambda each: each["AutoScalingGroupName"]):
        ids = [instance["InstanceId"] for instance in each.get("Instances", ())]
        joined = [by_instance[each] for each in ids if each in by_instance]
        subnets = re.findall(r"subnet-\w+", each.get("VPCZoneIdentifier", ""))
        has_template = not each.get("LaunchConfigurationName")
        found.append(Found(each["AutoScalingGroupName"], tags_of(each), len(ids), joined, subnets, has_template))
    clusters = {name for group in found if group.nodes for name in group.clusters}
    flags = autoscaler if autoscaler and names_groups(autoscaler) else None

    def is_discovered(group: Found) -> bool:
        return bool(flags and discovers(flags, group.name, group.tags))

    def is_of_the_cluster(group: Found) -> bool:
        """A group with no node has only its tags to show that."""
        if group.nodes or group.clusters & clusters:
            return True
        return is_discovered(group) and not (group.clusters and clusters)

    ours = list(filter(is_of_the_cluster, found))
    by_tag = any(ENABLED_TAG in group.tags for group in ours)

    def why_left(group: Found) -> str | None:
        if not all(map(inference.is_worker, group.nodes)):
            return "it runs the control plane"
        if group.instances and not group.nodes:
            return "none of its instances is a node of this cluster"
        if everything:
            return None
        if flags:
            return None if is_discovered(group) else "Cluster Autoscaler does not scale it"
        if by_tag and ENABLED_TAG not in group.tags:
            return f"it has no tag {ENABLED_TAG}"
        return f"it is tagged {ENABLED_TAG}=false" if group.tags.get(ENABLED_TAG, "").lower() == "false" else None

    left = {group.name: cause for group in ours if (cause := why_left(group))}
    return Adoption([group for group in ours if group.name not in left], left, sorted(clusters), by_tag)


def form_pools(taken: Sequence[Found], groups: Mapping[str, Group], policy: Policy) -> dict[str, list[Found]]:
    """By the pool label, or else by taints: groups with the same taints take the same pods, as one for each zone do."""
    labelled: dict[str, list[Found]] = {}
    tainted: dict[frozenset[Taint], list[Found]] = {}
    for each in taken:
        group = groups[each.name]
        labels = [node.labels for node in each.nodes] or [{**group.cloud_labels, **group.labels}]
        names = [found[policy.node_label_key] for found in labels if policy.node_label_key in found]
        carried = [node.taints for node in each.nodes] or [group.taints]
        taints = frozenset.intersection(*(lasting_taints(of_one, policy) for of_one in carried))
        if names or not taints:
            pool = max(sorted(set(names)), key=names.count, default=inference.DEFAULT_POOL)
            labelled.setdefault(file_name(pool), []).append(each)
        else:
            tainted.setdefault(taints, []).append(each)
    pools = dict(labelled)
    for members in tainted.values():
        name = wanted = file_name(shared_name([each.short_name for each in members]))
        for number in range(2, len(taken) + 2):
            if name not in pools:
                break
            name = f"{wanted[:95]}-{number}"
        pools[name] = members
    return dict(sorted(pools.items()))


def file_name(text: str) -> str:
    return text if NAME.fullmatch(text) else re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:100] or "unnamed"


def lasting_taints(taints: Sequence[Taint], policy: Policy) -> frozenset[Taint]:
    return frozenset(taint for taint in taints if is_lasting(taint, policy) and taint.effect != "PreferNoSchedule")


def shared_name(names: Sequence[str]) -> str:
    """The words that they all begin with: `gpu` for gpu-a and gpu-b."""
    places = zip(*(name.split("-") for name in names), strict=False)
    return "-".join(words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, places)) or names[0]
