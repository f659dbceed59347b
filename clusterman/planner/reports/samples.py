"""The metric samples that a cycle records."""

from collections.abc import Iterator

from msgspec import structs

from clusterman.core.metrics import Sample, Value, series_of
from clusterman.core.record import PoolId
from clusterman.planner.pool.state import PoolState


def samples_of(survey: PoolState, pool: PoolId) -> Iterator[Sample]:
    values: list[Value] = [
        *(max(round(amount, 6), 0) for amount in structs.astuple(survey.allocated) + structs.astuple(survey.pending)),
        survey.demand.pods,
        *(round(amount, 6) for amount in structs.astuple(survey.total)),
        survey.target,
        survey.serving_weight,
        survey.markets,
    ]
    for (kind, key), value in zip(series_of(pool), values, strict=True):
        yield Sample(kind, key, int(survey.now), value)
