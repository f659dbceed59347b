"""The pool's nodes as the scheduler would see them while some are drained."""

import itertools
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from clusterman.core.pods import Pod
from clusterman.core.resources import CPU, MEMORY
from clusterman.planner.cluster.lent_room import LentRoom
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.making_room import RoomMaker
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.fit.prediction import ZONE, Forecast, Mover, Prediction, Rounds
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.safety import pods_to_move

# The scheduler prefers the emptiest nodes, so in a large pool the others hardly matter.
_MOST_DESTINATIONS: Final = 36
MOST_CANDIDATES: Final = 36  # of one search. Those that stay are destinations too
_MOST_ORDERS: Final = 12
_VARIANTS: Final = 3


class FirstPod(NamedTuple):
    """A pod that is still to be evicted from a node that stays."""

    host: Member
    pod: Pod
    round: int


class Layout:
    def __init__(self, pool: PoolState, *, across_pools: bool = False) -> None:
        self._pool, self._state = pool, PackingState(pool.snapshot.cluster)
        self.lent = LentRoom(pool, self._state)
        # By instance id, or by name for another pool's node.
        self.bins: dict[str, Bin] = {bin.name: bin for bin in self.lent.able_to_take(None)} if across_pools else {}
        for group in pool.groups.values():
            for member in group.serving:
                if not member.stale:
                    self.add(member)
        zones = {zone: {ZONE: zone} for group in pool.groups.values() for zone in group.cloud.zones}
        self.prediction = Prediction(self._state, zones)

    def add(self, member: Member) -> None:
        """As a node that takes pods, with the pending pods that are expected on it."""
        if member.node and member.instance.id not in self.bins:
            bin = self.bins[member.instance.id] = self.lent.bin_of(member.node, member.group)
            for pod in self._pool.demand.reserved.get(member.instance.id, ()):
                self._state.place(pod, pod.needs_with_companion, bin)

    def movers(self, members: Sequence[Member]) -> list[Mover]:
        moving = [(pod, m.node) for m in members if m.node for pod in pods_to_move(self._pool.policy, m)]
        return self.prediction.movers([pod for pod, _ in moving], {pod.uid: node for pod, node in moving})

    def evictions(self, members: Sequence[Member], first: Sequence[FirstPod] = ()) -> tuple[list[Mover], Forecast]:
        """An order in which to evict the members' pods, and where the scheduler would then put them.

        The order is all that we control. A workload that finds no place goes earlier in the next try.
        The `first` pods leave nodes that stay, before any other.
        """
        movers, bins = self.movers(members), self._staying(members, first)
        rounds = self.rounds(members, first)
        ranks = {kind: float(rank) for rank, kind in enumerate(dict.fromkeys(mover.kind for mover in movers))}
        tries = []
        for _ in range(_MOST_ORDERS):
            runs = (self.prediction.run(movers, bins, (), variant, rounds) for variant in range(_VARIANTS))
            plain = next(runs)
            failures = [run for run in (plain, *(() if plain.left else runs)) if run.left]
            tries.append(((len(plain.left), len(failures)), movers, plain))
            if not failures:
                break
            for kind in {mover.kind for mover, _ in failures[0].left} & ranks.keys():
                ranks[kind] = ranks[kind] / 2 - 1
            movers = sorted(movers, key=lambda mover: (ranks[mover.kind], mover.turn))
        return min(tries, key=lambda each: each[0])[1:]

    def rounds(self, members: Sequence[Member], first: Sequence[FirstPod]) -> Rounds:
        """Those of the `first` pods that can be moved while the members still take pods."""
        if not first:
            return ()
        origins = {each.pod.uid: each.host.node for each in first if each.host.node}
        movers = self.prediction.movers([each.pod for each in first], origins)
        numbers = {each.pod.uid: each.round for each in first}
        wanted = [[m for m in movers if numbers[m.pod.uid] == number] for number in sorted(set(numbers.values()))]
        leaving = [self.bins[member.instance.id] for member in members]
        return RoomMaker(self.prediction, self._staying(members, first), (), leaving, variants=0).rounds(wanted)

    def _staying(self, members: Sequence[Member], first: Sequence[FirstPod]) -> list[Bin]:
        bins = self.destinations({member.instance.id for member in members}, _MOST_DESTINATIONS + MOST_CANDIDATES)
        return list(dict.fromkeys([*bins, *(self.bins[each.host.instance.id] for each in first)]))

    def destinations(self, without: Collection[str], most: int = _MOST_DESTINATIONS) -> list[Bin]:
        """The emptiest nodes, taken in turn from each group and zone, since some pods can use only one."""
        queues: dict[tuple[str, str], list[Bin]] = {}
        for bin in sorted((bin for instance, bin in self.bins.items() if instance not in without), key=_fullness):
            queues.setdefault((bin.group, bin.labels.get(ZONE, "")), []).append(bin)
        in_turn = (bin for row in itertools.zip_longest(*queues.values()) for bin in row if bin)
        varied = list(itertools.islice(in_turn, most // 2))
        emptiest = sorted((bin for queue in queues.values() for bin in queue), key=_fullness)
        return list(dict.fromkeys([*varied, *emptiest]))[:most]


def _fullness(bin: Bin) -> tuple[float, str]:
    return -min(bin.free.get(name, 0) / (bin.allocatable.get(name) or 1) for name in (CPU, MEMORY)), bin.name
