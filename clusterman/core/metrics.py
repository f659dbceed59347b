"""A pool's history, under Clusterman's metric names."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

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


def samples_of(survey: Survey, pool: PoolId) -> list[Sample]:
    markets: Counter[tuple[str, str]] = Counter()
    for member in survey.members():
        markets[member.instance.type, member.instance.zone] += member.instance.weight
    system: dict[str, Value] = {"unschedulable_pods": survey.demand.pods}
    metadata: dict[str, Value] = {
        "target_capacity": survey.target,
        "non_orphan_fulfilled_capacity": survey.serving_weight,
        "fulfilled_capacity": {f"<{kind}, {zone}>": weight for (kind, zone), weight in sorted(markets.items())},
    }
    for name in RESOURCES:
        system[f"{name}_allocated"] = max(round(survey.allocated[name], 6), 0)
        system[f"{name}_pending"] = survey.demand.pending[name]
        metadata[f"{name}_total"] = round(survey.total[name], 6)
    return [
        Sample(kind, pool_key(name, pool), int(survey.now), value)
        for kind, values in ((MetricType.SYSTEM, system), (MetricType.METADATA, metadata))
        for name, value in values.items()
    ]
