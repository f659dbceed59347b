"""The consumer of notices, on the simulated world."""

import pytest
from msgspec import structs

from clusterman.actions.runners import InlineRunner
from clusterman.actions.task import ActionContext
from clusterman.core.groups import Lifecycle
from clusterman.core.notices import Hook, Kind, Message, Notice
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.selectors import selector_of
from clusterman.core.snapshot import Pause
from clusterman.interruptions.consumer import Consumer
from clusterman.interruptions.instance_index import ServedPool
from clusterman.mesos.master import Masters
from clusterman.mesos.nodes import Conventions
from clusterman.mesos.scheduler import MesosScheduler
from clusterman.simulator.cluster import Budget
from clusterman.simulator.faults import Fault
from tests.support.builders import *
from tests.support.lab.mesos import Master


class Queue:
    name = "queue"

    def __init__(self, world):
        self._world, self.messages, self.visible_at = world, {}, {}
        self.completed, self.heartbeats, self.deliveries = [], [], 0

    def put(self, kind=None, instance="", age=0, **fields):
        sent, number = self._world.now() - age, str(len(self.visible_at))
        notice = kind and Notice(kind, instance, sent, **fields)
        self.messages[number] = Message(id=number, receipt="", sent=sent, notice=notice, fault="garbled")
        self.visible_at[number] = 0

    def receive(self, hold_seconds):
        batch = [m for m in self.messages.values() if self.visible_at[m.id] <= self._world.now()][:10]
        for message in batch:
            self.hide(message, hold_seconds)
        self.deliveries += len(batch)
        return batch

    def hide(self, message, seconds):
        self.visible_at[message.id] = self._world.now() + seconds

    def delete(self, message):
        self.messages.pop(message.id, None)

    def prolong_hook(self, notice):
        self.heartbeats.append(self._world.now())

    def complete_hook(self, notice):
        self.completed.append((notice.instance_id, sum(len(n.load.tasks) for n in self._on(notice.instance_id))))

    def _on(self, instance):
        return [node for node in self._world.cluster.nodes.values() if node.instance_id == instance]


class Scene:
    def __init__(self, count=4, grace_seconds=10, **served):
        self.world = pool(count, price=1)
        deploy(self.world, "web", 1.4, 2 * count, grace_seconds)
        self.queue, self._served = Queue(self.world), {"draining": DrainPolicy(), **served}
        self.node = nodes(self.world)[0]
        self.instance = instance_of(self.world, self.node)
        self.restart()

    def restart(self):
        world = self.world
        served = ServedPool(world.pool, ActionContext(world.cloud, world.cluster, world), world.store, **self._served)
        self.consumer = Consumer([served], world, InlineRunner(world))

    def run(self, seconds):
        for _ in range(seconds):
            while self.consumer.poll(self.queue):
                pass
            self.consumer.advance()
            self.consumer.advance()
            self.world.sleep(1)

    def run_beside_a_daemon(self, seconds, **settings):
        """Its period outlasts the scene, so that only the cycles that a watch would wake come after the first."""
        autoscaler = self.world.autoscaler(generous(**settings))
        autoscaler.run()
        for second in range(seconds):
            self.run(1)
            if second % 5 == 0:
                autoscaler.run(growth_only=True)
            autoscaler.manager.advance()
            autoscaler.manager.advance()

    def tasks(self):
        return len(self.world.cluster.nodes[self.node].load.tasks)

    def condemned(self):
        return [name for name, node in self.world.cluster.nodes.items() if node.interrupted]

    def hold_by_budget(self):
        self.world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 0))


def test_a_spot_warning_taints_at_once_and_the_planner_asks_for_the_replacement():
    scene = Scene(20)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(1)
    assert (scene.condemned(), len(scene.queue.messages)) == ([scene.node], 1)
    record = scene.world.autoscaler(generous()).run(growth_only=True)
    assert (desired(scene.world), "interrupted" in codes(record)) == ([21], True)  # though within the margin
    scene.run(30)
    assert (scene.tasks(), scene.queue.messages, scene.queue.deliveries) == (0, {}, 1)
    minutes(scene.world, 5)
    assert (scene.world.cluster.pending, scene.node in nodes(scene.world), scene.world.harm) == ({}, False, [])


@pytest.mark.parametrize("hindrance", ["budget", "protection", "wait"])
def test_what_is_not_evicted_is_ended_in_time_for_its_grace(hindrance):
    scene = Scene(grace_seconds=30, draining=DrainPolicy(mode=DrainMode("wait" if hindrance == "wait" else "evict")))
    if hindrance == "budget":
        scene.hold_by_budget()
    elif hindrance == "protection":
        pods = scene.world.cluster.nodes[scene.node].pods
        scene.world.cluster.change(scene.node, pods=tuple(structs.replace(p, protection="is precious") for p in pods))
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(70)
    assert not any(pod.terminating for pod in scene.world.cluster.nodes[scene.node].pods)
    scene.run(45)
    assert (scene.tasks(), scene.queue.messages, scene.queue.deliveries) == (0, {}, 1)


def test_after_a_rebalance_recommendation_pods_leave_only_once_they_fit_elsewhere():
    scene = Scene()
    scene.queue.put(Kind.REBALANCE, scene.instance)
    scene.run(10)
    first = minutes(scene.world, 1)[0]
    assert (kept(first), scene.world.cluster.evictions, scene.queue.messages) == ({scene.node: "no_room"}, 0, {})
    minutes(scene.world, 5, max_tasks_to_kill=0)
    assert (scene.node in nodes(scene.world), desired(scene.world), scene.world.harm) == (False, [4], [])


def test_a_hook_is_prolonged_and_completed_once_the_pods_have_gone_even_across_a_restart():
    scene = Scene(grace_seconds=100)
    scene.world.cloud.change(scene.instance, lifecycle=Lifecycle.TERMINATING)
    scene.queue.put(Kind.HOOK, scene.instance, age=3000, group="a", hook=Hook("drain", "t"))
    scene.run(45)
    assert (scene.queue.completed, len(scene.queue.heartbeats)) == ([], 4)
    scene.restart()
    scene.run(70)
    assert (scene.queue.completed, scene.queue.messages) == ([(scene.instance, 0)], {})


def test_a_hook_waits_for_a_budget_until_the_drains_time_is_up():
    scene = Scene(draining=DrainPolicy(timeout_seconds=300))
    scene.hold_by_budget()
    scene.queue.put(Kind.HOOK, scene.instance, group="a", hook=Hook("drain", None))
    scene.run(295)
    assert (scene.tasks(), scene.queue.completed) == (2, [])
    scene.run(30)
    assert scene.queue.completed == [(scene.instance, 0)]


def test_duplicates_share_the_work_and_a_late_one_is_deleted():
    scene = Scene()
    for _ in range(3):
        scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(30)
    assert (scene.world.cluster.evictions, scene.queue.messages) == (2, {})
    scene.world.cloud.interrupt(scene.instance)
    scene.world.sleep(600)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(2)
    assert (scene.queue.messages, scene.consumer.tally["spot_warning", "needless"]) == ({}, 1)


def test_foreign_and_garbled_messages_stay_for_their_owner_and_hold_nothing_up():
    scene = Scene()
    scene.queue.put()
    scene.queue.put(Kind.SPOT, "i-theirs")
    scene.queue.put(Kind.HOOK, "i-theirs", group="theirs", hook=Hook("drain", "t"))
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(30)
    assert (scene.tasks(), list(scene.queue.messages), scene.queue.completed) == (0, ["0", "1", "2"], [])
    assert all(scene.queue.visible_at[number] <= scene.world.now() for number in scene.queue.messages)
    scene.world.sleep(86400)
    scene.run(1)
    assert scene.queue.visible_at["0"] - scene.world.now() == 899


@pytest.mark.parametrize("call", ["groups", "cluster", "taint"])
def test_a_failure_is_never_taken_for_a_missing_host(call):
    scene = Scene()
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.world.faults.inject(call, Fault.REFUSED, 4)
    scene.run(2)
    assert (scene.condemned(), len(scene.queue.messages)) == ([], 1)
    scene.run(40)
    assert (scene.tasks(), scene.queue.messages) == (0, {})


def test_an_instance_launched_since_the_last_listing_is_found():
    scene = Scene()
    scene.consumer.register.renew()
    scene.world.sleep(1)
    group = scene.world.cloud.by_id["a"]
    group.desired += 1
    new = scene.world.cloud.launch(group, launched=0)
    scene.world.tick()
    scene.queue.put(Kind.REBALANCE, new.id)
    scene.run(3)
    assert scene.condemned() == [scene.world.node_name(new.id)]


@pytest.mark.parametrize(("age", "settings"), [(3600, {}), (0, {"spot_warnings": False})])
def test_a_lapsed_or_unwanted_warning_harms_nothing(age, settings):
    scene = Scene(**settings)
    scene.queue.put(Kind.SPOT, scene.instance, age)
    scene.run(5)
    assert (scene.condemned(), scene.tasks(), scene.queue.messages) == ([], 2, {})


def test_a_queued_drain_waits_out_a_pause_and_the_pods_and_lowers_nothing():
    scene = Scene(grace_seconds=300)
    group = scene.world.cloud.by_id["a"]
    scene.world.cloud.shield("a", list(group.instances), shielded=True)
    scene.world.cloud.set_desired("a", 3)  # as Clusterman does before it queues
    scene.world.store.set_pause(Pause(0, scene.world.now() + 20))
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(19)
    assert tainted(scene.world) == []
    scene.run(360)
    assert (scene.node in nodes(scene.world), group.desired, group.fulfilled) == (False, 3, 3)
    assert (scene.world.harm, scene.queue.messages) == ([], {})


@pytest.mark.parametrize("kind", [Kind.DRAIN, Kind.REBALANCE])
def test_a_protected_node_that_need_not_go_is_spared(kind):
    scene = Scene()
    scene.world.cluster.bind(make_pod("db", 0, protection="is precious"), scene.node)
    scene.queue.put(kind, scene.instance, group="a")
    scene.run(10)
    assert (list(scene.world.faults.calls), scene.queue.messages) == ([], {})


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
        assert (len(master.windows), master.killed, mesos.cluster().nodes[0].interrupted) == (1, [], True)
        scene.run(20)
        assert (master.killed, scene.queue.messages) == ([task], {})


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
    assert (desired(world), world.cloud.launches, world.harm) == ([40], 30, [])


def test_a_warned_nodes_pods_get_their_grace_though_draining_is_off():
    off = DrainPolicy(mode=DrainMode.OFF)
    scene = Scene(grace_seconds=60, draining=off)
    scene.queue.put(Kind.SPOT, scene.instance)
    scene.run(5)
    minutes(scene.world, 2, draining=off)
    assert (scene.node in nodes(scene.world), scene.world.harm) == (False, [])


def test_a_warning_for_a_booting_instance_waits_for_its_node():
    scene = Scene()
    group = scene.world.cloud.by_id["a"]
    group.join_seconds = 30
    scene.world.cloud.set_desired("a", 5)
    scene.queue.put(Kind.SPOT, group.alive[-1].id)
    scene.run(40)
    assert (scene.condemned(), scene.queue.messages) == ([scene.world.node_name(group.alive[-1].id)], {})


def test_somebody_elses_hook_is_left_to_them():
    scene = Scene(hooks=("drain",))
    for name in ("backup", "drain"):
        scene.queue.put(Kind.HOOK, scene.instance, group="a", hook=Hook(name, None))
    scene.run(30)
    assert (len(scene.queue.completed), list(scene.queue.messages)) == (1, ["0"])


def test_a_daemon_does_not_undo_a_queued_replacement():
    scene = Scene()
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run_beside_a_daemon(20)
    minutes(scene.world, 10)
    assert (scene.node in nodes(scene.world), scene.world.harm, desired(scene.world)) == (False, [], [4])


def test_a_queued_drain_that_fails_backs_off_and_lapses():
    scene = Scene()
    scene.world.faults.inject("terminate", Fault.REFUSED, 1000)
    scene.queue.put(Kind.DRAIN, scene.instance, group="a")
    scene.run(2000)
    assert (list(scene.world.faults.calls).count("taint"), scene.queue.messages) == (3, {})
