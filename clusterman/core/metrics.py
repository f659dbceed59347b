"""A pool's history, under Clusterman's metric names."""

import functools
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES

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
