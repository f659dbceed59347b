"""Which node belongs to an instance."""

from collections.abc import Callable, Iterable, Sequence
from typing import Final, TypeVar

from clusterman.core.groups import Instance
from clusterman.core.nodes import Node

# Launch times come from the cloud's clock, and listings lag behind launches.
CLOCK_SLACK_SECONDS: Final = 60
_T = TypeVar("_T")


class NodeFinder:
    """Finds an instance's node by provider id; by address only among nodes that have no provider id."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        nodes = tuple(nodes)
        self._by_id = {node.instance_id: node for node in nodes if node.instance_id is not None}
        self._by_address: dict[str, Node] = {}
        self.contested: set[str] = set()  # nodes that share an instance with another node
        if len(self._by_id) == len(nodes):  # the usual case, which every pool of a cluster pays for in every cycle
            return
        self._by_id = {}
        for node in nodes:
            if node.instance_id is not None:
                self._claim(self._by_id, node.instance_id, node)
            else:
                for address in set(node.addresses):
                    self._claim(self._by_address, address, node)

    def _claim(self, index: dict[str, Node], key: str, node: Node) -> None:
        rival = index.setdefault(key, node)
        if rival is not node:
            index[key] = max(node, rival, key=lambda node: (node.ready, node.created, node.name))
            if rival.ready and node.ready:
                self.contested.add(index[key].name)

    def find(self, instance: Instance) -> Node | None:
        return self._by_id.get(instance.id) or self._by_address.get(instance.address or "")


def once_per_listing(build: Callable[[Sequence[Node]], _T]) -> Callable[[Sequence[Node]], _T]:
    """Keeps the latest result, since the pools of a process often decide from the very same tuple of nodes."""
    latest: tuple[Sequence[Node], _T] | None = None

    def built(nodes: Sequence[Node]) -> _T:
        nonlocal latest
        if (found := latest) is None or found[0] is not nodes:
            found = latest = nodes, build(nodes)
        return found[1]

    return built


finder_of = once_per_listing(NodeFinder)
