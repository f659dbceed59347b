"""Pods below `pod_priority_cutoff`. They use room that nothing else wants, and the scheduler preempts them."""

import functools
from collections.abc import Callable, Sequence

from msgspec import structs

from clusterman.core.matching import once_per_listing
from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import NO_CONTROLLER, Needs, Pod, Role

_NOTHING = Needs()


def is_filler(pod: Pod, cutoff: int | None) -> bool:
    return cutoff is not None and pod.priority < cutoff and pod.role is not Role.DAEMON


def is_expendable(filler: Pod) -> bool:
    """A pod with no PriorityClass has priority 0, so only a lower one shows that its owner accepts losing it."""
    return filler.priority < 0


def set_filler_aside(cluster: Cluster, cutoff: int) -> Cluster:
    """The cluster as the planner sees it: running filler asks for nothing, and is no task."""
    return structs.replace(cluster, nodes=_setting_aside(cutoff)(cluster.nodes))


@functools.lru_cache(maxsize=4)
def _setting_aside(cutoff: int) -> Callable[[Sequence[Node]], tuple[Node, ...]]:
    return once_per_listing(lambda nodes: tuple(_set_aside(node, cutoff) for node in nodes))


def _set_aside(node: Node, cutoff: int) -> Node:
    if not any(pod.priority < cutoff for pod in node.pods):
        return node
    pods = (
        structs.replace(_unprotected(pod), role=Role.FILLER, needs=_NOTHING, companion=())
        if is_filler(pod, cutoff)
        else pod
        for pod in node.pods
    )
    return structs.replace(node, pods=tuple(pods))


def with_evictable_filler(node: Node, cutoff: int | None) -> Node:
    """The node as a drain sees it: its filler is evicted like any task."""
    if cutoff is None:
        return node
    return structs.replace(node, pods=tuple(_unprotected(pod) if is_filler(pod, cutoff) else pod for pod in node.pods))


def _unprotected(filler: Pod) -> Pod:
    """As in Cluster Autoscaler, the skip_nodes_with keys do not apply to it."""
    bare = filler.protection == NO_CONTROLLER and is_expendable(filler)
    return structs.replace(filler, protection=None if bare else filler.protection, safe_to_evict=True)
