"""A drain has one owner, whoever asked for it."""

import pytest

from clusterman.core.drain_lease import DrainLease
from clusterman.core.notices import Kind
from clusterman.operations.manual_scaling import ManualScaler
from clusterman.pool_manager import PoolManager
from clusterman.simulator.faults import Fault
from clusterman.simulator.store import MemoryStore
from tests.support.builders import *
from tests.support.notices import Scene


def run_both(scene, autoscaler, seconds):
    for second in range(seconds):
        scene.run(1)
        if second % 10 == 0:
            autoscaler.run()
        autoscaler.manager.advance()
        autoscaler.manager.advance()


def writes(scene, call):
    return list(scene.world.faults.calls).count(call)


@pytest.mark.parametrize("tasks", [0, 100])
def test_a_daemon_neither_undoes_nor_repeats_a_queued_drain(tasks):
    scene = Scene(grace_seconds=200)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    run_both(scene, scene.world.autoscaler(generous(max_tasks_to_kill=tasks), Asks(cpus=11.2)), 230)
    assert scene.node not in nodes(scene.world)
    assert writes(scene, "untaint") == 0
    assert writes(scene, "evict") == 2
    assert scene.instance not in scene.world.cloud.decrements
    assert scene.queue.messages == {}


@pytest.mark.parametrize(("tasks", "remains"), [(0, True), (100, False)])
def test_the_daemon_finishes_or_undoes_a_drain_whose_owner_died(tasks, remains):
    scene = Scene(8)
    scene.block_evictions()
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(5)
    scene.world.cloud.set_desired("a", 10)
    scene.world.cluster.budgets.clear()
    (record,) = minutes(scene.world, 1, Asks(cpus=25.2), max_tasks_to_kill=tasks)
    assert kept(record)[scene.node] == "drained_by_other"
    minutes(scene.world, 3, Asks(cpus=25.2), max_tasks_to_kill=tasks)
    assert tainted(scene.world) == []
    assert (scene.node in nodes(scene.world)) is remains


def test_a_second_reader_waits_for_the_first_ones_lease_and_then_finishes_the_drain():
    scene = Scene(grace_seconds=60)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(5)
    owner = scene.context.lease_owner
    scene.restart()
    scene.context.lease_owner = owner % 9999 + 1
    scene.run(100)
    assert scene.node in nodes(scene.world)
    scene.run(60)
    assert scene.node not in nodes(scene.world)


def test_a_request_waits_for_the_daemons_own_drain():
    scene = Scene(grace_seconds=60)
    scene.world.cloud.change(scene.instance, stale=True)
    scene.world.cloud.set_desired("a", 5)
    scene.world.sleep(120)
    autoscaler = scene.world.autoscaler(generous(), Asks(cpus=11.2))
    assert removed(autoscaler.run()) == [scene.node]
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    run_both(scene, autoscaler, 120)
    assert writes(scene, "taint") == 1
    assert scene.world.cloud.decrements == {scene.instance: 1}
    assert scene.queue.messages == {}


def test_a_request_takes_over_a_taint_that_no_daemon_attends_to():
    scene = Scene()
    scene.world.cluster.taint(scene.node, scene.world.now())
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(1100)
    assert scene.node not in nodes(scene.world)


def test_a_drain_that_is_taken_over_after_the_plan_was_made_is_not_cancelled():
    world = pool(2)
    world.cluster.taint("node-001", world.now())
    autoscaler = world.autoscaler(generous(), Asks(cpus=5.6))
    record = autoscaler.dry_run()
    assert len(record.withdrawals) == 1
    world.cluster.lease_drain("node-001", DrainLease(7, int(world.now())), world.now())
    autoscaler.manager.apply(record, generous().draining)
    autoscaler.manager.wait()
    assert tainted(world) == ["node-001"]


def test_a_person_who_removes_the_taint_cancels_the_request():
    scene = Scene(grace_seconds=60)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(30)
    scene.world.cluster.untaint(scene.node)
    scene.run(60)
    assert scene.node in nodes(scene.world)
    assert scene.queue.messages == {}


def test_pods_get_a_new_node_instead_of_waiting_for_anothers_drain():
    scene = Scene(1, grace_seconds=600)
    scene.world.faults.inject("mark_stale", Fault.REFUSED)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    run_both(scene, scene.world.autoscaler(generous()), 15)
    assert tainted(scene.world) == [scene.node]
    assert scene.world.cloud.launches > 0


def test_requests_for_a_group_that_cannot_terminate_stop_after_the_first():
    scene = Scene(8)
    scene.world.faults.inject("terminate", Fault.REFUSED, 1000)
    for node in nodes(scene.world)[:3]:
        scene.queue.put(Kind.DRAIN, instance_of(scene.world, node), group="a")
    scene.run(700)
    assert scene.world.cluster.evictions == 2
    assert len(scene.queue.messages) == 3


def test_a_daemon_that_cannot_see_the_pause_leaves_the_drain_of_manage_alone():
    world = pool(4)
    deploy(world, "web", 0.2, 4, grace_seconds=100)
    daemon = world.autoscaler(generous(), Asks(cpus=11.2))
    manager = PoolManager(world.cloud, world.cluster, world)
    world.at(world.now() + 60, daemon.run)
    record = ManualScaler(world.pool, generous(), manager, MemoryStore(), 3).apply("me")
    assert [outcome.result for outcome in record.outcomes] == ["done"]
    assert "untaint" not in world.faults.calls


@pytest.mark.parametrize("step", [3600, -3600])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_clock_step_does_not_move_a_spot_deadline(when, step):
    scene = Scene()
    scene.block_evictions()
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(5 if when == "after" else 0)
    scene.world.step_clock(step)
    scene.run(65)
    assert writes(scene, "kill") == 0
    scene.run(20)
    assert writes(scene, "kill") == 2


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_clock_step_does_not_hide_whether_an_instance_exists(step):
    scene = Scene()
    scene.world.step_clock(step)
    scene.consumer.index.refresh()
    scene.world.sleep(1)
    group = scene.world.cloud.by_id["a"]
    group.desired += 1
    new = scene.world.cloud.launch(group, launched=0)
    scene.world.tick()
    scene.queue.put(Kind.REBALANCE, new.id, group="a")
    scene.queue.put(Kind.REBALANCE, "i-gone", group="a")
    scene.run(5)
    assert scene.interrupted() == [scene.world.node_name(new.id)]
    assert scene.queue.messages == {}
