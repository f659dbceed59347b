from clusterman import Policy, PoolManager
from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, pool_key
from clusterman.cycle.metrics_writer import MetricsWriter
from clusterman.operations.collect import collect_pool, instance_types, price_samples
from tests.support.builders import *


def test_it_records_what_a_cycle_would_and_changes_nothing():
    world = pool(3)
    run_on(world, nodes(world), 2)
    add_pending(world, 3, 2)
    state = collect_pool(
        MetricsWriter(world.pool), Policy(), PoolManager(world.cloud, world.cluster, world), world.store
    )
    keys = (pool_key(name, world.pool) for name in ("cpus_allocated", "cpus_pending"))
    assert [world.store.series(MetricType.SYSTEM, key, 0, 2e9) for key in keys] == [[(world.now(), 6)]] * 2
    assert list(world.faults.calls) == []
    assert world.store.memory() == Memory()
    assert world.store.records(0, 2e9, 9) == []
    assert instance_types(state) == {"m5.xlarge"}


def test_a_markets_newest_price_is_stamped_at_its_intervals_end():
    changes = [(119, "a.b", "z", 2.0), (61, "a.b", "z", 1.0), (121, "a.b", "z", 3.0), (70, "a.b", "y", 4.0)]
    assert sorted((s.key.partition("|")[2], s.time, s.value) for s in price_samples(changes, 60)) == [
        ("aws_availability_zone=y,aws_instance_type=a.b", 120, 4),
        ("aws_availability_zone=z,aws_instance_type=a.b", 120, 2),
        ("aws_availability_zone=z,aws_instance_type=a.b", 180, 3),
    ]
