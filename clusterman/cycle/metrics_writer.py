"""Stores a pool's metrics. Those about its groups are large and seldom change, so they are not stored every time."""

import itertools
from collections.abc import Iterator

from clusterman.core.group_metrics import REPEAT_SECONDS
from clusterman.core.metrics import Sample
from clusterman.core.record import PoolId
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.group_samples import group_samples_of
from clusterman.planner.reports.samples import samples_of
from clusterman.ports import Store


class MetricsWriter:
    def __init__(self, pool: PoolId) -> None:
        self._pool = pool
        self._stored: dict[str, Sample] = {}
        self._groups: object = None  # those of the state that was stored last

    def write(self, state: PoolState, store: Store) -> None:
        """Raises StorageError."""
        changed: list[Sample] = []

        # Lazy, because a simulation's store usually reads no samples.
        def group_samples() -> Iterator[Sample]:
            if state.groups is not self._groups or any(_is_old(last, state.now) for last in self._stored.values()):
                changed.extend(filter(self._is_due, group_samples_of(state, self._pool)))
                yield from changed

        store.add_samples(itertools.chain(samples_of(state, self._pool), group_samples()))
        self._groups = state.groups
        self._stored.update((sample.key, sample) for sample in changed)

    def _is_due(self, sample: Sample) -> bool:
        last = self._stored.get(sample.key)
        return last is None or last.value != sample.value or _is_old(last, sample.time)


def _is_old(sample: Sample, now: float) -> bool:
    return not 0 <= now - sample.time < REPEAT_SECONDS
