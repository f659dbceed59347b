"""Pods that tolerate the drain taint. The scheduler may put such a pod's replacement back on the draining node."""

from typing import Final

from msgspec import structs

from clusterman.core.nodes import DRAIN_TAINT, Node
from clusterman.core.pods import Pod, Role
from clusterman.core.resources import CPU, DISK, MEMORY, PODS
from clusterman.core.selectors import Taint, untolerated

_DRAIN_TAINTS: Final = (Taint(DRAIN_TAINT),)
_SMALL_SHARE: Final = 0.1


def tolerates_drain(pod: Pod) -> bool:
    return bool(pod.needs.tolerations) and not untolerated(_DRAIN_TAINTS, pod.needs.tolerations)


def may_end_with(node: Node, pod: Pod) -> bool:
    """Whether it is a small stateless pod, such as an operator. Its replacement does not keep the node."""
    return (
        tolerates_drain(pod)
        and pod.role is Role.SERVICE
        and not (pod.protection or pod.claims or pod.needs.claims)
        and all(
            name == PODS or (name in (CPU, MEMORY) and amount <= _SMALL_SHARE * node.allocatable.get(name, 0))
            for name, amount in pod.needs.requests
            if name != DISK
        )
    )


def has_returned(node: Node, pod: Pod) -> bool:
    """Whether it was created after the drain began. Evicting it would only bring another."""
    since = node.draining_since
    return since is not None and pod.created > since > 0 and not pod.terminating and may_end_with(node, pod)


def without_returned(node: Node, planned: frozenset[str]) -> Node:
    """A pod that the plan did not have is new too, whatever the API server's clock says."""
    stay = [p for p in node.pods if not (has_returned(node, p) or (p.uid not in planned and may_end_with(node, p)))]
    return node if len(stay) == len(node.pods) else structs.replace(node, pods=tuple(stay))
