"""Choosing the new nodes that a move still lacks."""

import math
from collections.abc import Container, Sequence
from typing import Final

from clusterman.planner.cheapest.kinds import Vector, covers, total
from clusterman.planner.cheapest.problem import Move, Problem, Trial
from clusterman.planner.cheapest.totals import Totals
from clusterman.planner.fit.prediction import Mover

_CLEARLY_LESS: Final = 0.6  # several nodes lose more room between their pods than one does
# A pair must cost no more than the first share of one node's price, and its larger node at least the second.
_PAIR_SAVES: Final = 0.93
_LARGER_OF_PAIR: Final = 0.45
_PAIR_FILL: Final = 0.97


class Repairs:
    """A mask is a set of the problem's kinds of node, as bits."""

    def __init__(self, problem: Problem, totals: Totals) -> None:
        self._problem, self._totals, self._dimensions = problem, totals, len(problem.names)

    def within_limits(self, move: Move) -> Move | None:
        """The move with the cheapest nodes that give back what its removals take from a limit, such as headroom."""
        problem = self._problem
        removed = [problem.candidates[position] for position in move.remove]
        offers = [problem.kinds[kind].offers[0] for kind in move.add]
        over = [(limit, limit.used_by(removed, offers) - limit.most) for limit in problem.limits]
        if all(amount <= 0 for _, amount in over):
            return None
        best, price = list[int](), math.inf
        for position, kind in enumerate(problem.kinds):
            if kind.price >= price:
                break
            each = [(amount, limit.added(kind.offers[0])) for limit, amount in over]
            number = max((math.ceil(amount / -added) for amount, added in each if added < 0 < amount), default=1)
            cost = kind.price * (number / _CLEARLY_LESS if number > 1 else 1)
            if cost < price and all(amount + number * added <= 0 for amount, added in each):
                best, price = [position] * number, cost
        return move.changed(add=best) if best else None

    def more_room(self, trial: Trial, tried: Container[Move]) -> Move | None:
        """Add a node for the pods that found none, or make a new node larger, whichever costs less."""
        kinds, move = self._problem.kinds, trial.move
        left = trial.forecast.left
        mask, wanted = -1, list[Mover]()
        for mover, refused in left:
            # Pods that need another kind of node, or each their own, wait for the next round.
            apart = mover.kind.rules.keeps_replicas_apart and any(other.kind is mover.kind for other in wanted)
            if not apart and (both := mask & self._totals.mask(mover.kind, refused)):
                mask, wanted = both, [*wanted, mover]
        while wanted and (added := self.cheapest(self.size(wanted), mask)) is None:
            wanted = wanted[: len(wanted) * 2 // 3]
        if not wanted or added is None:
            return None
        price = kinds[added].price
        new = (
            self._several(wanted, mask, price) or (self._problem.pending and self._pair(wanted, mask, price)) or [added]
        )
        options = [(sum(kinds[kind].price for kind in new), move.changed(add=new))]
        if not any(mover.kind.rules.keeps_replicas_apart for mover in wanted):
            for kind, bin in zip(move.add, trial.bins, strict=True):
                held = trial.forecast.placed.get(bin, [])
                larger = self.cheapest(self.size([*held, *wanted]), mask & self.mask(held, kind))
                if larger is not None and larger != kind:
                    options.append((kinds[larger].price - kinds[kind].price, move.changed(None, [kind], [larger])))
        untried = [option for option in options if option[1] not in tried]
        return min(untried or options[:1], key=lambda option: option[0])[1]

    def node_for(self, mover: Mover) -> int | None:
        return self.cheapest(self.size([mover]), self._totals.mask(mover.kind))

    def fewer_removals(self, trial: Trial) -> Move | None:
        """The move without the nodes whose pods found no place."""
        origins = {mover.origin.name for mover, _ in trial.forecast.left if mover.origin}
        rest = [
            position for position in trial.move.remove if self._problem.candidates[position].bin.name not in origins
        ]
        return trial.move.changed(rest) if rest else None

    def cheapest(self, size: Vector, mask: int) -> int | None:
        cpu, memory = size[:2]
        for position, kind in enumerate(self._problem.kinds):
            if kind.room[0] >= cpu and kind.room[1] >= memory and mask >> position & 1 and covers(kind.room, size):
                return position
        return None

    def mask(self, movers: Sequence[Mover], kind: int) -> int:
        """The kinds that could take over these pods from a new node of this kind."""
        kinds, mask = self._problem.kinds, -1
        others = {each.zone for each in kinds} - {kinds[kind].zone}
        for pods in {mover.kind for mover in movers}:
            mask &= self._totals.mask(pods, filter(None, others) if pods.rules.wide_keys else ())
        return mask

    def size(self, movers: Sequence[Mover]) -> Vector:
        return total((self._problem.sizes[mover.kind] for mover in movers), self._dimensions)

    def _several(self, movers: Sequence[Mover], mask: int, price: float) -> list[int]:
        """Smaller nodes of one kind that together hold the pods for clearly less than `price`, if there are any."""
        size, best = self.size(movers), list[int]()
        largest = tuple(map(max, zip(*(self._problem.sizes[mover.kind] for mover in movers), strict=True)))
        price *= _CLEARLY_LESS
        for position, kind in enumerate(self._problem.kinds):
            if 2 * kind.price >= price:
                break
            if mask >> position & 1 and covers(kind.room, largest):
                number = max(-(-amount // room) for amount, room in zip(size, kind.room, strict=True) if amount)
                if number * kind.price < price:
                    best, price = [position] * number, number * kind.price
        return best

    def _pair(self, movers: Sequence[Mover], mask: int, price: float) -> list[int]:
        """A large node and a small one, where the pods fall between two sizes and the larger costs `price`."""
        kinds, size, best, least = self._problem.kinds, self.size(movers), list[int](), price * _PAIR_SAVES
        for position, kind in enumerate(kinds):
            if kind.price >= least:
                break
            if mask >> position & 1 and kind.price >= price * _LARGER_OF_PAIR:
                held = _PAIR_FILL * min(room / amount for amount, room in zip(size, kind.room, strict=True) if amount)
                rest = self.cheapest(tuple(int(amount * (1 - held)) for amount in size), mask)
                if rest is not None and kind.price + kinds[rest].price < least:
                    best, least = [position, rest], kind.price + kinds[rest].price
        return best
