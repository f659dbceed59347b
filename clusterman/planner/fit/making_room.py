"""Which pods can leave a node that stays, and in what order. One may move into the room that another has left."""

from collections.abc import Iterator, Sequence
from typing import Final

from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.prediction import Forecast, Mover, Prediction, Rounds

_MOST_ROUNDS: Final = 3  # each takes a cycle


class RoomMaker:
    def __init__(
        self, prediction: Prediction, staying: Sequence[Bin], new: Sequence[Bin], leaving: Sequence[Bin], variants: int
    ) -> None:
        """The `leaving` nodes have no taint yet, so they still attract pods.

        A pod must also move in `variants` runs of the scheduler that have some chance in them.
        """
        self._prediction, self._old, self._new, self._leaving = prediction, [*staying, *leaving], new, leaving
        self._variants = variants

    def rounds(self, wanted: Rounds) -> Rounds:
        """The pods that would move to another node that stays. One that cannot yet is tried in the next round."""
        rounds, left, later = list[list[Mover]](), list[Mover](), list(wanted)
        while len(rounds) < _MOST_ROUNDS:
            left = sorted([*left, *(later.pop(0) if later else ())], key=lambda mover: mover.turn)
            if moving := self._moving(left, rounds):
                rounds.append(moving)
                left = [mover for mover in left if mover not in moving]
            elif not later:
                break
        return rounds

    def _moving(self, movers: list[Mover], earlier: Rounds) -> list[Mover]:
        while movers:
            outcomes = map(self._moved, self._forecasts(movers, earlier))
            if (moved := next((each for each in outcomes if not each.issuperset(movers)), None)) is None:
                break
            movers = [mover for mover in movers if mover in moved]
        return movers

    def _forecasts(self, movers: list[Mover], earlier: Rounds) -> Iterator[Forecast]:
        """A pod that is slow to stop keeps its room meanwhile. One that stops at once may be put back there."""
        yield self._prediction.run(movers, self._old, self._new, first=earlier)
        for variant in range(1 + self._variants):
            yield self._prediction.run((), self._old, self._new, variant, [*earlier, movers])

    def _moved(self, forecast: Forecast) -> set[Mover]:
        return {
            mover
            for bin, movers in forecast.placed.items()
            if bin not in self._leaving
            for mover in movers
            if mover.origin is None or mover.origin.name != bin.name
        }
