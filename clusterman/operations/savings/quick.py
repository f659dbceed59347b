"""A good move for a fraction of the full search's work: the solver's answer, cut back until every pod has a place."""

from collections import Counter
from typing import Final

from clusterman.core.resources import add_to
from clusterman.planner.cheapest.problem import Move, Problem, Trial
from clusterman.planner.cheapest.totals import Totals
from clusterman.planner.fit.prediction import ZONE

_FILL: Final = 0.95
_CAREFUL_TRIES: Final = 3
_MOST_TRIES: Final = 6


def quick_move(problem: Problem) -> Trial | None:
    """The room on a node that stays is not lost, because the next search can use it."""
    move = Totals(problem).solve(_FILL)
    for tries in range(_MOST_TRIES):
        if move is None or problem.value(move) <= 0 or (trial := problem.try_out(move)) is None:
            return None
        if not trial.forecast.left:
            return trial
        staying = _staying(problem, trial, careful=tries < _CAREFUL_TRIES)
        move = Move(tuple(each for each in move.remove if each not in staying), move.add)
    return None


def _staying(problem: Problem, trial: Trial, *, careful: bool) -> set[int]:
    """The nodes of the pods that found no place. If `careful`, only as many as have room for the others in a zone."""
    positions = {candidate.bin.name: position for position, candidate in enumerate(problem.candidates)}
    rooms: dict[str | None, dict[str, int]] = {}
    staying = set()
    origins = Counter(mover.origin.name for mover, _ in trial.forecast.left if mover.origin)
    for mover, _ in sorted(
        trial.forecast.left, key=lambda left: -origins[left[0].origin.name if left[0].origin else ""]
    ):
        assert mover.origin is not None
        position, requests = positions[mover.origin.name], mover.kind.requests.items()
        room = rooms.setdefault(mover.origin.labels.get(ZONE), {})
        if position in staying:
            continue
        if careful and all(room.get(name, 0) >= amount for name, amount in requests):
            add_to(room, requests, -1)
        else:
            staying.add(position)
            add_to(room, problem.candidates[position].bin.free.items())
    return staying
