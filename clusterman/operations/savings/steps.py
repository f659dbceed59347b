"""Takes every part through the two steps, within one allowance of work."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from clusterman.core.nodes import Cluster
from clusterman.operations.savings.converge import Converged, Converger
from clusterman.operations.savings.parts import Part, Supply, any_type, selected_labels, todays_groups
from clusterman.operations.savings.prices import Prices

# For the whole cluster, in the search's units. It bounds the time, and the same input gives the same answer.
_WORK_TO_PACK: Final = 1_500_000
_WORK_TO_CHANGE_TYPES: Final = 3_500_000
_SHARED_EQUALLY: Final = 0.3  # between the parts. The rest goes by their cost

Progress = Callable[[str, float], None]  # what is being done, and the share of everything that is done


class Steps:
    def __init__(self, cluster: Cluster, converger: Converger, prices: Prices, progress: Progress) -> None:
        self._cluster, self._converger, self._prices, self._progress = cluster, converger, prices, progress
        self._done = 0.0

    def take(self, today: Sequence[Part]) -> tuple[list[Converged], list[Converged]]:
        """Each part after packing, and after changing types."""
        prices, selected = self._prices, selected_labels(self._cluster)
        costs = [prices.total(part.nodes) for part in today]
        shares = [_SHARED_EQUALLY / len(today) + (1 - _SHARED_EQUALLY) * cost / sum(costs) for cost in costs]
        supplies = [todays_groups(part, prices) for part in today]
        packed = list(self._step("Packing today's groups", _WORK_TO_PACK, today, supplies, shares))
        parts = [each.part for each in packed]
        supplies = [any_type(part, prices, selected) for part in parts]
        return packed, list(self._step("Trying other types", _WORK_TO_CHANGE_TYPES, parts, supplies, shares))

    def _step(
        self, title: str, work: int, parts: Sequence[Part], supplies: Sequence[Supply], shares: Sequence[float]
    ) -> Iterator[Converged]:
        for part, supply, share in zip(parts, supplies, shares, strict=True):
            weight = share * work / (_WORK_TO_PACK + _WORK_TO_CHANGE_TYPES)
            report = functools.partial(self._report, f"{title}: {part.pool}", weight)
            result = self._converger.converge(self._cluster, part, supply, math.ceil(work * share), report)
            self._cluster, self._done = result.cluster, self._done + weight
            yield result

    def _report(self, doing: str, weight: float, share: float) -> None:
        self._progress(doing, self._done + weight * share)
