"""Where the pods of the nodes that a plan removes would be rescheduled."""

from collections.abc import Iterator, Sequence

from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.planner.cluster.lent_room import LentRoom, may_leave
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.pool.state import PoolState

_Move = tuple[Node, Sequence[Pod]]


class Placements:
    """Its state is the list of emptied nodes. The layout that follows from the list is built only when needed."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._emptied: list[_Move] = []
        self._layout: _Layout | None = None

    def copy(self) -> "Placements":
        other = Placements(self._pool)
        other._emptied = self._emptied.copy()
        return other

    def reuse_layout_of(self, original: "Placements") -> None:
        """A copy that has emptied no further node need not build the layout again."""
        if self._layout is None and len(self._emptied) == len(original._emptied):
            self._layout = original._layout

    def reschedule(self, node: Node, pods: Sequence[Pod]) -> str | None:
        """Take the node out and place `pods` on the others. If one does not fit, change nothing and say why."""
        if (pods or self._layout) and (problem := self._laid_out().vacate(node, pods)):
            return problem
        self._emptied.append((node, pods))
        return None

    def destinations(self, node: Node) -> dict[str, str]:
        """For an emptied node: the node that each of its tasks was placed on."""
        moved = {pod.uid for pod in node.load.tasks}
        return {pod.key: name for pod, name in self.moves() if pod.uid in moved}

    def moves(self) -> Iterator[tuple[Pod, str]]:
        """Each pod that has been placed, with its node."""
        layout = self._laid_out()
        return (
            (pod, bin.name) for bin in (*layout.bins.values(), *layout.borrowed) if not bin.gone for pod in bin.placed
        )

    def _laid_out(self) -> "_Layout":
        if self._layout is None:
            self._layout = _Layout(self._pool)
            for node, pods in self._emptied:
                self._layout.vacate(node, pods)
        return self._layout


class _Layout:
    """The nodes that take pods, with the pending pods that are expected on them."""

    def __init__(self, pool: PoolState) -> None:
        self._pool, self._packing = pool, PackingState(pool.snapshot.cluster)
        self._lent = LentRoom(pool, self._packing)
        self.borrowed: list[Bin] = []
        ranked = []
        for group in pool.groups.values():
            for member in group.serving:
                if node := member.node:
                    bin = self._lent.bin_of(node, group.id)
                    for pod in pool.demand.reserved.get(member.instance.id, ()):
                        self._packing.place(pod, pod.needs_with_companion, bin)
                    ranked.append((member.stale, -len(node.load.tasks), node.name, bin))
        # The nodes least likely to be removed come first, so that pods are seldom moved twice.
        self._order = BinList(entry[3] for entry in sorted(ranked, key=lambda entry: entry[:3]))
        self.bins = {bin.name: bin for bin in self._order.bins}

    def vacate(self, node: Node, pods: Sequence[Pod]) -> str | None:
        bin = self.bins.get(node.name) or Bin.of_node(node)
        moving = [*pods, *bin.placed]
        problem = self._packing.vacate(bin, moving, self._order)
        if problem and may_leave(self._pool, moving):
            # Once a drain has begun, it is too late to spare the other pool a new node.
            lent = self._lent.able_to_take(moving if node.draining_since is None else None)
            if lent and not self._packing.vacate(bin, moving, BinList((*self._order.bins, *lent))):
                self.borrowed += [each for each in lent if each.placed and each not in self.borrowed]
                return None
        return problem
