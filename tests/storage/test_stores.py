import sqlite3

import pytest

from clusterman import Autoscaler, PoolId, PoolManager
from clusterman.errors import StorageError
from clusterman.simulator.store import MemoryStore
from clusterman.storage.sqlite import SqliteStore
from tests.support.builders import *
from tests.support.store_contract import *

POOL = PoolId("simulated", "default")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "clusterman.db"


@pytest.fixture(params=["memory", "sqlite"])
def store(request, path):
    return MemoryStore() if request.param == "memory" else SqliteStore(path, POOL)


def on(world, store, signal=None):
    return Autoscaler(POOL, generous(), PoolManager(world.cloud, world.cluster, world), store, signal=signal)


def test_pools_share_a_file_and_nothing_else(path):
    SqliteStore(path, POOL).set_pause(Pause(0))
    assert (SqliteStore(path, POOL).pause(1), SqliteStore(path, PoolId("simulated", "other")).pause(1)) == (
        Pause(0),
        None,
    )


def test_each_cycle_records_clustermans_metrics_and_old_ones_expire(path):
    world, store = pool(2), SqliteStore(path, POOL, records_days=1, metrics_days=2)
    run_on(world, nodes(world), 2.75)
    for _ in range(4):
        on(world, store).run()
        world._now += 86400 - 1

    def values(kind, name):
        return [
            value
            for _, value in store.series(kind, f"{name}|cluster=simulated,pool=default.kubernetes", 0, world.now())
        ]

    assert values(MetricType.SYSTEM, "cpus_allocated") == [5.5] * 3
    assert values(MetricType.METADATA, "cpus_total") == [8] * 3
    assert values(MetricType.METADATA, "fulfilled_capacity")[0] == {"<m5.xlarge, zone-a>": 2}
    assert len(store.records(0, world.now(), 99)) == 2


def test_a_later_versions_file_is_refused_and_left_alone(path):
    SqliteStore(path, POOL).set_pause(Pause(0))
    sqlite3.connect(path).execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="upgrade"):
        SqliteStore(path, POOL).set_pause(None)
    assert sqlite3.connect(path).execute("SELECT count(*) FROM state").fetchone() == (1,)


@pytest.mark.parametrize(("start", "cpus", "expected"), [(5, 0, 5), (5, 28, 10), (0, 28, 10)])
def test_an_unusable_store_blocks_removal_and_not_growth(tmp_path, start, cpus, expected):
    world = pool(start)
    record = on(world, SqliteStore(tmp_path, POOL), Asks(cpus=cpus)).run(finish_removals=True)
    assert (desired(world), record.ok, "store_failed" in codes(record)) == ([expected], False, True)


def test_damaged_memory_costs_one_cycle(path):
    world, store = pool(5), SqliteStore(path, POOL)
    store.save_memory(Memory())
    with sqlite3.connect(path) as db:
        db.execute("UPDATE state SET body = x'01ff'")
    assert [len(on(world, store).run().removals) for _ in range(2)] == [0, 5]


def test_a_dry_run_has_its_own_memory(path):
    world, store = pool(5), SqliteStore(path, POOL)
    world.cluster.remove_node("node-001")
    autoscaler = on(world, store, Asks())
    autoscaler.dry_run()
    world.sleep(1800)
    assert len(autoscaler.dry_run().removals) == 1
    assert (store.memory(), list(world.faults.calls)) == (Memory(), [])
