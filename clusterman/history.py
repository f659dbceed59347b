"""Reading a pool's recorded metrics and decisions."""

import math
import re
from collections.abc import Iterator
from statistics import fmean

from clusterman.core.group_metrics import NODES, SHAPES
from clusterman.core.metrics import MetricType, Point, pool_key, series_of
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import RESOURCES, Resources
from clusterman.ports import Store
from clusterman.signals.base import RequiredMetric

_HOUR = 3600
_WEEK = 7 * 86400
_RECORDS = 5
_PAGE = 50


def resources_per_weight(store: Store, pool: PoolId, now: float) -> Resources | None:
    """The mean of the last five records, within a week, in which the pool had nodes."""

    def series(name: str, start: float, end: float) -> dict[int, float]:
        points = store.series(MetricType.METADATA, pool_key(name, pool), start, end)
        return {time: value for time, value in points if isinstance(value, int | float) and value > 0}

    # DynamoDB charges for each point, so read the shortest span that has enough.
    for span in (_HOUR, 24 * _HOUR, _WEEK):
        capacities = list(series("non_orphan_fulfilled_capacity", now - span, now).items())[-_RECORDS:]
        if len(capacities) == _RECORDS:
            break
    if not capacities:
        return None
    means = []
    for name in RESOURCES:
        totals = series(f"{name}_total", capacities[0][0], capacities[-1][0])
        ratios = [totals[time] / capacity for time, capacity in capacities if time in totals]
        means.append(fmean(ratios) if ratios else 0.0)
    return Resources(*means)


def required_series(store: Store, pool: PoolId, app: str, metric: RequiredMetric, now: float) -> dict[str, list[Point]]:
    """Returns the points by metric name, without the application prefix or the pool's dimensions."""
    start = now - 60 * metric.minute_range
    if metric.type is not MetricType.APP:
        points = store.series(metric.type, pool_key(metric.name, pool), start, now)
        if pool.scheduler == "mesos":
            legacy = store.series(metric.type, _legacy_key(metric.name, pool), start, now)
            points = sorted(dict(legacy + points).items())
        return {metric.name: points}
    prefix = f"{app},"
    names = [metric.name]
    if metric.regex:
        names = [key.removeprefix(prefix) for key in store.metric_keys(MetricType.APP, prefix, start, now)]
        names = [name for name in names if re.search(metric.name, name)]
    found = {name: store.series(MetricType.APP, prefix + name, start, now) for name in names}
    return {name: points for name, points in found.items() if points or not metric.regex}


def keys_of_pool(store: Store, pool: PoolId, start: float, end: float, *, search: bool) -> list[tuple[MetricType, str]]:
    """The pool's possible system and metadata keys. Without `search`, only those that a cycle records."""
    spellings = [pool_key, _legacy_key] if pool.scheduler == "mesos" else [pool_key]
    if not search:
        keys = [(kind, spell(key.partition("|")[0], pool)) for kind, key in series_of(pool) for spell in spellings]
        return keys + [(MetricType.METADATA, pool_key(name, pool)) for name in (SHAPES, NODES)]
    endings = tuple(spell("", pool) for spell in spellings)
    kinds = MetricType.SYSTEM, MetricType.METADATA
    return [(kind, key) for kind in kinds for key in store.metric_keys(kind, "", start, end) if key.endswith(endings)]


def records_backwards(store: Store, start: float, end: float) -> Iterator[Record]:
    """Newest first. It reads a page at a time, so that a long search does not block a cycle."""
    while start <= end and (page := store.records(start, end, _PAGE)):
        yield from reversed(page)
        end = math.nextafter(page[0].timestamp, -math.inf)


def _legacy_key(name: str, pool: PoolId) -> str:
    """The key format from when Clusterman supported only Mesos."""
    return f"{name}|cluster={pool.cluster},pool={pool.pool}"
