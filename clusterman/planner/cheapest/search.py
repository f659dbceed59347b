"""Searching for the best move. The solver proposes, the predicted scheduler judges, and small changes improve it."""

import itertools
import math
from collections.abc import Iterator
from typing import Final

from msgspec import structs

from clusterman.planner.cheapest.kinds import total
from clusterman.planner.cheapest.problem import Move, Problem, Trial
from clusterman.planner.cheapest.repairs import Repairs
from clusterman.planner.cheapest.stranded import pods_in_the_way
from clusterman.planner.cheapest.totals import Totals

_FILLS: Final = (0.99, 0.95, 0.89)
_MOST_REPAIRS: Final = 4
_MOST_SAVINGS_TRIED: Final = 8
_WORK_PER_TRIAL: Final = 60
_SHARE_MOVED: Final = 0.6  # of the pods in the way, in one change
_SHARE_WITH_NODE: Final = 0.4  # of those changes
_PATIENCE: Final = 400  # changes in a row that gain nothing
_LEAST_GAIN: Final = 1e-6


class Search:
    def __init__(self, problem: Problem, work: int, variants: int = 1) -> None:
        """`work` bounds the effort, in units of one node scored for one pod.

        A removal must also work in `variants` runs of the scheduler that have some chance in them.
        """
        self._problem, self._totals = problem, Totals(problem)
        self._repairs = Repairs(problem, self._totals)
        self._stop_at = problem.prediction.work + work
        self._trials: dict[Move, Trial | None] = {}
        self._dimensions = len(problem.names)
        self._draws, self._variants = 1, range(1, variants + 1)
        self._in_the_way = pods_in_the_way(problem)

    def best(self) -> Trial | None:
        """The move with the highest value in which every pod finds a place. None if no removal gains anything."""
        if self._problem.pending:
            # The solver would fit many small nodes to one order of the pods, and the scheduler takes another.
            return self._repaired(Move(), -math.inf)
        best = self._solved(self._totals, None)
        if self._in_the_way and not self._exhausted:
            best = self._solved(Totals(self._problem, self._in_the_way), best)
        return self._improved(best)

    def _solved(self, totals: Totals, best: Trial | None) -> Trial | None:
        """The solver's best move, if it is better than `best`."""
        problem = self._problem
        floor = problem.value(best.move) if best else 0.0
        for move in dict.fromkeys(map(totals.solve, _FILLS)):
            if best and self._exhausted:
                break
            if move and (trial := self._repaired(move, floor - self._slack(move), may_shrink=True)):
                trial = self._tightened(trial)
                if problem.value(trial.move) > floor + _LEAST_GAIN:
                    best, floor = trial, problem.value(trial.move)
        return best

    def completed(self, move: Move, floor: float) -> Trial | None:
        """The move with the cheapest new nodes that it needs. None if its value would be `floor` or less."""
        trial = self._repaired(move, floor)
        return trial and self._tightened(trial)

    def _improved(self, best: Trial | None) -> Trial | None:
        """Change which nodes are removed: first each one alone, and then a few at a time."""
        problem, misses = self._problem, 0
        for changed in self._changes():
            if self._exhausted or misses > _PATIENCE:
                break
            move, floor = (best.move, problem.value(best.move)) if best else (Move(), 0.0)
            proposal = self._with_removals_changed(best, move, changed)
            if self._in_the_way and self._draw() < 0.5:
                proposal = self._making_room(proposal)
            misses += 1
            if trial := self._repaired(proposal, floor - self._slack(proposal)):
                trial = self._tightened(trial, floor)
                if problem.value(trial.move) > floor + _LEAST_GAIN:
                    best, misses = trial, 0
        return best

    def _making_room(self, move: Move) -> Move:
        """Full nodes cannot exchange pods until one has left, so it may add a small node for that one."""
        first = tuple(mover for mover in self._in_the_way if mover in move.first or self._draw() < _SHARE_MOVED)
        move = structs.replace(move, first=first)
        if not first or self._draw() >= _SHARE_WITH_NODE:
            return move
        kind = self._repairs.node_for(first[int(len(first) * self._draw())])
        return move if kind is None else move.changed(add=[kind])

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

    def _repaired(self, move: Move, floor: float, *, may_shrink: bool = False) -> Trial | None:
        """The move with as many new nodes as its pods turn out to need, unless its value falls to `floor`.

        With `may_shrink`, the nodes whose pods are still left after that are kept instead.
        """
        rounds = _MOST_REPAIRS + len(self._problem.pending) // 4
        for number in range(rounds * (1 + may_shrink)):
            if self._problem.value(move) <= floor:
                return None
            trial = self._judge(move)
            repair = self._repairs.more_room(trial, self._trials) if trial and trial.forecast.left else None
            if trial is None:
                repair = self._repairs.within_limits(move)
            elif not trial.forecast.left:
                return trial
            elif may_shrink and (repair is None or number >= rounds - 1):
                repair = self._repairs.fewer_removals(trial)
            if repair is None:
                return None
            move = repair
        return None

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
        return self._with_fewer_first(trial, floor)

    def _with_fewer_first(self, trial: Trial, floor: float) -> Trial:
        """Leave those pods where they are whose room turns out not to be needed."""
        first = trial.first
        if not trial.move.first or self._problem.value(structs.replace(trial.move, first=())) <= floor:
            return trial
        trial = structs.replace(trial, move=structs.replace(trial.move, first=tuple(first)))
        for unneeded in (first, *([mover] for mover in reversed(first))) if first else ():
            rest = tuple(mover for mover in trial.first if mover not in unneeded)
            if (fewer := self._judge(structs.replace(trial.move, first=rest))) and not fewer.forecast.left:
                trial = structs.replace(fewer, move=structs.replace(fewer.move, first=tuple(fewer.first)))
        return trial

    def _cheaper_moves(self, trial: Trial) -> list[Move]:
        """One or two new nodes swapped for a cheaper one, or none, where the totals allow. The best come first."""
        kinds, move, placed = self._problem.kinds, trial.move, trial.forecast.placed
        loads = [self._repairs.size(placed.get(bin, [])) for bin in trial.bins]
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
                kind = self._repairs.cheapest(size, self._repairs.mask(placed.get(trial.bins[chosen[0]], []), old[0]))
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
                variants = (self._problem.try_out(move, variant, trial.rounds) for variant in self._variants)
                trial = next((each for each in variants if each and each.forecast.left), trial)
            self._trials[move] = trial
        return self._trials[move]

    def _fits(self, move: Move) -> bool:
        trial = self._trials[move]
        return trial is not None and not trial.forecast.left

    def _slack(self, move: Move) -> float:
        """How much tightening might still gain."""
        first = sum(map(self._problem.eviction_cost, self._problem.first(move)))
        return 0.1 * max((self._problem.kinds[kind].price for kind in move.add), default=0) + first / 2

    @property
    def _exhausted(self) -> bool:
        return self._problem.prediction.work >= self._stop_at

    def _draw(self) -> float:
        """The next of a fixed sequence of numbers from 0 to 1."""
        self._draws = self._draws * 48_271 % 2_147_483_647
        return self._draws / 2_147_483_647
