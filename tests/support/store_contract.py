"""What every Store does. A test module imports these and supplies the `store` fixture."""

import math

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.snapshot import Offset, Pause
from tests.support.builders import add_pending, deploy, minutes, pool


def test_a_pause_lasts_through_its_end_time_unless_lifted(store):
    assert store.pause(0) is None
    pause = Pause(10, 20, "ops", "it's '; DROP TABLE state")
    store.set_pause(pause)
    assert [store.pause(now) for now in (20, 21)] == [pause, None]
    store.set_pause(Pause(10))
    assert store.pause(10**10) == Pause(10)
    store.set_pause(None)
    assert store.pause(15) is None


def test_times_are_stored_exactly(store):
    pause, offset = Pause(1_700_000_000.123456, 1_700_000_120.5), Offset(-0.1, 10.25)
    store.set_pause(pause)
    store.set_offset(offset)
    assert (store.pause(pause.until), store.pause(pause.until + 0.1), store.offset(10**10)) == (pause, None, offset)
    store.set_offset(None)
    assert store.offset(11) is None


def test_an_offset(store):
    store.set_offset(Offset(5, 10, 20))
    assert [store.offset(now) for now in (20, 21)] == [Offset(5, 10, 20), None]


def test_memory_and_records_are_stored_whole(store):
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


def test_records_may_share_a_second_or_an_instant(store):
    (record,) = minutes(pool(1), 1)
    times = [record.timestamp + fraction for fraction in (0, 0.1, 0.1, 0.7)]
    for number, time in enumerate(times):
        store.add_record(structs.replace(record, timestamp=time, applied_target=number))

    def found(start, end, limit=9):
        return sorted(record.applied_target for record in store.records(start, end, limit))

    assert (found(0, math.inf), found(times[1], times[1]), found(0, math.inf, 1)) == ([0, 1, 2, 3], [1, 2], [3])
    assert found(0, math.nextafter(times[1], 0), 1) == [0]
    assert found(times[3], times[0]) == found(0, math.inf, 0) == []


def test_keys_within_a_range(store):
    times = {"app,a": 99, "app,b": 100, "app,c": 900, "app,d": 1000, "apple,e": 100}
    store.add_samples(Sample(MetricType.APP, key, time, 1) for key, time in times.items())
    assert store.metric_keys(MetricType.APP, "app,", 99.5, 900) == ["app,b", "app,c"]
    assert store.metric_keys(MetricType.APP, "app,", 900, 1000) == ["app,c", "app,d"]
    assert store.metric_keys(MetricType.APP, "", 100, 100) == ["app,b", "apple,e"]


def test_values_are_stored_exactly(store):
    values = [0.1, -1e-9, 1e22, 0, {}, {"cpus": 0.3}, {"value": 1, "key": 2}]
    for kind in MetricType:
        store.add_samples(Sample(kind, "a,b", time, value) for time, value in [(0, 7), *enumerate(values)])
        assert store.series(kind, "a,b", -math.inf, math.inf) == list(enumerate(values))
    assert store.series(MetricType.APP, "a,b", 1.2, 1.8) == []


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
