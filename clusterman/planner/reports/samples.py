"""The metric samples that a cycle records."""

from collections.abc import Iterator

from msgspec import structs

from clusterman.core.metrics import Sample, Value, series_of
from clusterman.core.record import PoolId
from clusterman.planner.pool.state import PoolState


def samples_of(pool: PoolState, pool_id: PoolId) -> Iterator[Sample]:
    values: list[Value] = [
        *(max(round(amount, 6), 0) for amount in structs.astuple(pool.allocated) + structs.astuple(pool.pending)),
        pool.demand.pods,
        *(round(amount, 6) for amount in structs.astuple(pool.total)),
        pool.target,
        pool.serving_weight,
        pool.markets,
    ]
    for (kind, key), value in zip(series_of(pool_id), values, strict=True):
        yield Sample(kind, key, int(pool.now), value)
