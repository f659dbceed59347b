"""Recording history without deciding anything."""

import math
from collections.abc import Iterable

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Sample, spot_price_key
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId
from clusterman.core.snapshot import Snapshot
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.samples import samples_of
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store


def collect_pool(pool: PoolId, policy: Policy, manager: PoolManager, store: Store) -> PoolState:
    """Record what a cycle would, and nothing else. Raises ObservationError or StorageError."""
    groups, cluster = manager.observe()
    survey = PoolState(Snapshot(manager.clock.now(), groups, cluster), policy, Memory())
    store.add_samples(samples_of(survey, pool))
    return survey


def instance_types(survey: PoolState) -> set[str]:
    launched = {member.instance.type for member in survey.members()}
    return (launched | {kind.name for group in survey.snapshot.groups for kind in group.types}) - {""}


def price_samples(changes: Iterable[tuple[float, str, str, float]], interval: float) -> list[Sample]:
    """Of (time, type, zone, price): each market's newest in each interval, stamped at its end."""
    newest = {
        (spot_price_key(kind, zone), int(math.ceil(time / interval) * interval)): price
        for time, kind, zone, price in sorted(changes)
    }
    return [Sample(MetricType.METADATA, key, time, price) for (key, time), price in newest.items()]
