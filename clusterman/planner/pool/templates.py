"""What a group's next node will look like: its live nodes, or else the last ones seen, or else the catalogue."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.departures import EXCLUSION_LABEL
from clusterman.core.groups import Group, InstanceType
from clusterman.core.memory import DaemonPod, GroupMemory, Template
from clusterman.core.nodes import Levels, Node, NumaZone
from clusterman.core.pods import Role
from clusterman.core.policy import Policy
from clusterman.core.resources import CPU, DISK, MEMORY, PODS
from clusterman.core.selectors import HOSTNAME, OS_LABELS, ZONE_ID_LABEL, ZONE_LABELS, Labels, Taint
from clusterman.planner.pool.devices import measured_devices, promised_devices, usable_templates, with_gpu_driver
from clusterman.planner.pool.members import Member, State, is_lasting

_KUBELET_DEFAULT_PODS: Final = 110
_USABLE: Final = (State.SERVING, State.DRAINING, State.CORDONED, State.INTERRUPTED)


def remembered_templates(group: Group, memory: GroupMemory, policy: Policy) -> tuple[Template, ...]:
    return tuple(
        structs.replace(
            template,
            labels={**template.labels, **_known_labels(group)},
            taints=_lasting(template.taints, policy),
            zone_ids={**template.zone_ids, **group.zone_ids},
        )
        for template in usable_templates(group, memory)
    )


def live_templates(
    group: Group, members: Sequence[Member], remembered: Sequence[Template], policy: Policy
) -> tuple[Template, ...]:
    """One for each instance type that has a working node."""
    usable = [member for member in members if member.state in _USABLE and member.node and member.node.allocatable]
    by_type: dict[str, list[Member]] = {}
    for member in [member for member in usable if not member.replace_cause] or usable:
        by_type.setdefault(member.instance.type, []).append(member)
    templates = []
    for instance_type, all_peers in by_type.items():
        peers = [member for member in all_peers if not member.instance.drift] or all_peers
        nodes = [member.node for member in peers if member.node]
        # The newest shows the current launch settings, unless its DaemonSet pods have not arrived yet.
        model = max(nodes, key=lambda node: (node.created, node.name))
        daemons = model if model.load.daemons else max(nodes, key=lambda node: (bool(node.load.daemons), node.name))
        # A taint that only some nodes carry was put there by somebody, not by the launch.
        taints = {taint for taint in model.taints if is_lasting(taint, policy)}
        if taints:
            taints = taints.intersection(*(node.taints for node in nodes))
        # The same goes for a taint that the group's nodes did not have before.
        for earlier in remembered:
            if earlier.instance_type == instance_type:
                taints &= {*earlier.taints, *group.taints}
        advertised = {name: amount for name, amount in model.allocatable.items() if amount}
        labels = {key: value for key, value in model.labels.items() if key not in (HOSTNAME, EXCLUSION_LABEL)}
        if peers[0].instance.drift:
            labels |= _known_labels(group) | {k: v for k, v in group.labels.items() if k != policy.node_label_key}
        templates.append(
            Template(
                instance_type=instance_type,
                weight=next(member.instance.weight for member in peers if member.node is model),
                labels=labels,
                taints=tuple(sorted(taints)),
                allocatable=promised_devices(group, instance_type, remembered) | advertised,
                overhead=daemons.load.daemons,
                ports=tuple(port for pod in daemons.pods if pod.role is Role.DAEMON for port in pod.needs.ports),
                daemons=tuple(DaemonPod(pod.namespace, pod.labels) for pod in daemons.pods if pod.role is Role.DAEMON),
                numa_zones=_emptied_zones(model),
                devices=measured_devices(model, instance_type, remembered),
                zone_ids=_zone_ids(group, usable) if ZONE_ID_LABEL in labels else {},
            )
        )
    return smallest_first(templates)


def catalogue_templates(group: Group, policy: Policy) -> tuple[Template, ...]:
    """Optimistic: nothing is reserved and unknown amounts are enough. So one node is launched, and then measured."""
    return smallest_first([catalogue_template(group, kind, policy) for kind in group.types or (InstanceType(""),)])


def catalogue_template(group: Group, kind: InstanceType, policy: Policy) -> Template:
    allocatable = {PODS: _KUBELET_DEFAULT_PODS, **kind.resources, **group.resources}
    labels = {**dict.fromkeys(OS_LABELS, "linux"), **kind.labels, policy.node_label_key: policy.pool}
    if architecture := labels.get("kubernetes.io/arch"):
        labels["beta.kubernetes.io/arch"] = architecture
    if group.zones:
        labels |= dict.fromkeys(ZONE_LABELS, group.zones[0])
    if group.zone_ids:
        labels[ZONE_ID_LABEL] = min(group.zone_ids.values())
    labels |= group.cloud_labels
    return Template(
        instance_type=kind.name,
        weight=kind.weight,
        labels={**labels, **group.labels, **({policy.node_label_key: policy.pool} if group.direct else {})},
        taints=_lasting(group.taints, policy),
        allocatable=with_gpu_driver(allocatable),
        unknown=tuple(name for name in (CPU, MEMORY, DISK) if name not in allocatable),
        zone_ids=group.zone_ids,
    )


def _known_labels(group: Group) -> dict[str, str]:
    """Those that a new node gets, whatever an earlier one had."""
    return {key: group.labels.get(key, value) for key, value in group.cloud_labels.items()}


def _lasting(taints: Iterable[Taint], policy: Policy) -> tuple[Taint, ...]:
    return tuple(taint for taint in taints if is_lasting(taint, policy))


def _zone_ids(group: Group, members: Iterable[Member]) -> Labels:
    labelled = ((m.instance.zone, m.node.labels.get(ZONE_ID_LABEL)) for m in members if m.node)
    return {**group.zone_ids, **{zone: zone_id for zone, zone_id in labelled if zone_id}}


def smallest_first(templates: list[Template]) -> tuple[Template, ...]:
    def size(template: Template) -> tuple[int, int, str]:
        return template.allocatable.get(CPU, 0), template.allocatable.get(MEMORY, 0), template.instance_type

    return tuple(sorted(templates, key=size))


def _emptied_zones(node: Node) -> tuple[NumaZone, ...]:
    def emptied(levels: Levels) -> Levels:
        return structs.replace(levels, available=levels.allocatable)

    zones = node.numa_zones if node.single_numa_node else ()
    return tuple(NumaZone(zone.name, {name: emptied(levels) for name, levels in zone.levels.items()}) for zone in zones)
