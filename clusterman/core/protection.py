"""What forbids draining a node. The planner asks, and a drain asks again before it acts."""

from collections.abc import Callable, Sequence
from typing import Final

from clusterman.core.nodes import Node
from clusterman.core.pods import DisruptionBudget, Pod, Role
from clusterman.core.policy import DrainMode, DrainPolicy

Covering = Callable[[Pod], Sequence[DisruptionBudget]]
_BUILT_IN_CONTROLLERS: Final = ("ReplicaSet/", "StatefulSet/", "Job/", "ReplicationController/")


def protection_of(node: Node, draining: DrainPolicy, covering: Covering | None = None) -> str | None:
    """What forbids draining this node. Wait mode evicts nothing, so there a protected pod only delays the drain."""
    if node.protection:
        return node.protection
    if node.cordoned:
        return "somebody has cordoned it"
    return None if draining.mode is DrainMode.WAIT else protection_by_pods(node, draining, covering)


def protection_by_pods(node: Node, draining: DrainPolicy, covering: Covering | None = None) -> str | None:
    if node.load.protection or not draining.skips_nodes:
        return node.load.protection
    evicted = node.load.tasks + node.load.filler
    causes = ((pod, pod_protection(pod, draining, covering)) for pod in evicted if not pod.terminating)
    return min((f"pod {pod.key} {cause}" for pod, cause in causes if cause), default=None)


def pod_protection(pod: Pod, draining: DrainPolicy, covering: Covering | None = None) -> str | None:
    """Why a pod must not be evicted. A drain does not read the budgets, so it leaves their rule to the planner."""
    if pod.protection or pod.safe_to_evict or pod.role is Role.DAEMON:
        return pod.protection
    if draining.skip_nodes_with_local_storage and pod.local_volume:
        return f"has the local volume {pod.local_volume} (draining.skip_nodes_with_local_storage)"
    if draining.skip_nodes_with_system_pods and pod.namespace == "kube-system" and covering and not covering(pod):
        return "is in kube-system and has no disruption budget (draining.skip_nodes_with_system_pods)"
    if draining.skip_nodes_with_custom_controller_pods and _has_custom_controller(pod):
        return f"belongs to {pod.owner}, a custom controller (draining.skip_nodes_with_custom_controller_pods)"
    return None


def _has_custom_controller(pod: Pod) -> bool:
    return not pod.owner.startswith(_BUILT_IN_CONTROLLERS) and "/" in pod.owner
