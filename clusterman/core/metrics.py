"""A pool's history, under Clusterman's metric names."""

import functools
from collections.abc import Iterator, Mapping
from enum import StrEnum

from msgspec import Struct, structs

from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES
from clusterman.core.survey import Survey

Value = float | Mapping[str, float]
Point = tuple[int, Value]


class MetricType(StrEnum):
    SYSTEM = "system_metrics"
    METADATA = "metadata"
    APP = "app_metrics"


class Sample(Struct, frozen=True):
    kind: MetricType
    key: str
    time: int
    value: Value


def pool_key(name: str, pool: PoolId) -> str:
    return f"{name}|cluster={pool.cluster},pool={pool.pool}.{pool.scheduler}"


def spot_price_key(instance_type: str, zone: str) -> str:
    return f"spot_prices|aws_availability_zone={zone},aws_instance_type={instance_type}"


@functools.lru_cache(maxsize=64)
def series_of(pool: PoolId) -> tuple[tuple[MetricType, str], ...]:
    system = [*(f"{name}_{state}" for state in ("allocated", "pending") for name in RESOURCES), "unschedulable_pods"]
    metadata = [f"{name}_total" for name in RESOURCES]
    metadata += ["target_capacity", "non_orphan_fulfilled_capacity", "fulfilled_capacity"]
    kinds = ((MetricType.SYSTEM, system), (MetricType.METADATA, metadata))
    return tuple((kind, pool_key(name, pool)) for kind, names in kinds for name in names)


def samples_of(survey: Survey, pool: PoolId) -> Iterator[Sample]:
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
