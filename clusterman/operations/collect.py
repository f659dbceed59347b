"""Recording history without deciding anything."""

import math
from collections.abc import Iterable

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Sample, spot_price_key
from clusterman.core.policy import Policy
from clusterman.core.snapshot import Snapshot
from clusterman.cycle.metrics_writer import MetricsWriter
from clusterman.planner.pool.state import PoolState
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store


def collect_pool(writer: MetricsWriter, policy: Policy, manager: PoolManager, store: Store) -> PoolState:
    """Records the metrics that a cycle would, and nothing else. Raises ObservationError or StorageError."""
    groups, cluster = manager.observe()
    state = PoolState(Snapshot(manager.clock.now(), groups, cluster), policy, Memory())
    writer.write(state, store)
    return state


def instance_types(state: PoolState) -> set[str]:
    launched = {member.instance.type for member in state.members()}
    return (launched | {kind.name for group in state.snapshot.groups for kind in group.types}) - {""}


def price_samples(changes: Iterable[tuple[float, str, str, float]], interval: float) -> list[Sample]:
    """Takes (time, type, zone, price). Keeps each market's newest price in each interval, timed at its end."""
    newest = {
        (spot_price_key(kind, zone), int(math.ceil(time / interval) * interval)): price
        for time, kind, zone, price in sorted(changes)
    }
    return [Sample(MetricType.METADATA, key, time, price) for (key, time), price in newest.items()]
