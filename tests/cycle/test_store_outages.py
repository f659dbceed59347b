"""A store that cannot be reached is not an empty store."""

import sqlite3

import pytest
from msgspec import structs

from clusterman.core.memory import Backoff, GroupMemory, Memory
from clusterman.core.snapshot import Offset, Pause
from clusterman.simulator.faults import Fault
from clusterman.storage.sqlite import SqliteStore
from tests.support.builders import *
from tests.support.failing_store import READS, WRITES, FailingStore

HOUR, YEAR = 3600, 365 * 86400
OUTAGES = {
    "reads": READS,
    "writes": WRITES,
    "both": READS | WRITES,
    **{name: {name} for name in ("memory", "save_memory", "pause", "offset", "add_samples", "add_record")},
}
TWENTY, THIRTY, TWO = 56, 84, 5  # the cpus that need so many nodes


class Scene:
    """20 nodes, all needed at first, and a scale-down delay of an hour. `how` says when a new process starts."""

    def __init__(self, how="daemon", store=None, nodes=20):
        self.world, self.how, self.signal = pool(nodes), how, Asks(cpus=TWENTY)
        self.store = self.world.store = FailingStore(store or self.world.store)
        self.restart()
        self.cycle()

    def restart(self):
        self.autoscaler = self.world.autoscaler(generous(scale_down_delay_seconds=HOUR), self.signal)

    def cycle(self, cpus=None, failing=(), seconds=60):
        self.signal.request, self.store.failing = {"cpus": cpus} if cpus else self.signal.request, failing
        if self.how == "cron" or (self.how == "restart" and failing):
            self.restart()
        record = self.world.cycle(self.autoscaler, seconds)
        if self.how == "cron":
            self.autoscaler.close()
        self.store.failing = ()
        return record

    def size_after(self, minutes):
        for _ in range(minutes // 5):
            self.cycle(seconds=300)
        return desired(self.world)[0]

    def protect_one(self):
        """As a cycle does before it lowers the desired capacity."""
        group, memory = self.world.cloud.by_id["a"], self.store.memory()
        instance = next(iter(group.instances))
        group.instances[instance] = structs.replace(group.instances[instance], shielded=True)
        known = structs.replace(memory.groups["a"], shielded=(instance,), shielded_at=self.world.now())
        self.store.save_memory(structs.replace(memory, groups={"a": known}))

    @property
    def protected(self):
        return [instance.id for instance in self.world.cloud.group("a").alive if instance.shielded]


@pytest.mark.parametrize("how", ["daemon", "restart", "cron"])
@pytest.mark.parametrize("outage", OUTAGES)
def test_one_failed_cycle_loses_neither_the_delay_nor_our_protection(how, outage):
    scene = Scene(how)
    scene.protect_one()
    scene.cycle(TWO)
    assert "store_failed" in codes(scene.cycle(failing=OUTAGES[outage]))
    assert scene.size_after(55) == 20
    assert scene.protected == []
    assert scene.size_after(15) == 2


@pytest.mark.parametrize("how", ["daemon", "restart", "cron"])
def test_nothing_is_saved_over_a_memory_that_could_not_be_read(how):
    scene = Scene(how)
    good = scene.store.memory()
    scene.cycle(TWO, failing={"memory"})
    assert scene.store.memory() is good


def test_a_dry_run_that_starts_during_an_outage_reads_the_memory_later():
    scene = Scene()
    scene.restart()
    scene.signal.request, scene.store.failing = {"cpus": TWO}, READS
    assert removed(scene.autoscaler.dry_run()) == []
    scene.store.failing = ()
    assert removed(scene.autoscaler.dry_run()) == []
    scene.world.sleep(HOUR)
    assert len(removed(scene.autoscaler.dry_run())) == 18


@pytest.mark.parametrize("how", ["daemon", "restart", "cron"])
@pytest.mark.parametrize("outage", ["reads", "writes", "both"])
def test_the_pool_grows_during_an_outage_and_that_peak_is_kept(how, outage):
    scene = Scene(how)
    scene.size_after(30)
    scene.cycle(THIRTY, failing=OUTAGES[outage], seconds=300)
    assert desired(scene.world) == [30]
    scene.cycle(TWO)
    assert scene.size_after(50) == 30
    assert scene.size_after(25) == 2


@pytest.mark.parametrize(("how", "outage"), [("daemon", "both"), ("restart", "both"), ("cron", "reads")])
def test_a_back_off_from_an_outage_is_kept(how, outage):
    scene = Scene(how)
    scene.world.faults.inject("set_desired", Fault.REFUSED, 99)
    scene.cycle(THIRTY, failing=OUTAGES[outage])
    scene.world.faults.clear()
    scene.cycle(TWENTY)
    assert scene.store.memory().groups["a"].backoff.strikes == 1


@pytest.mark.parametrize(("how", "outage"), [("daemon", "writes"), ("restart", "both"), ("cron", "memory")])
def test_protection_that_was_set_during_an_outage_is_lifted(how, outage):
    scene = Scene(how)
    scene.world.cloud.by_id["a"].weight = 2  # a heavier launch may overshoot, so the others are protected first
    scene.cycle(THIRTY, failing=OUTAGES[outage])
    assert len(scene.protected) == 20
    scene.size_after(15)
    assert scene.protected == []


def test_a_termination_that_finishes_during_an_outage_is_kept():
    world = pool(3)
    store = world.store = FailingStore(world.store)
    run_on(world, nodes(world), 1.5)
    autoscaler = world.autoscaler(generous())
    (removal,) = world.cycle(autoscaler).removals
    store.failing = READS | WRITES
    autoscaler.run()
    store.failing = ()
    autoscaler.close()
    assert list(store.memory().ended) == [removal.instance_id]


def test_an_unreadable_pause_and_offset_are_the_last_known_ones():
    scene = Scene()
    scene.store.set_offset(Offset(4, 0))
    scene.store.set_pause(Pause(0, scene.world.now() + 150))
    scene.cycle(THIRTY)
    assert [scene.cycle(failing=READS).paused for _ in range(3)] == [True, True, False]
    assert desired(scene.world) == [34]


def test_a_reload_during_an_outage_keeps_the_pause():
    scene = Scene()
    scene.store.set_pause(Pause(0))
    scene.cycle()
    previous = scene.autoscaler
    scene.restart()
    scene.autoscaler.continue_from(previous)
    assert scene.cycle(failing=READS).paused


def test_a_standby_stores_nothing_and_merges_what_it_knew_when_it_leads_again():
    scene = Scene()
    scene.cycle(THIRTY, failing=WRITES)
    scene.autoscaler.stand_by()
    until = scene.world.now() + 3600
    theirs = structs.replace(scene.store.memory(), observed_at=scene.world.now(), drain_backoffs={"i-theirs": until})
    scene.store.save_memory(theirs)
    scene.autoscaler.close()
    assert scene.store.memory() is theirs
    scene.cycle(TWO)
    assert scene.store.memory().drain_backoffs == {"i-theirs": until}
    assert scene.store.memory().peaks[0][1] == pytest.approx(30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clusterman.db"


def sqlite(path):
    return SqliteStore(path, pool().pool)


@pytest.mark.parametrize("how", ["daemon", "cron"])
@pytest.mark.parametrize("body", [b"\x01\xff", b"\x7flater", 7])
def test_a_damaged_memory_is_replaced_and_the_delay_is_not_skipped(path, how, body):
    scene = Scene(how, sqlite(path))
    with sqlite3.connect(path) as db:
        db.execute("UPDATE state SET body = ?", (body,))
        db.execute("DELETE FROM records")
    assert [scene.cycle(TWO).ok for _ in range(2)] == [False, True]
    assert scene.size_after(50) == 20
    assert scene.size_after(20) == 2


@pytest.mark.parametrize("files", ["clusterman.db", "clusterman.db*"])
def test_a_deleted_file_is_restored_by_a_running_daemon(path, files):
    scene = Scene(store=sqlite(path))
    scene.store.set_pause(Pause(0, author="ops"))
    scene.cycle(TWO)
    for file in path.parent.glob(files):
        file.unlink()
    assert "deleted or emptied" in message(scene.cycle(), "store_failed")
    operator = sqlite(path)
    assert operator.pause(1) == Pause(0, author="ops")
    operator.set_pause(None)
    assert not scene.cycle().paused
    assert scene.size_after(50) == 20


def test_a_file_that_is_replaced_by_an_older_copy_is_followed_and_the_memory_is_kept(path, tmp_path):
    older = sqlite(tmp_path / "older.db")
    older.save_memory(Memory(observed_at=1))
    older.set_offset(Offset(1, 0))
    older.close()
    scene = Scene(store=sqlite(path))
    (tmp_path / "older.db").replace(path)
    assert "offset" in codes(scene.cycle(TWO))
    assert scene.size_after(50) == 20
    assert sqlite3.connect(path).execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_memory_from_a_clock_that_was_a_year_ahead_holds_nothing_for_a_year():
    scene = Scene("cron")
    future, memory = scene.world.now() + YEAR, scene.store.memory()
    group = GroupMemory(backoff=Backoff(future, future + 300, 1, "no capacity", forbids_growth=True), fulfilled=20)
    backoffs = dict.fromkeys(memory.joined, future + 600)
    scene.store.save_memory(
        structs.replace(memory, observed_at=future, peaks=((future, 20),), groups={"a": group}, drain_backoffs=backoffs)
    )
    scene.cycle(TWO)
    assert scene.size_after(55) == 20
    assert scene.size_after(15) == 2
    scene.cycle(TWENTY)
    assert desired(scene.world) == [20]
