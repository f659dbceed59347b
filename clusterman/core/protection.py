"""What forbids draining a node. The planner asks, and a drain asks again before it acts."""

from clusterman.core.nodes import Node
from clusterman.core.policy import DrainMode


def protection_of(node: Node, mode: DrainMode) -> str | None:
    """What forbids draining this node. Wait mode evicts nothing, so there a protected pod only delays the drain."""
    if node.protection:
        return node.protection
    if node.cordoned:
        return "somebody has cordoned it"
    return None if mode is DrainMode.WAIT else node.load.protection
