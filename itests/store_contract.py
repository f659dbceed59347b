"""What every Store does. A test module imports these and supplies the `store` fixture."""

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.snapshot import Offset, Pause
from tests.builders import add_pending, deploy, minutes, pool


def test_a_pause_ends_inclusively_or_when_lifted(store):
    assert store.pause(0) is None
    pause = Pause(10, 20, "ops", "it's '; DROP TABLE state")
    store.set_pause(pause)
    assert [store.pause(now) for now in (20, 21)] == [pause, None]
    store.set_pause(Pause(10))
    assert store.pause(10**10) == Pause(10)
    store.set_pause(None)
    assert store.pause(15) is None


def test_an_offset(store):
    store.set_offset(Offset(5, 10, 20))
    assert [store.offset(now) for now in (20, 21)] == [Offset(5, 10, 20), None]


def test_memory_and_records_come_back_whole(store):
    assert store.memory() == Memory()
    world = pool(3)
    deploy(world, "web", 3, 5)
    add_pending(world, 99)
    records = minutes(world, 4, scale_down_delay_seconds=600)
    store.save_memory(world.store.memory())
    for record in records:
        store.add_record(record)
    assert store.memory() == world.store.memory()
    assert store.records(records[1].timestamp, records[2].timestamp, 10) == records[1:3]
    assert store.records(0, world.now(), 2) == records[2:]


def test_metrics(store):
    markets = {"<m5.large, us-west-2a>": 2}
    store.add_samples(Sample(MetricType.SYSTEM, "a|x=1", time, time / 2) for time in (3, 1, 2, 4))
    store.add_samples([Sample(MetricType.SYSTEM, "a|x=1", 2, 9), Sample(MetricType.METADATA, "a|x=1", 2, markets)])
    store.add_samples(Sample(MetricType.APP, key, 1, 1) for key in ("app,b", "app,a", "ap%,c"))
    assert store.series(MetricType.SYSTEM, "a|x=1", 1, 3) == [(1, 0.5), (2, 9), (3, 1.5)]
    assert store.series(MetricType.METADATA, "a|x=1", 0, 9) == [(2, markets)]
    assert store.series(MetricType.APP, "missing", 0, 9) == []
    assert (store.metric_keys(MetricType.APP, "app,"), store.metric_keys(MetricType.APP, "ap%")) == (
        ["app,a", "app,b"],
        ["ap%,c"],
    )
