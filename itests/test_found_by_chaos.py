"""Faults that the random runs found, each reduced to a small case."""

import pytest

from clusterman.core.drain_lease import DrainLease
from clusterman.core.offerings import Market
from clusterman.core.plan import Lowering
from clusterman.core.pods import Needs, PodTerm
from clusterman.core.policy import BadCondition, RepairPolicy
from clusterman.core.selectors import Taint, selector_of
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.faults import Fault
from clusterman.simulator.store import MemoryStore
from clusterman.simulator.world import World
from tests.support import priced
from tests.support.builders import (
    ZONE,
    Asks,
    codes,
    deploy,
    desired,
    generous,
    instance_of,
    message,
    minutes,
    once,
    plan,
    pool,
    run_on,
    size,
)
from tests.support.node_faults import fail, set_condition


def test_a_pod_does_not_wait_for_a_node_that_another_pod_needs_from_a_failing_group():
    world = pool(0, 0)
    for group in world.cloud.by_id.values():
        group.labels = {"group": group.id}
    world.cloud.by_id["a"].launch_error = "InsufficientInstanceCapacity"
    deploy(world, "tied", 2, 1, needs=Needs(node_selector=selector_of({"group": "a"})))
    autoscaler = world.autoscaler(generous())
    for _ in range(3):
        world.cycle(autoscaler)
    deploy(world, "free", 0.1, 1)
    world.cycle(autoscaler)
    assert desired(world)[1] == 1


def zone_affinity_pool():
    """The workload must stay in y, which is full. The group's next two launches go to x."""
    world = pool(0, zones=("x", "y"), join_seconds=10)
    group = world.cloud.by_id["a"]
    group.desired = 1
    world.cloud.launch(group, zone="y")
    world.sleep(20)
    together = Needs(affinity=(PodTerm(ZONE, selector_of({"app": "db"}), ("default",)),))
    deploy(world, "db", 3, 2, needs=together)
    world.sleep(1)
    return world, group


def test_launches_on_the_way_to_a_pods_zone_do_not_prove_that_the_group_cannot_help():
    world, group = zone_affinity_pool()
    world.cloud.set_desired("a", 3)
    world.sleep(20)
    assert [instance.zone for instance in group.alive] == ["y", "x", "x"]
    assert plan(world, setpoint=1).groups[0].desired == 4


def test_a_group_that_skips_the_pods_zone_is_not_asked_again():
    world, group = zone_affinity_pool()
    for _ in range(3):
        group.desired += world.cloud.launch(group, zone="x").weight
    world.sleep(20)
    assert [report.reason.code for report in plan(world, setpoint=1).pending] == ["pod_unfit"]


def test_instances_that_launch_while_the_clock_is_ahead_get_their_time_to_boot():
    world = pool(1, join_seconds=400)
    autoscaler = world.autoscaler(generous(min_capacity=1))
    world.cycle(autoscaler)
    world.step_clock(3600)
    for _ in range(20):
        world.cycle(autoscaler)
    deploy(world, "web", 3, 3)
    world.cycle(autoscaler)
    launches = world.cloud.launches
    for _ in range(5):
        world.cycle(autoscaler)
    assert world.cloud.launches == launches


def test_instances_that_launch_after_a_clock_step_and_never_join_do_not_set_off_the_orphan_brake():
    world = pool(1)
    world.cloud.by_id["a"].never_join = True
    autoscaler = world.autoscaler(generous(min_capacity=1))
    world.cycle(autoscaler)
    world.step_clock(3600)
    deploy(world, "web", 3, 6)
    assert "orphan_brake" not in codes(*(world.cycle(autoscaler) for _ in range(20)))


def test_consolidation_leaves_the_replacement_of_a_stale_node_that_cannot_be_drained():
    world = priced.estate("groups", [priced.MEDIUM])
    priced.run(world, "job", 2, 1, protection="has no owner")
    world.cloud.change(priced.instances(world)[0].id, stale=True)
    priced.play(world, priced.consolidating(), 20)
    assert world.cloud.launches == 1


def test_a_new_node_that_becomes_unreachable_is_not_waited_for():
    world = pool(0, join_seconds=1, ready_seconds=600)
    deploy(world, "web", 1, 1)
    autoscaler = world.autoscaler(generous())
    world.cycle(autoscaler)
    world.cycle(autoscaler)
    fail(world, "node-001")
    world.cycle(autoscaler)
    assert desired(world) == [2]


def test_a_pod_that_arrives_while_the_last_answer_about_its_node_is_slow_keeps_the_node():
    world = pool(1)

    def slow_last_read():
        world.faults.slow("node", 40)
        world.after(30, lambda: run_on(world, ["node-001"]))

    world.faults.before("group", slow_last_read)
    once(world)
    assert (desired(world), world.harm) == ([1], [])


def test_the_node_that_another_process_drains_is_the_one_above_the_desired_capacity():
    world = pool(2)
    deploy(world, "web", 1.4, 4)
    group, autoscaler = world.cloud.by_id["a"], world.autoscaler(generous())
    world.cycle(autoscaler)
    group.extra = 1
    world.cloud.launch(group)
    world.cluster.lease_drain("node-001", DrainLease(1, int(world.now())), world.now())
    assert autoscaler.run().removals == ()


def test_our_protection_is_removed_although_a_heavy_instance_overshoots_the_desired_capacity():
    world = pool(1, weight=4, launches_hang=True)
    group = world.cloud.by_id["a"]
    group.desired = 12
    minutes(world, 1, Asks(cpus=2.8))
    assert group.alive[0].shielded
    group.desired, group.launches_hang = 5, False
    minutes(world, 8, Asks(cpus=3.5))
    assert not any(instance.shielded for instance in group.alive)


def test_an_instance_that_is_protected_while_the_answer_about_its_group_is_slow_stays():
    world = pool(1)
    instance = instance_of(world, "node-001")
    world.faults.slow("group", 40)
    world.after(35, lambda: world.cloud.change(instance, protection="it is tagged"))
    once(world)
    assert desired(world) == [1]


def test_a_pod_is_not_given_up_because_its_new_node_could_not_be_labelled():
    market = {"karpenter.sh/capacity-type": "on-demand"}
    world = priced.estate("direct", offered=[priced.SMALL], market_labels={Market.ON_DEMAND: market})
    priced.run(world, "picky", 1, 1, needs=Needs(node_selector=selector_of(market)))
    world.faults.deny("label")
    assert "pod_not_helped" not in codes(*priced.play(world, priced.tight(), 10))


def test_a_pod_does_not_wait_for_an_instance_that_ended_before_any_read_listed_it():
    world = priced.estate("direct", offered=[priced.SMALL], unlisted_seconds=50, terminate_seconds=10)
    deploy(world, "web", 1, 1)
    world.sleep(1)
    once(world, priced.PODS_ONLY)
    (group,) = world.cloud.by_id.values()
    world.cloud.interrupt(group.alive[0].id)
    world.sleep(60)
    once(world, priced.PODS_ONLY)
    assert group.alive


def test_a_clock_step_between_a_start_and_its_first_decision_does_not_shorten_the_scale_down_delay():
    world = pool(4)
    minutes(world, 1, Asks(cpus=11), scale_down_delay_seconds=900)
    restarted = world.autoscaler(generous(scale_down_delay_seconds=900), Asks(cpus=1))
    world.step_clock(3600)
    world.cycle(restarted)
    assert desired(world) == [4]


@pytest.mark.parametrize(("new_pods", "waiting"), [(0, ["default/small"]), (1, [])])
def test_a_workload_waits_after_a_drain_left_its_pod_pending_unless_demand_had_grown(new_pods, waiting):
    """The big pod fits on node-001. The scheduler prefers the emptier node-002, which both small pods need."""
    world = pool(3, allocatable=size(8))
    run_on(world, ["node-001", "node-001"], 2.5, protection="has no owner")
    run_on(world, ["node-002"], 4, protection="has no owner")
    for name, cpus, replicas in (("big", 3, 1), ("small", 2, 2)):
        model = make_pod(name, cpus)
        workload = world.cluster.deploy(model, replicas, grace_seconds=20, admits=lambda bin: bin.name == "node-003")
        world.tick()
        workload.admits = lambda bin: True
    autoscaler = world.autoscaler(priced.tight())
    autoscaler.run()
    autoscaler.manager.wait(5)
    workload.replicas += new_pods
    world.sleep(5)
    assert autoscaler.run().withdrawals
    assert [name for name, evicted in world.store.memory().evicted.items() if evicted.refusals] == waiting


def test_a_cancelled_drain_does_not_go_on_because_its_taint_could_not_be_removed():
    world, signal = pool(2), Asks(cpus=1)
    deploy(world, "web", 1, 2, grace_seconds=600)
    autoscaler = world.autoscaler(generous(), signal)
    world.cycle(autoscaler)
    world.faults.deny("untaint")
    signal.request = {"cpus": 5.5}
    assert world.cycle(autoscaler).withdrawals
    signal.request = {"cpus": 1}
    assert world.cycle(autoscaler).withdrawals


def test_an_instance_that_aws_launched_during_a_drain_stays_when_the_drain_is_cancelled():
    world = pool(2)
    group = world.cloud.by_id["a"]
    run_on(world, ["node-001", "node-002"], protection="is precious")
    world.cluster.taint("node-001", world.now())
    group.extra = 1
    world.cloud.launch(group)
    world.sleep(130)
    record = plan(world, Asks(cpus=2))
    assert record.withdrawals
    assert record.removals == ()


def test_a_pod_does_not_wait_for_each_draining_node_in_turn_when_no_taint_can_be_removed():
    world = pool(4)
    run_on(world, list(world.cluster.nodes), safe_to_evict=True)
    for node in list(world.cluster.nodes):
        world.cluster.taint(node, world.now())
    world.cluster.doubts = ("the drains wait",)
    world.faults.deny("untaint")
    deploy(world, "web", 0.2, 1)
    minutes(world, 2, Asks(cpus=0))
    assert world.cloud.launches == 1


def test_the_token_of_an_instance_that_has_gone_is_not_sent_again_after_a_restart_without_the_store():
    world = priced.estate("direct", offered=[priced.SMALL])
    deploy(world, "web", 1, 1)
    minutes(world, 2, priced.PODS_ONLY)
    world.store = MemoryStore()
    autoscaler = world.autoscaler(generous(), priced.PODS_ONLY)
    for _ in range(6):
        world.cycle(autoscaler)
    world.cloud.interrupt(priced.instances(world)[0].id)
    world.sleep(30)
    world.cycle(autoscaler)
    assert priced.instances(world)


def test_an_instance_that_aws_launched_is_not_the_excess_while_a_termination_is_unconfirmed():
    world = pool(2)
    group, autoscaler = world.cloud.by_id["a"], world.autoscaler(generous(), Asks(cpus=2))
    world.faults.inject("terminate", Fault.LOST_REQUEST)
    world.cycle(autoscaler)
    group.extra = 1
    world.cloud.launch(group)
    assert Lowering.EXCESS not in [removal.lowering for removal in autoscaler.run().removals]


def test_an_alert_fires_for_an_unhealthy_node_that_somebody_made_stale_and_whose_pod_fits_nowhere():
    world = pool(10)
    deploy(world, "web", 2.5, 10)
    repair = RepairPolicy(enabled=True, conditions=(BadCondition("KernelReady", "False", 60),))
    world.cloud.change(instance_of(world, "node-001"), stale=True)
    set_condition(world, "node-001", "KernelReady", "False")
    records = minutes(world, 5, Asks(cpus=25), repair=repair)
    assert "would fit on no other node" in message(records[-1], "repair_blocked")


def test_a_clock_step_before_the_very_first_decision_does_not_make_new_instances_look_old():
    world = pool(1)
    autoscaler = world.autoscaler(generous(), Asks(cpus=5))
    world.step_clock(3600)
    for _ in range(2):
        world.cycle(autoscaler)
    assert [absence.saw_launch for absence in world.store.memory().absences.values()] == [True]


@pytest.mark.parametrize(("has_been_ready", "launches"), [(False, 1), (True, 2)])
def test_a_pod_waits_for_a_new_node_that_is_starting_but_not_for_one_that_has_failed(has_been_ready, launches):
    world = pool(0, join_seconds=10, ready_seconds=600)
    deploy(world, "web", 1, 1)
    autoscaler = world.autoscaler(generous())
    for _ in range(2):
        world.cycle(autoscaler)
    if has_been_ready:
        fail(world, "node-001", "False")
    world.cycle(autoscaler)
    assert world.cloud.launches == launches


def test_a_drain_leaves_the_room_for_tied_pods_whose_budget_makes_them_wait():
    world = World(kube_scheduler=True)
    world.add_group("a", 2, allocatable=size(8), labels={"group": "a"})
    world.add_group("b", 1, allocatable=size(8), labels={"group": "b"})
    run_on(world, ["node-002"], 1.5, protection="must stay")
    run_on(world, ["node-003"], 5, protection="must stay")
    for name in ("node-002", "node-003"):
        world.cluster.change(name, taints=(Taint("closed"),))
    deploy(world, "tied", 2, 3, needs=Needs(node_selector=selector_of({"group": "a"})))
    deploy(world, "free", 1.5, 1)
    world.cluster.budgets.append(Budget("tied", selector_of({"app": "tied"}), 1))
    world.sleep(30)
    for name in ("node-002", "node-003"):
        world.cluster.change(name, taints=())
    assert len(world.cluster.nodes["node-001"].pods) == 4
    minutes(world, 5, Asks(cpus=1))
    assert list(world.cluster.nodes) == ["node-002", "node-003"]
    assert world.cluster.evictions == 4
