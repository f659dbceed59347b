"""The sets of nodes between which pods may move without anybody's decision, as groups that the planner can use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.aws.type_shapes import ARCHITECTURE
from clusterman.core.groups import Group, InstanceType
from clusterman.core.nodes import Cluster, Node
from clusterman.core.offerings import Market, Offering
from clusterman.core.policy import Policy
from clusterman.core.resources import CPU, MEMORY, NVIDIA_GPU
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS
from clusterman.operations.plan_prices import is_spot
from clusterman.operations.savings.prices import Prices
from clusterman.planner.pool.devices import gpus_in
from clusterman.planner.pool.inference import barring_taints, type_of, zone_of

_OS: Final = "kubernetes.io/os"
# Labels that come with the instance type, so a node of another type does not inherit them.
_OF_THE_TYPE: Final = (
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/instance-type",
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
)


class Part(Struct, frozen=True):
    """A pool's nodes of one market, architecture and operating system."""

    pool: str
    spot: bool
    architecture: str
    groups: Mapping[str, tuple[Node, ...]]  # by today's group

    @property
    def nodes(self) -> list[Node]:
        return [node for nodes in self.groups.values() for node in nodes]

    def merged(self, into: Mapping[str, str]) -> "Part":
        groups: dict[str, tuple[Node, ...]] = {}
        for name, nodes in self.groups.items():
            groups[into[name]] = groups.get(into[name], ()) + nodes
        return structs.replace(self, groups=groups)

    def updated(self, cluster: Cluster, launched: Mapping[str, str]) -> "Part":
        """With its nodes as they are in `cluster`. `launched` has the group of each new node."""
        group_of = {node.name: name for name, nodes in self.groups.items() for node in nodes} | dict(launched)
        groups: dict[str, list[Node]] = {}
        for node in (node for node in cluster.nodes if node.name in group_of):
            groups.setdefault(group_of[node.name], []).append(node)
        return structs.replace(self, groups={name: tuple(nodes) for name, nodes in groups.items()})


class Supply(Struct, frozen=True):
    """What a part may launch, and which of those groups each of today's groups counts as."""

    groups: tuple[Group, ...]  # with no instances
    merged_into: Mapping[str, str]


def parts_of(pool: str, groups: Mapping[str, Sequence[Node]]) -> Iterator[Part]:
    parts: dict[tuple[bool, str, str], dict[str, list[Node]]] = {}
    for group, nodes in groups.items():
        for node in nodes:
            key = is_spot(node.labels), architecture_of(node), node.labels.get(_OS, "linux")
            parts.setdefault(key, {}).setdefault(group, []).append(node)
    for (spot, architecture, _), members in sorted(parts.items()):
        yield Part(pool, spot, architecture, {group: tuple(nodes) for group, nodes in members.items()})


def architecture_of(node: Node) -> str:
    return node.labels.get(ARCHITECTURE, "amd64")


def todays_groups(part: Part, prices: Prices) -> Supply:
    groups = (
        Group(name, 0, zones=_zones(nodes), types=tuple(_running_types(nodes, prices).values()))
        for name, nodes in part.groups.items()
    )
    return Supply(tuple(groups), {name: name for name in part.groups})


def any_type(part: Part, prices: Prices, selected: frozenset[str]) -> Supply:
    """Direct groups. Today's groups become one where they differ in no taint, GPU or `selected` label."""
    alike: dict[object, list[str]] = {}
    for name, nodes in part.groups.items():
        labels = frozenset((key, node.labels.get(key)) for node in nodes for key in selected)
        taints = frozenset.intersection(*(frozenset(barring_taints(node, Policy())) for node in nodes))
        alike.setdefault((labels, taints, _gpu_families(nodes)), []).append(name)
    groups, merged_into = list[Group](), dict[str, str]()
    for names in alike.values():
        nodes = tuple(node for name in names for node in part.groups[name])
        groups.append(_direct_group(names[0], nodes, part, prices))
        merged_into |= dict.fromkeys(names, names[0])
    return Supply(tuple(groups), merged_into)


def selected_labels(cluster: Cluster) -> frozenset[str]:
    """The node labels that pods select by, other than those that come with a node's type, zone or name."""
    keys: set[str] = set()
    for needs in {pod.needs for node in cluster.nodes for pod in node.load.tasks}:
        selectors = (needs.node_selector, *(term.labels for term in needs.node_affinity or ()))
        keys.update(requirement.key for selector in selectors for requirement in selector)
    return frozenset(key for key in keys - {HOSTNAME, *ZONE_LABELS} if not is_type_label(key))


def is_type_label(key: str) -> bool:
    return key.startswith(_OF_THE_TYPE)


def _direct_group(name: str, nodes: Sequence[Node], part: Part, prices: Prices) -> Group:
    gpu_families, types = _gpu_families(nodes), {}
    without_gpus = not all(gpus_in(node.allocatable) for node in nodes)
    # The built-in prices are for Linux, and another model of GPU is not the same machine.
    for kind in prices.on_offer(part.architecture) if nodes[0].labels.get(_OS, "linux") == "linux" else ():
        if _family(kind.name) in gpu_families if NVIDIA_GPU in kind.resources else without_gpus:
            types[kind.name] = structs.replace(kind, price=prices.in_market(kind.price or 0, spot=part.spot))
    types |= _running_types(nodes, prices)
    zones, market = _zones(nodes), Market.SPOT if part.spot else Market.ON_DEMAND
    offerings = (Offering(kind.name, zone, market, kind.price) for kind in types.values() for zone in zones or ("",))
    return Group(name, 0, zones=zones, types=tuple(types.values()), direct=True, offerings=tuple(offerings))


def _running_types(nodes: Iterable[Node], prices: Prices) -> dict[str, InstanceType]:
    """As the roomiest node of each type shows it, since a failed node may offer nothing."""

    def described(name: str, node: Node) -> InstanceType:
        labels = {key: value for key, value in node.labels.items() if is_type_label(key)}
        room = {CPU: 0, MEMORY: 0, **node.allocatable}
        return InstanceType(name, resources=room, labels=labels, price=prices.of(node), allocatable=room)

    models = {type_of(node): node for node in sorted(nodes, key=lambda node: node.size.cpus)}
    return {name: described(name, node) for name, node in sorted(models.items())}


def _gpu_families(nodes: Iterable[Node]) -> frozenset[str]:
    return frozenset(_family(type_of(node)) for node in nodes if gpus_in(node.allocatable))


def _family(name: str) -> str:
    return name.partition(".")[0]


def _zones(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(sorted(set(map(zone_of, nodes)) - {""}))
