"""Actions on real threads. The tests use events, not sleeps, to order the steps."""

import threading
from collections import Counter

import pytest
from msgspec import structs

from clusterman import Autoscaler, PoolManager
from clusterman.actions import drain
from clusterman.actions.runners import ThreadedRunner
from clusterman.core.plan import Result
from tests.support.builders import *


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr(drain, "SETTLE_SECONDS", 0.0)


class OneAtATime:
    """Serializes calls, because the simulated world is not thread-safe."""

    def __init__(self, port, lock, before):
        self._port, self._lock, self._before = port, lock, before

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            self._before.get(name, lambda *_: None)(*arguments)
            with self._lock:
                return getattr(self._port, name)(*arguments, **keywords)

        return call


def threaded(world, signal, **before):
    lock = threading.Lock()
    manager = PoolManager(
        OneAtATime(world.cloud, lock, before), OneAtATime(world.cluster, lock, before), runner=ThreadedRunner()
    )
    return Autoscaler(world.pool, generous(), manager, world.store, signal=signal)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(("clusterman-re", "clusterman-drain"))]


def test_hung_drains_on_every_worker_do_not_delay_growth_and_shutdown_joins_all():
    world, signal, release = pool(30), Asks(cpus=2.8), threading.Event()
    autoscaler = threaded(world, signal, taint=lambda *_: release.wait(60))
    assert len(autoscaler.run().removals) == 29
    assert len(our_threads()) == 13
    signal.request = {"cpus": 112}
    autoscaler.run()
    assert desired(world) == [40]
    release.set()
    autoscaler.close()
    assert our_threads() == []
    assert world.cloud.decrements == {}


def test_one_writer_at_a_time_for_each_group():
    world, writing, peak = pool(12, 12), Counter(), Counter()

    def terminate(group, instance):
        writing[group] += 1
        threading.Event().wait(0.01)
        peak[group], peak["both"] = max(peak[group], writing[group]), max(peak["both"], writing.total())
        writing[group] -= 1

    autoscaler = threaded(world, Asks(cpus=0), terminate=terminate)
    autoscaler.run(finish_removals=True)
    autoscaler.close()
    assert desired(world) == [0, 0]
    assert peak["a"] == 1
    assert peak["b"] == 1


def test_a_bug_in_one_action_is_recorded_and_stops_no_other():
    world = pool(3)
    autoscaler = threaded(world, Asks(cpus=0), taint=lambda name, since: name == "node-002" and 1 / 0)
    record = autoscaler.run(finish_removals=True)
    autoscaler.close()
    assert Counter(outcome.result for outcome in record.outcomes) == {Result.DONE: 2, Result.FAILED: 1}


def test_the_loop_takes_a_bounded_number_of_results_each_pass():
    world = pool(250)
    autoscaler = world.autoscaler(generous(), Asks(cpus=0))
    autoscaler.manager.apply(autoscaler.dry_run(), generous().draining)
    world.faults.calls.clear()
    autoscaler.manager.advance()
    assert list(world.faults.calls) == ["terminate"] * 100


def test_a_hung_last_read_of_a_node_does_not_block_growth_and_the_group_is_read_again():
    world, signal, reading, release = pool(4), Asks(cpus=8.4), threading.Event(), threading.Event()
    calls = []

    def node(name):
        if calls == ["group"] and not reading.is_set():
            reading.set()
            release.wait(60)

    autoscaler = threaded(world, signal, node=node, group=lambda _: calls.append("group"))
    plan = autoscaler.run()
    while not reading.is_set():
        autoscaler.manager.wait(0.05)
    growth = structs.replace(plan.groups[0], current_desired=4, desired=6)
    autoscaler.manager.apply(structs.replace(plan, groups=(growth,)), generous().draining)
    autoscaler.manager.wait(30, for_removals=False)
    assert desired(world) == [6]
    reads = len(calls)
    release.set()
    autoscaler.manager.wait(30)
    autoscaler.close()
    assert len(calls) > reads
    assert desired(world) == [5]
