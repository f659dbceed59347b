"""The room that other pools lend to evicted pods, and the room that is promised to theirs."""

from collections.abc import Iterable, Sequence

from clusterman.core.lazy import cached_property
from clusterman.core.neighbours import Neighbours
from clusterman.core.nodes import CORDON_TAINT, DRAIN_TAINT, INTERRUPTED_TAINT, Node
from clusterman.core.pods import Pod
from clusterman.core.resources import Resources, add_to
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.pool.state import PoolState

_GOING = (DRAIN_TAINT, INTERRUPTED_TAINT, CORDON_TAINT)


def requests_of(pods: Iterable[Pod]) -> Resources:
    total: dict[str, int] = {}
    for pod in pods:
        add_to(total, pod.needs_with_companion.requests)
    return Resources.of(total)


def arriving(pool: PoolState) -> Resources:
    """What the pods request that other pools are moving onto this pool's nodes."""
    promises = pool.snapshot.neighbours.promises if pool.snapshot.neighbours else ()
    own = {member.name for member in pool.members()} if promises else ()
    return requests_of(pod for promise in promises if promise.node in own for pod in promise.pods)


def may_leave(pool: PoolState, pods: Sequence[Pod]) -> bool:
    """Whether the pods can count on other pools. One that names its pool would get a new node only there."""
    neighbours, key = pool.snapshot.neighbours, pool.policy.pool_label_key
    return bool(neighbours and neighbours.lenders) and not any(key in pod.labels for pod in pods)


class LentRoom:
    """For one packing state, in which it places the promised pods. Without other pools it is empty."""

    def __init__(self, pool: PoolState, state: PackingState) -> None:
        self._neighbours, self._cluster = pool.snapshot.neighbours or Neighbours(), pool.snapshot.cluster
        self._promised: dict[str, list[Pod]] = {}
        for promise in self._neighbours.promises:
            if node := self._nodes.get(promise.node):
                self._promised.setdefault(node.name, []).extend(promise.pods)
                for pod in promise.pods:
                    state.topology.place(pod, node)

    def bin_of(self, node: Node, group: str) -> Bin:
        """Without the room that is promised."""
        bin = Bin.of_node(node, group)
        for pod in self._promised.get(node.name, ()):
            bin.take(pod, pod.needs_with_companion)
        bin.placed.clear()
        return bin

    def able_to_take(self, pods: Sequence[Pod] | None) -> list[Bin]:
        """The bins of the pools that would not grow if all of the pods came to them. With None, those of every pool."""
        able = (bins for pool, bins in self.bins.items() if pods is None or self.has_spare(pool, pods))
        return [bin for bins in able for bin in bins]

    def has_spare(self, pool: str, pods: Sequence[Pod]) -> bool:
        placed = (pod for bin in self.bins[pool] for pod in bin.placed)
        return pool in self._spare and not self._spare[pool].short_of(requests_of((*placed, *pods)))

    @cached_property
    def bins(self) -> dict[str, list[Bin]]:
        """By pool, which is also each bin's `group`. The busiest come first, as they are the least likely to go."""
        return {
            pool: [self.bin_of(node, pool) for node in sorted(nodes, key=lambda node: -len(node.load.tasks))]
            for pool, nodes in self._lent.items()
        }

    @cached_property
    def _spare(self) -> dict[str, Resources]:
        """By pool: what further pods may request there without making it grow."""
        spare = {}
        for lender in self._neighbours.lenders:
            nodes = self._lent[lender.pool]
            # If it has lost a node since, it has less than it said.
            if lender.most is not None and len(nodes) == len(lender.nodes):
                promised = requests_of(pod for node in nodes for pod in self._promised.get(node.name, ()))
                spare[lender.pool] = lender.most - Resources.total(node.load.allocated for node in nodes) - promised
        return spare

    @cached_property
    def _lent(self) -> dict[str, list[Node]]:
        return {
            lender.pool: [
                node
                for node in map(self._nodes.get, lender.nodes)
                if node and node.ready and not any(taint.key in _GOING for taint in node.taints)
            ]
            for lender in self._neighbours.lenders
        }

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self._cluster.nodes}
