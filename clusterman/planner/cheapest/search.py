"""Searching for the best move. The solver proposes, the predicted scheduler judges, and small changes improve it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Final

from clusterman.planner.cheapest.kinds import Vector, covers, total
from clusterman.planner.cheapest.problem import Move, Problem, Trial
from clusterman.planner.cheapest.totals import Totals
from clusterman.planner.fit.prediction import Mover

_FILLS: Final = (0.99, 0.95, 0.89)
_VARIANTS: Final = (1,)
_MOST_REPAIRS: Final = 4
_MOST_SAVINGS_TRIED: Final = 8
_WORK_PER_TRIAL: Final = 60
_PATIENCE: Final = 150  # changes in a row that gain nothing
_CLEARLY_LESS: Final = 0.6  # several nodes lose more room between their pods than one does
_PAIR_SAVES: Final = 0.93
_LARGER_OF_PAIR: Final = 0.45
_PAIR_FILL: Final = 0.97
_LEAST_GAIN: Final = 1e-6


class Search:
    def __init__(self, problem: Problem, work: int) -> None:
        """`work` bounds the effort, in units of one node scored for one pod."""
        self._problem, self._totals = problem, Totals(problem)
        self._stop_at = problem.prediction.work + work
        self._trials: dict[Move, Trial | None] = {}
        self._dimensions = len(problem.names)
        self._draws = 1

    def best(self) -> Trial | None:
        """The move with the highest value in which every pod finds a place. None if no removal gains anything."""
        problem, best, floor = self._problem, None, 0.0
        if problem.pending:
            # The solver would fit many small nodes to one order of the pods, and the scheduler takes another.
            return self._repaired(Move(), -math.inf)
        for move in dict.fromkeys(map(self._totals.solve, _FILLS)):
            if move and (trial := self._repaired(move, floor - self._slack(move))):
                trial = self._tightened(trial)
                if problem.value(trial.move) > floor + _LEAST_GAIN:
                    best, floor = trial, problem.value(trial.move)
        return self._improved(best)

    def removing_all(self, floor: float) -> Trial | None:
        """The cheapest move that removes every candidate. None if its value would be `floor` or less."""
        trial = self._repaired(Move(tuple(range(len(self._problem.candidates)))), floor)
        return trial and self._tightened(trial)

    def _improved(self, best: Trial | None) -> Trial | None:
        """Change which nodes are removed: first each one alone, and then a few at a time."""
        problem, misses = self._problem, 0
        for changed in self._changes():
            if self._exhausted or misses > _PATIENCE:
                break
            move, floor = (best.move, problem.value(best.move)) if best else (Move(), 0.0)
            proposal = self._with_removals_changed(best, move, changed)
            misses += 1
            if trial := self._repaired(proposal, floor - self._slack(proposal)):
                trial = self._tightened(trial, floor)
                if problem.value(trial.move) > floor + _LEAST_GAIN:
                    best, misses = trial, 0
        return best

    def _changes(self) -> Iterator[set[int]]:
        """Candidates come most wasteful first, and those are drawn more often."""
        number = len(self._problem.candidates)
        yield from ({position} for position in range(number))
        while number > 1:
            yield {int(number * self._draw() ** 2) for _ in range(1 + int(4 * self._draw()))}

    def _with_removals_changed(self, best: Trial | None, move: Move, changed: set[int]) -> Move:
        """Some new nodes are dropped too, so that the repair can choose one node for their pods and the others."""
        drops = int(2.5 * self._draw()) + len(changed & set(move.remove)) if move.add else 0
        positions = {int(len(move.add) * self._draw()) for _ in range(drops)}
        return move.changed(list(changed ^ set(move.remove)), [move.add[position] for position in positions])

    def _repaired(self, move: Move, floor: float) -> Trial | None:
        """The move with as many new nodes as its pods turn out to need, unless its value falls to `floor`."""
        for _ in range(_MOST_REPAIRS + len(self._problem.pending) // 4):
            if self._problem.value(move) <= floor:
                return None
            trial = self._judge(move)
            repair = self._more_room(trial) if trial and trial.forecast.left else None
            if trial is None:
                repair = self._within_limits(move)
            elif not trial.forecast.left:
                return trial
            if repair is None:
                return None
            move = repair
        return None

    def _within_limits(self, move: Move) -> Move | None:
        """The move with the cheapest nodes that give back what its removals take from a limit, such as headroom."""
        problem = self._problem
        removed = [problem.candidates[position] for position in move.remove]
        offers = [problem.kinds[kind].offers[0] for kind in move.add]
        over = [(x, sum(map(x.removed, removed)) + sum(map(x.added, offers)) - x.most) for x in problem.limits]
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

    def _more_room(self, trial: Trial) -> Move | None:
        """Add a node for the pods that found none, or make a new node larger, whichever costs less."""
        kinds, move = self._problem.kinds, trial.move
        left = trial.forecast.left
        mask, wanted = -1, list[Mover]()
        for mover, refused in left:
            # Pods that need another kind of node, or each their own, wait for the next round.
            apart = mover.kind.rules.keeps_replicas_apart and any(other.kind is mover.kind for other in wanted)
            if not apart and (both := mask & self._totals.mask(mover.kind, refused)):
                mask, wanted = both, [*wanted, mover]
        while wanted and (added := self._cheapest(self._size(wanted), mask)) is None:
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
                larger = self._cheapest(self._size([*held, *wanted]), mask & self._mask(held, kind))
                if larger is not None and larger != kind:
                    options.append((kinds[larger].price - kinds[kind].price, move.changed(None, [kind], [larger])))
        untried = [option for option in options if option[1] not in self._trials]
        return min(untried or options[:1], key=lambda option: option[0])[1]

    def _tightened(self, trial: Trial, floor: float = -math.inf) -> Trial:
        """Make the new nodes cheaper for as long as every pod still finds a place, and that could pass `floor`."""
        while not self._exhausted:
            moves = [move for move in self._cheaper_moves(trial) if move not in self._trials or self._fits(move)]
            if not moves or self._problem.value(moves[0]) <= floor - self._slack(trial.move) / 2:
                break
            # The boldest, and a few from the rest of the range.
            step = max(len(moves) // _MOST_SAVINGS_TRIED, 1)
            found = (self._judge(move) for move in moves[::step][: _MOST_SAVINGS_TRIED + 1])
            better = next((each for each in found if each and not each.forecast.left), None)
            if better is None:
                break
            trial = better
        return trial

    def _cheaper_moves(self, trial: Trial) -> list[Move]:
        """One or two new nodes swapped for a cheaper one, or none, where the totals allow. The best come first."""
        kinds, move, placed = self._problem.kinds, trial.move, trial.forecast.placed
        loads = [self._size(placed.get(bin, [])) for bin in trial.bins]
        rooms = total((kinds[kind].room for kind in move.add), self._dimensions)
        spare = [room - load for room, load in zip(rooms, total(loads, self._dimensions), strict=True)]
        options: dict[Move, float] = {}
        nodes = range(len(move.add))
        for chosen in itertools.islice(itertools.chain(zip(nodes), itertools.combinations(nodes, 2)), 80):
            old = [move.add[node] for node in chosen]
            price, room = sum(kinds[k].price for k in old), total((kinds[k].room for k in old), self._dimensions)
            own = total((loads[node] for node in chosen), self._dimensions)
            least = tuple(amount - extra for amount, extra in zip(room, spare, strict=True))
            if max(least) <= 0:
                options[move.changed(None, old)] = price
            for size in (own, least, tuple((a + b) // 2 for a, b in zip(own, least, strict=True))):
                kind = self._cheapest(size, self._mask(placed.get(trial.bins[chosen[0]], []), old[0]))
                if kind is not None and kinds[kind].price < price - _LEAST_GAIN:
                    options[move.changed(None, old, [kind])] = price - kinds[kind].price
        self._problem.prediction.work += 20 * len(options) + 30 * len(nodes)
        return sorted(options, key=lambda option: -options[option])

    def _judge(self, move: Move) -> Trial | None:
        """The first run that leaves a pod without a place, or else the plain run."""
        if move not in self._trials:
            self._problem.prediction.work += _WORK_PER_TRIAL
            trial = self._problem.try_out(move)
            if trial and not trial.forecast.left and move.remove:
                variants = (self._problem.try_out(move, variant) for variant in _VARIANTS)
                trial = next((each for each in variants if each and each.forecast.left), trial)
            self._trials[move] = trial
        return self._trials[move]

    def _fits(self, move: Move) -> bool:
        trial = self._trials[move]
        return trial is not None and not trial.forecast.left

    def _cheapest(self, size: Vector, mask: int) -> int | None:
        cpu, memory = size[:2]
        for position, kind in enumerate(self._problem.kinds):
            if kind.room[0] >= cpu and kind.room[1] >= memory and mask >> position & 1 and covers(kind.room, size):
                return position
        return None

    def _several(self, movers: Sequence[Mover], mask: int, price: float) -> list[int]:
        """Smaller nodes of one kind that together hold the pods for clearly less than `price`, if there are any."""
        size, best = self._size(movers), list[int]()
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
        kinds, size, best, least = self._problem.kinds, self._size(movers), list[int](), price * _PAIR_SAVES
        for position, kind in enumerate(kinds):
            if kind.price >= least:
                break
            if mask >> position & 1 and kind.price >= price * _LARGER_OF_PAIR:
                held = _PAIR_FILL * min(room / amount for amount, room in zip(size, kind.room, strict=True) if amount)
                rest = self._cheapest(tuple(int(amount * (1 - held)) for amount in size), mask)
                if rest is not None and kind.price + kinds[rest].price < least:
                    best, least = [position, rest], kind.price + kinds[rest].price
        return best

    def _mask(self, movers: Sequence[Mover], kind: int) -> int:
        """The kinds that could take over these pods from a new node of this kind."""
        kinds, mask = self._problem.kinds, -1
        others = {each.zone for each in kinds} - {kinds[kind].zone}
        for pods in {mover.kind for mover in movers}:
            mask &= self._totals.mask(pods, filter(None, others) if pods.rules.wide_keys else ())
        return mask

    def _size(self, movers: Sequence[Mover]) -> Vector:
        return total((self._problem.sizes[mover.kind] for mover in movers), self._dimensions)

    def _slack(self, move: Move) -> float:
        """How much tightening might still gain."""
        return 0.1 * max((self._problem.kinds[kind].price for kind in move.add), default=0)

    @property
    def _exhausted(self) -> bool:
        return self._problem.prediction.work >= self._stop_at

    def _draw(self) -> float:
        """The next of a fixed sequence of numbers from 0 to 1."""
        self._draws = self._draws * 48_271 % 2_147_483_647
        return self._draws / 2_147_483_647
