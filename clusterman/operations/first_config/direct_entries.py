"""The `ec2` entries that let a pool launch other instance types, each modelled on groups whose nodes are alike."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from clusterman.aws.descriptions import NODE_TEMPLATE
from clusterman.aws.direct.launch_setup import MARKET_LABELS
from clusterman.core.groups import Group
from clusterman.core.nodes import Node
from clusterman.core.offerings import Market
from clusterman.core.policy import Policy
from clusterman.core.resources import CPU
from clusterman.operations.first_config.adoption import Found, lasting_taints, shared_name
from clusterman.planner.pool.inference import GROUP_LABELS

# Kubernetes, AWS and the tools that make groups set these. The others are the user's own.
_SYSTEM_LABEL: Final = re.compile(r"(.+\.)?((kubernetes|k8s|eksctl)\.io|(amazon)?aws\.com|k8s\.aws|karpenter\.sh)/.*")
_MOST_HINTS: Final = 39
_LONGEST_TAG_KEY: Final = 128


def direct_entries(
    members: Sequence[Found], groups: Mapping[str, Group], priorities: Mapping[str, int], policy: Policy
) -> Iterator[dict[str, Any]]:
    alike: dict[object, list[Found]] = {}
    for each in sorted(members, key=lambda each: -len(each.nodes)):
        if each.nodes and each.has_template and each.nodes[0].labels.get("kubernetes.io/os", "linux") == "linux":
            group, architecture = groups[each.name], each.nodes[0].labels.get("kubernetes.io/arch")
            kind = _market(each, group), _gpu_families(each, group), architecture, priorities.get(each.name)
            alike.setdefault((kind, frozenset(_hints(each.nodes, policy).items())), []).append(each)
    names: set[str] = set()
    for same in alike.values():
        first, group = same[0], groups[same[0].name]
        name = re.sub(r"[^-\w.]+", "-", shared_name([each.short_name for each in same]), flags=re.ASCII)
        name = name.strip("-_.")[:55] or "nodes"
        name = f"{name}-{len(names) + 1}" if name in names else name
        names.add(name)
        # An empty group of the same types is usually the same nodes in another zone.
        same += [each for each in members if not each.nodes and _types(groups[each.name]) == _types(group)]
        entry = {
            "name": name,
            "like_group": first.name,
            "subnets": _subnets(same, groups),
            "instance_types": [f"{family}.*" for family in _gpu_families(first, group)],
            "markets": [_market(first, group).value],
            "priority": priorities.get(first.name),
            "limits": {"cpus": sum(_most_cpus(each, groups[each.name]) for each in same)},
            "tags": _hints(first.nodes, policy),
        }
        yield {"ec2": {key: value for key, value in entry.items() if value}}


def _market(found: Found, group: Group) -> Market:
    """Spot only where every node is spot today."""
    spot = {instance.id for instance in group.alive if instance.market is Market.SPOT}
    all_spot = all(
        node.instance_id in spot or MARKET_LABELS[Market.SPOT].items() & node.labels.items() for node in found.nodes
    )
    return Market.SPOT if all_spot else Market.ON_DEMAND


def _gpu_families(found: Found, group: Group) -> tuple[str, ...]:
    """Another model of GPU is not the same machine."""
    has_gpus = any(node.size.gpus for node in found.nodes)
    return tuple(sorted({name.partition(".")[0] for name in _types(group)})) if has_gpus else ()


def _types(group: Group) -> set[str]:
    return {kind.name for kind in group.types}


def _hints(nodes: Sequence[Node], policy: Policy) -> dict[str, str]:
    """What the user data gives every node. The entry must know that before it has a node of its own."""
    labels = set.intersection(*(set(node.labels.items()) for node in nodes))
    taints = frozenset.intersection(*(lasting_taints(node.taints, policy) for node in nodes))
    hints = [(f"{NODE_TEMPLATE}taint/{taint.key}", f"{taint.value}:{taint.effect}") for taint in sorted(taints)]
    own = ((key, value) for key, value in sorted(labels) if not (_SYSTEM_LABEL.fullmatch(key) or key in GROUP_LABELS))
    hints += [(f"{NODE_TEMPLATE}label/{key}", value) for key, value in own]
    return dict([hint for hint in hints if len(hint[0]) <= _LONGEST_TAG_KEY][:_MOST_HINTS])


def _subnets(same: Sequence[Found], groups: Mapping[str, Group]) -> list[str]:
    """Empty if the first group has every zone, since `like_group` then supplies them."""
    zones, subnets = set[str](), list[str]()
    for each in same:
        if not zones.issuperset(groups[each.name].zones):
            zones.update(groups[each.name].zones)
            subnets += each.subnets
    return [] if subnets == list(same[0].subnets) else list(dict.fromkeys(subnets))


def _most_cpus(found: Found, group: Group) -> int:
    """As many as the group could have at its MaxSize."""
    sizes = [kind.resources.get(CPU, 0) / kind.weight for kind in group.types]
    sizes = [size for size in sizes if size] or [node.capacity.get(CPU, 0) for node in found.nodes]
    return min(round(max(sizes, default=0) / 1000 * group.max_size), 10**7)
