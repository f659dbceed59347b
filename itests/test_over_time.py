"""Scenarios that take many cycles, on the simulated world."""

import pytest

from clusterman import DrainMode, DrainPolicy
from clusterman.core.groups import Lifecycle
from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.plan import Result
from clusterman.core.pods import Needs, Role
from clusterman.core.selectors import NodeTerm, Taint, Toleration, selector_of
from clusterman.core.snapshot import Pause
from clusterman.signals import PendingPodsSignal, SignalSource
from clusterman.simulator.cluster import Budget
from clusterman.simulator.faults import Crash, Fault
from tests.support.builders import *


def results(*records):
    return [outcome.result for record in records for outcome in record.outcomes]


def test_a_small_pod_on_full_nodes_gets_a_node_that_then_stays():
    world = pool(5, allocatable=size(1))
    run_on(world, nodes(world), 0.85)
    deploy(world, "small", 0.2, 1)
    assert {record.applied_target for record in minutes(world, 15, setpoint=0.9)} == {6}
    assert (world.cluster.pending, world.cluster.evictions) == ({}, 0)


def test_it_grows_once_while_nodes_boot():
    world = pool(2, join_seconds=600)
    deploy(world, "web", 3, 4)
    minutes(world, 8)
    assert list(world.faults.calls) == ["set_desired"]


@pytest.mark.parametrize("existing", [0, 3])
@pytest.mark.parametrize("fault", [{"never_join": True}, {"ready_seconds": 10**6}], ids=["no node", "never ready"])
def test_launches_that_never_join(existing, fault):
    world = pool(existing)
    group = world.cloud.by_id["a"]
    vars(group).update(fault)
    deploy(world, "web", 3, existing + 4)
    autoscaler = world.autoscaler(generous())
    records, alive = [], []
    for _ in range(90):
        records.append(world.cycle(autoscaler))
        alive.append(len(group.alive))
    assert max(alive) == alive[0], "more than one batch was alive"
    assert min(alive) == existing
    assert {"stuck_pool", "group_backoff"} <= codes(*records)

    group.never_join, group.ready_seconds = False, 0
    records = [world.cycle(autoscaler) for _ in range(70)]
    assert not world.cluster.pending
    assert not codes(records[-1]) & {"stuck_pool", "group_backoff"}


def test_one_bad_boot_is_just_replaced():
    world = pool(5)
    group = world.cloud.by_id["a"]
    group.never_join = True
    minutes(world, 1, Asks(cpus=16.8))
    group.never_join = False
    minutes(world, 35, Asks(cpus=16.8))
    assert (len(nodes(world)), len(group.alive), world.cloud.launches) == (6, 6, 2)


@pytest.mark.parametrize("fault", [{"launch_error": "no capacity"}, {"launches_hang": True}])
@pytest.mark.parametrize("signal", [None, Asks(cpus=336)], ids=["pods", "totals"])
def test_the_target_does_not_wind_up(fault, signal):
    world = pool(100, **fault)
    deploy(world, "web", 2.8, 120)
    source = signal or SignalSource("pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})
    records = minutes(world, 45, source)
    assert {record.groups[0].desired for record in records} == {120}
    assert "stuck_pool" in codes(records[-1])


def test_a_failed_launch_moves_the_shortfall_at_once_and_spot_is_tried_again():
    world = pool(2, 2)
    spot = world.cloud.by_id["b"]
    spot.priority, spot.launch_error = 10, "InsufficientInstanceCapacity"
    records = minutes(world, 2, Asks(cpus=28))
    assert [targets(record) for record in records] == [[2, 8], [8, 2]]
    assert "InsufficientInstanceCapacity" in message(records[1], "group_backoff")
    assert targets(minutes(world, 1, Asks(cpus=33.6))[0]) == [10, 2]
    spot.launch_error = None
    minutes(world, 6, Asks(cpus=33.6))
    assert targets(minutes(world, 1, Asks(cpus=56))[0]) == [10, 10]
    assert not any(instance.shielded for instance in spot.alive), "our scale-in protection was left on"


@pytest.mark.parametrize("fault", [{"launches_hang": True}, {"never_join": True}, {"launch_error": "no capacity"}])
def test_pods_get_nodes_from_a_healthy_group_by_the_deadline(fault):
    world = pool(1, 1)
    vars(world.cloud.by_id["b"]).update(fault, priority=10)
    deploy(world, "web", 3, 6)
    minutes(world, 20)
    assert not world.cluster.pending


def test_a_group_that_cannot_launch_is_passed_over():
    world = pool(1, 1)
    world.cloud.by_id["a"].launch_suspended = True
    assert targets(plan(world, Asks(cpus=28))) == [1, 9]


def test_buying_stops_once_a_node_has_not_helped():
    world = pool(2)
    run_on(world, nodes(world), 2.75)
    world.cluster.deploy(make_pod("picky", 3), 1, admits=lambda node: False)
    records = minutes(world, 180)
    assert list(world.faults.calls).count("set_desired") == 1
    assert "pod_not_helped" in codes(records[-1])
    assert desired(world) == [2]


def test_a_limit_that_we_cannot_see_is_met_node_by_node():
    world = pool(1)
    workload = world.cluster.deploy(
        make_pod("volumes", 0.1), 6, admits=lambda node: len(node.pods) + len(node.placed) < 2
    )
    minutes(world, 25, max_tasks_to_kill=0)
    assert not world.cluster.pending
    assert (len(workload.pods), len(nodes(world))) == (6, 3)


def test_an_optimistic_catalogue_costs_one_trial():
    world = pool(0, allocatable=size(3.9), catalogue=size(4))
    deploy(world, "snug", 4, 1)
    records = minutes(world, 60)
    assert world.cloud.launches == 1
    assert (desired(world), "pod_unfit" in codes(records[-1])) == ([0], True)


def test_a_gpu_that_is_advertised_late():
    world = pool(0, allocatable=size(**{GPU: 1}), join_seconds=60, ready_seconds=30, device_seconds=180)
    deploy(world, "train", 1, 1, needs=Needs(requests=((GPU, 1),)))
    one_for_one = SignalSource("pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})
    minutes(world, 20, one_for_one, setpoint=1)
    assert (list(world.faults.calls), world.cloud.launches, world.cluster.pending) == (["set_desired"], 1, {})


def test_a_gpu_that_never_comes_is_not_bought_again():
    world = pool(0, allocatable=size(**{GPU: 1}), device_seconds=10**6)
    deploy(world, "train", 1, 1, needs=Needs(requests=((GPU, 1),)))
    minutes(world, 120)
    assert list(world.faults.calls).count("set_desired") == 1


@pytest.mark.parametrize("by", ["totals", "pods"])
def test_drains_are_called_off_before_anything_launches(by):
    world = pool(10)
    deploy(world, "slow", 0.1, 10, grace_seconds=900)
    signal = Asks(cpus=14)
    autoscaler = world.autoscaler(generous(), signal)
    world.cycle(autoscaler)
    assert len(tainted(world)) == 5
    world.faults.calls.clear()
    if by == "pods":
        deploy(world, "web", 3, 11)
    else:
        signal.request = {"cpus": 30.8}
    world.cycle(autoscaler)
    assert list(world.faults.calls) == ["untaint"] * 5 + ["set_desired"]
    assert desired(world) == [11]


@pytest.mark.parametrize("moment", ["group", "shield", "set_desired"])
def test_a_launch_during_the_lowering_ends_no_busy_instance(moment):
    world = pool(6, launches_hang=True)
    group = world.cloud.by_id["a"]
    group.desired = 7
    run_on(world, nodes(world), 2.8)
    world.faults.before(moment, lambda: world.cloud.launch(group))
    minutes(world, 15)
    assert (world.harm, desired(world), len(group.alive)) == ([], [6], 6)


@pytest.mark.parametrize("fault", [Fault.LOST_REPLY, Fault.LOST_REQUEST, Fault.REFUSED, None])
def test_the_desired_capacity_falls_once(fault):
    world = pool(5, terminate_seconds=300)
    if fault:
        world.faults.inject("terminate", fault)
    minutes(world, 10, Asks(cpus=11.2))
    assert (desired(world), list(world.cloud.decrements.values())) == ([4], [1])


def test_zones_stay_balanced_under_az_rebalance():
    world = pool(9, zones=("x", "y", "z"), rebalances=True)
    run_on(world, [name for name, node in world.cluster.nodes.items() if node.labels[ZONE] != "x"], 2.5)
    records = minutes(world, 10, Asks(cpus=15), max_tasks_to_kill=0)
    assert (world.harm, desired(world)) == ([], [8])
    assert "AZRebalance" in message(records[-1], "az_rebalance")


@pytest.mark.parametrize("moment", ["taint", "node"])
@pytest.mark.parametrize("mode", [DrainMode.EVICT, DrainMode.OFF])
@pytest.mark.parametrize("protection", ["is precious", None])
def test_a_pod_that_binds_around_the_taint_calls_the_removal_off(moment, mode, protection):
    world = pool(1)
    world.faults.before(moment, lambda: run_on(world, nodes(world), protection=protection))
    record = once(world, draining=DrainPolicy(mode=mode))
    assert (results(record), record.ok) == ([Result.DEFERRED], True)
    assert (list(world.faults.calls), tainted(world)) == (["taint", "untaint"], [])


def test_an_instance_tagged_during_its_drain_stays():
    world = pool(1)
    world.faults.before("node", lambda: world.cloud.change("i-00000001", protection="it is tagged"))
    once(world)
    assert (desired(world), tainted(world)) == ([1], [])


def test_the_instance_lives_until_the_pod_is_gone_and_growth_does_not_wait():
    world = pool(2)
    world.add_group("gpu", 0, allocatable=size(**{GPU: 1}), taints=(Taint("gpu"),))
    deploy(world, "slow", 1.3, 2, grace_seconds=600)
    autoscaler = world.autoscaler(generous())
    for _ in range(5):
        world.cycle(autoscaler)
    assert (len(tainted(world)), desired(world)) == (1, [2, 0])
    deploy(world, "train", 0.01, 1, needs=Needs(requests=((GPU, 1),), tolerations=(Toleration("gpu"),)))
    world.cycle(autoscaler)
    assert desired(world)[1] > 0
    for _ in range(7):
        world.cycle(autoscaler)
    assert (world.harm, world.cloud.decrements.total() >= 1) == ([], True)


def test_a_drain_that_times_out_is_undone_and_backed_off():
    world = pool(2)
    deploy(world, "stuck", 1, 2, grace_seconds=10**6)
    run_on(world, ["node-001"], 0.1, protection="is precious")
    records = minutes(world, 9, draining=DrainPolicy(timeout_seconds=150))
    assert (results(*records), tainted(world), desired(world)) == ([Result.TIMED_OUT], [], [2])
    assert list(world.faults.calls).count("taint") == 1


def test_force_terminate_ends_it_at_the_timeout():
    world = pool(2)
    deploy(world, "stuck", 1, 2, grace_seconds=10**6)
    began = world.now()
    once(world, draining=DrainPolicy(timeout_seconds=150, force_terminate=True))
    assert (desired(world), world.now() - began) == ([1], pytest.approx(150))


def test_waiting_lets_a_job_finish():
    world = pool(2)
    job = deploy(world, "job", 1, 2, role=Role.BATCH, protection="is a job")
    waiting = {"draining": DrainPolicy(mode=DrainMode.WAIT, timeout_seconds=math.inf)}
    minutes(world, 90, **waiting)
    assert (len(tainted(world)), desired(world)) == (1, [2])
    job.replicas = 0
    minutes(world, 2, **waiting)
    assert (desired(world), world.cluster.evictions, world.harm) == ([0], 0, [])


@pytest.mark.parametrize("call", ["taint", "evict", "terminate"])
@pytest.mark.parametrize("cpus", [2, 8], ids=["finished", "undone"])
def test_a_restart_finishes_or_undoes_the_drain(call, cpus):
    world = pool(3)
    deploy(world, "web", 0.5, 3)
    world.cluster.change("node-001", taints=(Taint(CORDON_TAINT),))
    world.faults.inject(call, Fault.CRASH)
    with pytest.raises(Crash):
        once(world, Asks(cpus=2))
    minutes(world, 5, Asks(cpus=cpus))
    # The cordoned node is no headroom, so 8 cpus take three others.
    assert (desired(world), tainted(world), world.harm) == ([2 if cpus == 2 else 4], [], [])
    assert world.cluster.nodes["node-001"].cordoned


def test_a_failed_taint_stops_the_drain():
    world = pool(2)
    deploy(world, "web", 0.5, 2)
    world.faults.inject("taint", Fault.REFUSED, 99)
    record = once(world)
    assert (record.ok, world.cluster.evictions, desired(world)) == (False, 0, [2])


def test_a_failed_resize_spares_its_group_and_stops_no_other():
    world = pool(3, 3)
    for name in ("node-001", "node-004"):
        world.cloud.change(instance_of(world, name), stale=True)
    add_pending(world, 3.9, 6, mem=1)
    run_on(world, nodes(world), 0.2)
    real = world.cloud.set_desired

    def refuse_a(group, size):
        if group == "a":
            world.faults.inject("set_desired", Fault.REFUSED)
        real(group, size)

    world.cloud.set_desired = refuse_a
    record = once(world, Asks(cpus=1))
    assert sorted(removed(record)) == ["node-001", "node-004"]
    assert (record.ok, desired(world)[0], "node-001" in nodes(world), "node-004" in nodes(world)) == (
        False,
        3,
        True,
        False,
    )
    assert desired(world)[1] > 3


def test_a_pause_stops_a_drain_under_way():
    world = pool(1)
    world.faults.before("node", lambda: world.store.set_pause(Pause(0)))
    once(world)
    assert list(world.faults.calls) == ["taint"]


def test_throttled_reads_change_nothing_and_it_recovers():
    world = pool(5)
    world.faults.inject("groups", Fault.REFUSED, 3)
    records = minutes(world, 4)
    assert [record.ok for record in records] == [False, False, False, True]
    assert [len(record.removals) for record in records] == [0, 0, 0, 5]


def mark_stale(world):
    for name in nodes(world):
        world.cloud.change(instance_of(world, name), stale=True)


def test_stale_nodes_go_only_as_replacements_join():
    world = pool(30)
    deploy(world, "web", 1.4, 60)
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 4))
    old = set(nodes(world))
    mark_stale(world)
    autoscaler = world.autoscaler(generous(max_weight_to_add=10))
    for _ in range(40):
        world.cycle(autoscaler)
        assert len(nodes(world)) - len(tainted(world)) >= 30
    assert (old & set(nodes(world)), desired(world), world.harm) == (set(), [30], [])


def test_one_stale_node_is_replaced_despite_the_margin():
    world = pool(20)
    world.cloud.change("i-00000001", stale=True)
    minutes(world, 6, Asks(cpus=56))
    assert ("node-001" in nodes(world), len(nodes(world))) == (False, 20)


def test_stale_weight_counts_against_the_groups_maximum():
    world = pool(10, max_size=10)
    mark_stale(world)
    record = once(world, Asks(cpus=28))
    assert not world.faults.calls
    assert "MaxSize of 10" in message(record, "max_capacity")


def test_more_stale_instances_than_desired_is_a_target_of_zero():
    world = pool(5, shields_new_instances=True)
    world.cloud.by_id["a"].desired = 2
    mark_stale(world)
    record = plan(world, Asks(cpus=14))
    assert (record.current_target, record.groups[0].desired) == (0, 10)


@pytest.mark.parametrize("obstacle", ["pending instance", "no right to shield", "refresh"])
@pytest.mark.parametrize("signal", [Asks(cpus=112), Broken()], ids=["sure", "in doubt"])
def test_a_shortfall_moves_once_even_if_its_group_cannot_be_lowered(obstacle, signal):
    world = pool(5, 5)
    failing = world.cloud.by_id["a"]
    failing.launch_error, failing.refreshing = "no capacity", obstacle == "refresh"
    if obstacle == "pending instance":
        world.cloud.change("i-00000001", lifecycle=Lifecycle.PENDING)
    world.faults.inject("shield", Fault.REFUSED, 999)
    autoscaler = world.autoscaler(generous(max_weight_to_remove=10), signal, Asks(cpus=112))
    for _ in range(25):
        world.cycle(autoscaler)
    assert (desired(world), world.cloud.launches) == ([20, 35], 30)


def test_zones_stay_balanced_while_drains_end_out_of_order():
    world = pool(6, zones=("x", "y"), rebalances=True)
    precious, *others = [name for name, node in world.cluster.nodes.items() if node.labels[ZONE] == "y"]
    run_on(world, [precious], 0.1, protection="is precious")
    workload = world.cluster.deploy(make_pod("slow", 0.1), 2, grace_seconds=90)
    for name in others:
        world.cluster.bind(make_pod(f"slow-on-{name}", 0.1, owner="slow"), name)
        workload.pods.append(f"slow-on-{name}")
    minutes(world, 10)
    assert (world.harm, nodes(world)) == ([], [precious])


def test_a_pause_earns_no_right_to_force():
    world = pool(3)
    deploy(world, "web", 0.5, 3)
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 0))
    world.cluster.taint("node-001", world.now())
    world.sleep(1900)
    once(world, draining=DrainPolicy(force_terminate=True))
    assert (world.harm, tainted(world)) == ([], [])


@pytest.mark.parametrize(("owner", "expected"), [("StatefulSet/db", 0), ("ReplicaSet/web", 1)])
def test_room_is_kept_for_a_successor_that_does_not_exist_yet(owner, expected):
    world = pool(2)
    run_on(world, ["node-001"], 3, owner=owner, terminating=True)
    world.cluster.taint("node-001", world.now())
    assert removed(plan(world, Asks(cpus=0))).count("node-002") == expected


@pytest.mark.parametrize("key", ["node.kubernetes.io/disk-pressure", "example.com/warming-up"])
def test_a_passing_taint_on_new_nodes_is_waited_out(key):
    world = pool(2)
    run_on(world, nodes(world), 2.75)
    deploy(world, "web", 2, 1)
    add_node = world.cluster.add_node

    def add_tainted(node):
        add_node(node)
        world.cluster.change(node.name, taints=(Taint(key),))
        world.at(world.now() + 90, lambda: world.cluster.change(node.name, taints=()))

    world.cluster.add_node = add_tainted
    minutes(world, 5)
    assert not world.cluster.pending


def test_a_pod_that_was_not_helped_gets_another_try():
    world = pool(0)
    workload = world.cluster.deploy(make_pod("picky", 3), 1, admits=lambda node: False)
    minutes(world, 30)
    workload.admits = lambda node: True
    minutes(world, 350)
    assert not world.cluster.pending


def test_a_hand_set_taint_is_not_expected_on_new_nodes():
    world = pool(1)
    minutes(world, 1, Asks())
    world.cluster.change("node-001", taints=(Taint("maintenance"),))
    minutes(world, 2)
    deploy(world, "web", 1, 3)
    minutes(world, 5)
    assert not world.cluster.pending


def test_idle_nodes_make_way_at_the_maximum():
    world = pool(5)
    world.add_group("b", 0, allocatable=size(), labels={"group": "b"})
    deploy(world, "web", 3, 4, needs=Needs(node_selector=selector_of({"group": "b"})))
    minutes(world, 10, max_capacity=5)
    assert (desired(world), world.cluster.pending) == ([0, 5], {})


def test_a_zone_out_of_reach_under_the_maximum_causes_no_churn():
    world = pool(3, zones=("x", "y", "z"))
    world.add_group("b", 0, allocatable=size(), zones=("x",))
    run_on(world, nodes(world), 1.5, protection="is precious")
    world.cloud.launch(world.cloud.by_id["a"], launched=0, zone="z")
    world.cloud.by_id["a"].desired += 1
    world.tick()
    run_on(world, nodes(world)[-1:], 1.5, protection="is precious")
    world.cluster.volumes["default/data"] = ((NodeTerm(selector_of({ZONE: "z"})),),)
    deploy(world, "db", 3, 1, claims=("data",))
    records = minutes(world, 30, max_capacity=6)
    assert (world.cloud.launches <= 2, "max_capacity" in codes(records[-1])) == (True, True)


def test_a_tie_between_zones_is_not_gambled_on_at_the_maximum():
    world = pool(0, zones=("x", "y", "z"))
    world.add_group("b", 1, allocatable=size(), zones=("x",))
    run_on(world, nodes(world), 1.5, protection="is precious")
    deploy(world, "db", 3, 1, needs=Needs(node_selector=selector_of({ZONE: "z"})))
    assert "pods_need_nodes" not in codes(plan(world, Asks(), max_capacity=3))
    minutes(world, 10, Asks(), max_capacity=4)
    assert not world.cluster.pending


def test_a_weighted_group_reaches_zero():
    world = pool(0, weight=4)
    minutes(world, 5, Asks(cpus=7))
    assert desired(world) == [10]
    minutes(world, 3, Asks(cpus=0))
    assert (desired(world), nodes(world)) == ([0], [])


def test_a_large_pod_that_tolerates_everything_is_not_evicted_in_circles():
    world = pool(2)
    deploy(world, "operator", 1, 2, needs=Needs(tolerations=(Toleration("", "Exists"),)))
    assert set(kept(once(world)).values()) == {"tolerates_drain"}


def test_an_instance_protected_while_a_budget_holds_its_drain_loses_no_more_pods():
    world = pool(3)
    deploy(world, "web", 0.5, 6)
    victim = nodes(world)[0]
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 1))
    world.cloud.mark_stale([instance_of(world, victim)], stale=True)
    world.at(world.now() + 5, lambda: world.cloud.change(instance_of(world, victim), protection="it is cordoned"))
    once(world, Asks(cpus=5.6))
    assert (world.cluster.evictions, tainted(world), victim in nodes(world)) == (1, [], True)
