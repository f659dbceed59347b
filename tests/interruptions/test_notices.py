"""The consumer of notices, on the simulated world."""

import pytest
from msgspec import structs

from clusterman.actions.context import ActionContext
from clusterman.actions.runners import InlineRunner
from clusterman.core.groups import Lifecycle
from clusterman.core.notices import Hook, Kind
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.snapshot import Pause
from clusterman.interruptions.consumer import Consumer
from clusterman.interruptions.instance_index import ServedPool
from clusterman.mesos.master import Masters
from clusterman.mesos.nodes import Conventions
from clusterman.mesos.scheduler import MesosScheduler
from clusterman.simulator.faults import Fault
from tests.support.builders import *
from tests.support.lab.mesos import Master
from tests.support.notices import Scene


def test_a_spot_warning_taints_at_once_and_the_planner_asks_for_the_replacement():
    scene = Scene(20)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(1)
    assert scene.interrupted() == [scene.node]
    assert len(scene.queue.messages) == 1
    record = scene.world.autoscaler(generous()).run(growth_only=True)
    assert desired(scene.world) == [21]
    assert "interrupted" in codes(record)  # though within the margin
    scene.run(30)
    assert scene.tasks() == 0
    assert scene.queue.messages == {}
    assert scene.queue.deliveries == 1
    minutes(scene.world, 5)
    assert scene.world.cluster.pending == {}
    assert scene.node not in nodes(scene.world)
    assert scene.world.harm == []


@pytest.mark.parametrize("obstacle", ["budget", "protection", "wait"])
def test_a_pod_that_is_not_evicted_is_deleted_in_time_for_its_grace_period(obstacle):
    scene = Scene(grace_seconds=30, draining=DrainPolicy(mode=DrainMode("wait" if obstacle == "wait" else "evict")))
    if obstacle == "budget":
        scene.block_evictions()
    elif obstacle == "protection":
        pods = scene.world.cluster.nodes[scene.node].pods
        scene.world.cluster.change(scene.node, pods=tuple(structs.replace(p, protection="is precious") for p in pods))
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(70)
    assert not any(pod.terminating for pod in scene.world.cluster.nodes[scene.node].pods)
    scene.run(45)
    assert scene.tasks() == 0
    assert scene.queue.messages == {}
    assert scene.queue.deliveries == 1


def test_the_deadline_on_a_notice_decides_when_pods_are_deleted():
    scene = Scene()
    scene.block_evictions()
    scene.queue.put(Kind.SPOT, scene.instance, deadline=scene.world.now() + 300)
    scene.run(250)
    assert scene.tasks() == 2
    scene.run(30)
    assert scene.tasks() == 0


def test_after_a_rebalance_recommendation_pods_leave_only_once_they_fit_elsewhere():
    scene = Scene()
    scene.queue.put(Kind.REBALANCE, scene.instance)
    scene.run(10)
    first = minutes(scene.world, 1)[0]
    assert kept(first) == {scene.node: "no_room"}
    assert scene.world.cluster.evictions == 0
    assert scene.queue.messages == {}
    minutes(scene.world, 5, max_tasks_to_kill=0)
    assert scene.node not in nodes(scene.world)
    assert desired(scene.world) == [4]
    assert scene.world.harm == []


def test_a_hook_gets_heartbeats_and_is_completed_once_the_pods_have_gone_even_across_a_restart():
    scene = Scene(grace_seconds=100)
    scene.world.cloud.change(scene.instance, lifecycle=Lifecycle.TERMINATING)
    scene.queue.put(Kind.HOOK, scene.instance, age=3000, group="a", hook=Hook("drain", "t"))
    scene.run(45)
    assert scene.queue.completed == []
    assert len(scene.queue.heartbeats) == 4
    scene.restart()
    scene.run(70)
    assert scene.queue.completed == [(scene.instance, 0)]
    assert scene.queue.messages == {}


def test_a_hook_waits_for_a_budget_until_the_drain_timeout():
    scene = Scene(draining=DrainPolicy(timeout_seconds=300))
    scene.block_evictions()
    scene.queue.put(Kind.HOOK, scene.instance, group="a", hook=Hook("drain", None))
    scene.run(295)
    assert scene.tasks() == 2
    assert scene.queue.completed == []
    scene.run(30)
    assert scene.queue.completed == [(scene.instance, 0)]


def test_duplicates_share_the_work_and_a_late_one_is_deleted():
    scene = Scene()
    for _ in range(3):
        scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(30)
    assert scene.world.cluster.evictions == 2
    assert scene.queue.messages == {}
    scene.world.cloud.interrupt(scene.instance)
    scene.world.sleep(600)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(2)
    assert scene.queue.messages == {}
    assert scene.consumer.counts["spot_warning", "needless"] == 1


def test_foreign_and_garbled_messages_stay_on_the_queue_and_block_nothing():
    scene = Scene()
    scene.queue.put()
    scene.queue.put(Kind.SPOT, "i-theirs")
    scene.queue.put(Kind.HOOK, "i-theirs", group="theirs", hook=Hook("drain", "t"))
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(30)
    assert scene.tasks() == 0
    assert list(scene.queue.messages) == ["0", "1", "2"]
    assert scene.queue.completed == []
    assert all(scene.queue.visible_at[number] <= scene.world.now() for number in scene.queue.messages)
    scene.world.sleep(86400)
    scene.run(1)
    assert scene.queue.visible_at["0"] - scene.world.now() == 899


@pytest.mark.parametrize("call", ["groups", "cluster", "taint"])
def test_a_failure_is_never_mistaken_for_a_missing_host(call):
    scene = Scene()
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.world.faults.inject(call, Fault.REFUSED, 4)
    scene.run(2)
    assert scene.interrupted() == []
    assert len(scene.queue.messages) == 1
    scene.run(40)
    assert scene.tasks() == 0
    assert scene.queue.messages == {}


def test_an_instance_launched_since_the_last_listing_is_found():
    scene = Scene()
    scene.consumer.index.refresh()
    scene.world.sleep(1)
    group = scene.world.cloud.by_id["a"]
    group.desired += 1
    new = scene.world.cloud.launch(group, launched=0)
    scene.world.tick()
    scene.queue.put(Kind.REBALANCE, new.id)
    scene.run(3)
    assert scene.interrupted() == [scene.world.node_name(new.id)]


@pytest.mark.parametrize(("age", "settings"), [(3600, {}), (0, {"spot_warnings": False})])
def test_an_expired_or_unwanted_warning_harms_nothing(age, settings):
    scene = Scene(**settings)
    scene.queue.put(Kind.SPOT, scene.instance, age)
    scene.run(5)
    assert scene.interrupted() == []
    assert scene.tasks() == 2
    assert scene.queue.messages == {}


def test_a_queued_drain_waits_for_a_pause_and_for_the_pods_and_does_not_decrement():
    scene = Scene(grace_seconds=300)
    group = scene.world.cloud.by_id["a"]
    scene.world.cloud.shield("a", list(group.instances), shielded=True)
    scene.world.cloud.set_desired("a", 3)  # as Clusterman does before it queues
    scene.world.store.set_pause(Pause(0, scene.world.now() + 20))
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(19)
    assert tainted(scene.world) == []
    scene.run(360)
    assert scene.node not in nodes(scene.world)
    assert group.desired == 3
    assert group.fulfilled == 3
    assert scene.world.harm == []
    assert scene.queue.messages == {}


@pytest.mark.parametrize("kind", [Kind.DRAIN, Kind.REBALANCE])
def test_a_protected_node_is_kept_unless_the_cloud_will_terminate_it(kind):
    scene = Scene()
    scene.world.cluster.bind(make_pod("db", 0, protection="is precious"), scene.node)
    scene.queue.put(kind, scene.instance, group="a")
    scene.run(10)
    assert list(scene.world.faults.calls) == []
    assert scene.queue.messages == {}


def test_on_mesos_frameworks_get_the_notice_and_then_the_machine_goes_down():
    scene = Scene(1)
    world = scene.world
    with Master(world.now) as master:
        task = master.add_task(master.add_agent(world.cloud.by_id["a"].alive[0].address))
        mesos = MesosScheduler(Masters(master.url), Conventions(), notice_seconds=90, window_seconds=600, now=world.now)
        served = ServedPool(world.pool, ActionContext(world.cloud, mesos, world), world.store, DrainPolicy())
        scene.consumer = Consumer([served], world, InlineRunner(world))
        scene.queue.put(Kind.SPOT, scene.instance)
        scene.run(70)
        assert len(master.windows) == 1
        assert master.killed == []
        assert mesos.cluster().nodes[0].interrupted
        scene.run(20)
        assert master.killed == [task]
        assert scene.queue.messages == {}


@pytest.mark.parametrize("limit", [{"max_capacity": 40}, {"max_hourly_cost": 40}, {"max_hourly_cost": 6}])
def test_a_wave_of_warnings_is_replaced_once_whatever_the_limit(limit):
    scene = Scene(40)
    world, warned = scene.world, list(scene.world.cloud.by_id["a"].instances)[:30]
    for instance in warned:
        scene.queue.put(Kind.SPOT, instance)
        world.at(
            world.now() + 120, lambda i=instance: i in world.cloud.by_id["a"].instances and world.cloud.interrupt(i)
        )
    scene.run_beside_a_daemon(130, max_weight_to_remove=10, max_tasks_to_kill=0, **limit)
    assert desired(world) == [40]
    assert world.cloud.launches == 30
    assert world.harm == []


def test_a_warned_nodes_pods_get_their_grace_period_though_draining_is_off():
    off = DrainPolicy(mode=DrainMode.OFF)
    scene = Scene(grace_seconds=60, draining=off)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(5)
    minutes(scene.world, 2, draining=off)
    assert scene.node not in nodes(scene.world)
    assert scene.world.harm == []


def test_a_warning_for_a_booting_instance_waits_for_its_node():
    scene = Scene()
    group = scene.world.cloud.by_id["a"]
    group.join_seconds = 30
    scene.world.cloud.set_desired("a", 5)
    scene.queue.put(Kind.SPOT, group.alive[-1].id)
    scene.run(40)
    assert scene.interrupted() == [scene.world.node_name(group.alive[-1].id)]
    assert scene.queue.messages == {}


def test_a_hook_that_is_not_listed_is_not_completed():
    scene = Scene(hooks=("drain",))
    for name in ("backup", "drain"):
        scene.queue.put(Kind.HOOK, scene.instance, group="a", hook=Hook(name, None))
    scene.run(30)
    assert len(scene.queue.completed) == 1
    assert list(scene.queue.messages) == ["0"]


def test_a_daemon_does_not_undo_a_queued_replacement():
    scene = Scene()
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run_beside_a_daemon(20)
    minutes(scene.world, 10)
    assert scene.node not in nodes(scene.world)
    assert scene.world.harm == []
    assert desired(scene.world) == [4]


def test_a_queued_drain_that_is_refused_evicts_no_more_and_expires():
    scene = Scene()
    scene.world.faults.inject("terminate", Fault.REFUSED, 1000)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(2000)
    assert list(scene.world.faults.calls).count("evict") == 2
    assert scene.queue.messages == {}
