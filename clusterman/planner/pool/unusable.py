"""Free room that is no headroom, because the scheduler puts no pods on its node."""

from collections.abc import Iterable
from typing import Final

from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.resources import RESOURCES, Resources
from clusterman.planner.pool.group_state import GroupState, node_size
from clusterman.planner.pool.members import Member, State

# Memory pressure is missing, because every pod that has requests tolerates it.
_CLOSING_TAINTS: Final = frozenset(
    f"node.kubernetes.io/{name}"
    for name in ("unreachable", "not-ready", "out-of-service", "network-unavailable", "disk-pressure", "pid-pressure")
)


def unusable_room(groups: Iterable[GroupState], policy: Policy) -> dict[str, Resources]:
    """By instance id. Such a node supplies only what its own pods need at the setpoint, since they count as demand."""
    found = {}
    # The cloud replaces the nodes that it has cordoned for an upgrade. Growth would make EKS skip its last phase.
    for group in (group for group in groups if not group.cloud.upgrading):
        beyond_target = group.excess - sum(m.instance.weight for m in group.not_serving if m.state is State.DRAINING)
        for member in filter(_takes_no_pods, group.members):
            if member.instance.weight <= beyond_target:
                beyond_target -= member.instance.weight
            elif member.node and (room := _free_room(member.node, policy)) != Resources():
                found[member.instance.id] = room
    return found


def _takes_no_pods(member: Member) -> bool:
    if member.state is State.SERVING:
        node = member.node
        if not (node and node.taints and any(taint.key in _CLOSING_TAINTS for taint in node.taints)):
            return False
    elif member.state not in (State.CORDONED, State.UNREADY):
        return False
    return not member.stale


def _free_room(node: Node, policy: Policy) -> Resources:
    size, used = node_size(node, policy), node.load.allocated
    if policy.exclude_daemonset_pods:
        used -= Resources.of(node.load.daemons)
    return Resources(*(max(size[name] - used[name] / policy.setpoint, 0.0) for name in RESOURCES))
