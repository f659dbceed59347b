"""Which nodes to launch, and which to remove, so that every pod has a place. A move is one answer."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from clusterman.core.resources import CPU, MEMORY, PODS, TOLERANCE
from clusterman.planner.cheapest.kinds import NodeKind, Vector, for_any_order, node_kinds
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.making_room import RoomMaker
from clusterman.planner.fit.prediction import ZONE, Forecast, Mover, PodClass, Prediction, Rounds


class Candidate(Struct, eq=False):
    """A node that a move may remove."""

    bin: Bin
    worth: float  # its price, minus what its evictions count for
    movers: list[Mover]
    movable: dict[Mover, float] = {}  # those that may be evicted while the node stays, with what that counts for
    price: float = 0.0


class Enough(Struct, frozen=True):
    """Whatever a move saves above `saving` counts only for this share."""

    saving: float
    share: float


class Limit(Struct):
    """What the removed nodes and the new ones use of something must add up to no more than `most`."""

    most: float
    removed: Callable[[Candidate], float] = lambda candidate: 0
    added: Callable[[Offer], float] = lambda offer: 0
    each_first: float = 0  # for each pod that is evicted from a node that stays

    def used_by(self, removed: Sequence[Candidate], added: Sequence[Offer], first: int = 0) -> float:
        return sum(map(self.removed, removed)) + sum(map(self.added, added)) + self.each_first * first


class Move(Struct, frozen=True, cache_hash=True):
    """`remove` and `add` are sorted positions: in the problem's candidates, and in its kinds."""

    remove: tuple[int, ...] = ()
    add: tuple[int, ...] = ()
    first: tuple[Mover, ...] = ()  # evicted beforehand from candidates that stay, to make room there

    def changed(
        self, remove: Sequence[int] | None = None, without: Sequence[int] = (), add: Sequence[int] = ()
    ) -> "Move":
        kinds = [*self.add, *add]
        for kind in without:
            kinds.remove(kind)
        return Move(self.remove if remove is None else tuple(sorted(remove)), tuple(sorted(kinds)), self.first)


class Trial(Struct):
    """What the scheduler would make of a move."""

    move: Move
    offers: list[Offer]
    bins: list[Bin]  # one for each of the move's new nodes
    forecast: Forecast
    rounds: Rounds = ()  # those of the move's `first` pods that can be moved

    @property
    def first(self) -> list[Mover]:
        return sorted((mover for pods in self.rounds for mover in pods), key=lambda mover: mover.turn)


class Problem:
    def __init__(
        self,
        prediction: Prediction,
        offers: Sequence[Offer],
        *,
        pending: Sequence[Mover] = (),
        candidates: Sequence[Candidate] = (),
        staying: Sequence[Bin] = (),
        limits: Sequence[Limit] = (),
        zone_counts: Counter[str] | None = None,
        overlap: float = 0.0,
        enough: Enough | None = None,
        allows: Callable[[list[Candidate], list[tuple[Offer, str]]], bool] = lambda removed, added: True,
    ) -> None:
        """`staying` are the other nodes that can take pods. `zone_counts` has the pool's nodes, to break ties.

        A new node counts for `overlap` more than its price, as a share, for the time in which it runs beside the old.
        """
        self.prediction, self.pending, self.candidates, self.staying = prediction, pending, candidates, staying
        self.limits, self.overlap, self.enough = limits, overlap, enough
        self._homes = {mover: position for position, each in enumerate(candidates) for mover in each.movable}
        self._zone_counts, self._allows = zone_counts or Counter(), allows
        movers = [*pending, *(mover for candidate in candidates for mover in candidate.movers)]
        self.classes = list(dict.fromkeys(mover.kind for mover in movers))
        others = sorted({name for kind in self.classes for name in kind.requests} - {CPU, MEMORY, PODS})
        self.names = (CPU, MEMORY, PODS, *others)
        self.sizes: dict[PodClass, Vector] = {
            kind: tuple(kind.requests.get(name, 0) for name in self.names) for kind in self.classes
        }
        self.kinds: list[NodeKind] = node_kinds(offers, self.classes, self.names)
        self.kinds.sort(key=lambda kind: (kind.price, kind.room, self._zone_counts[kind.zone or ""]))
        if pending:
            self.kinds = for_any_order(self.kinds, Counter(mover.kind for mover in pending), self.sizes)

    def value(self, move: Move) -> float:
        """What the move gains, for an hour, if every pod finds a place."""
        new = sum(self.kinds[kind].price for kind in move.add) * (1 + self.overlap)
        first = sum(map(self.eviction_cost, self.first(move)))
        removed = [self.candidates[position] for position in move.remove]
        value = sum(each.worth for each in removed) - new - first
        if enough := self.enough:
            value -= max(sum(each.price for each in removed) - new - enough.saving, 0) * (1 - enough.share)
        return value

    def first(self, move: Move) -> list[Mover]:
        """The move's `first` pods, except those whose node it removes."""
        return [mover for mover in move.first if self._homes[mover] not in move.remove]

    def eviction_cost(self, mover: Mover) -> float:
        return self.candidates[self._homes[mover]].movable[mover]

    @contextmanager
    def without(self, movers: Sequence[Mover]) -> Iterator[None]:
        """Their nodes have the room that these pods use."""
        rooms = [(self.candidates[self._homes[mover]].bin, mover.kind.rules.needs.requests) for mover in movers]
        for bin, requests in rooms:
            bin.charge(requests, None, 1)
        yield
        for bin, requests in rooms:
            bin.charge(requests, None, -1)

    def try_out(self, move: Move, variant: int = 0, rounds: Rounds | None = None) -> Trial | None:
        """None if the move exceeds a limit. `rounds` are those of an earlier trial of the same move."""
        removed, added = [self.candidates[position] for position in move.remove], self.resolve(move)
        if added is None or not self._allows(removed, added) or self._narrows_a_spread(removed, added):
            return None
        offers = [offer for offer, _ in added]
        kept = [*self.staying, *(each.bin for n, each in enumerate(self.candidates) if n not in move.remove)]
        bins = [offer.bin(f"planned-{number}", zone, 0) for number, (offer, zone) in enumerate(added)]
        if rounds is None:
            maker = RoomMaker(self.prediction, kept, bins, [each.bin for each in removed], variants=1)
            rounds = maker.rounds([self.first(move)])
        for limit in self.limits:
            if (
                limit.used_by(removed, offers, sum(map(len, rounds)))
                > limit.most + abs(limit.most) * TOLERANCE + TOLERANCE
            ):
                return None
        movers = sorted([*self.pending, *(m for each in removed for m in each.movers)], key=lambda mover: mover.turn)
        return Trial(move, offers, bins, self.prediction.run(movers, kept, bins, variant, rounds), rounds)

    def _narrows_a_spread(self, removed: list[Candidate], added: list[tuple[Offer, str]]) -> bool:
        """The scheduler spreads pods only over zones that have nodes, so a zone's last node upholds their spread."""
        spread = [each for each in removed if any(mover.kind.spreads_over_zones for mover in each.movers)]
        if not spread:
            return False
        left = self._zone_counts + Counter(zone for _, zone in added)
        left.subtract(each.bin.labels.get(ZONE, "") for each in removed)
        return len(+left) < len(+self._zone_counts)

    def resolve(self, move: Move) -> list[tuple[Offer, str]] | None:
        """An offer and a zone for each new node. Among equal offers, it takes the zone that has the fewest nodes."""
        zones, used, added = self._zone_counts.copy(), Counter[Offer](), []
        for position in move.remove:
            zones[self.candidates[position].bin.labels.get(ZONE, "")] -= 1
        for kind in reversed(move.add):
            offers = [offer for offer in self.kinds[kind].offers if used[offer] < offer.most]
            if not offers:
                return None
            offer = min(offers, key=lambda offer: (zones[offer.zone_of_launch(used[offer])], used[offer]))
            added.append((offer, offer.zone_of_launch(used[offer])))
            zones[added[-1][1]] += 1
            used[offer] += 1
        return added[::-1]
