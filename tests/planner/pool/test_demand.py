import pytest
from msgspec import structs

from clusterman.core.nodes import Levels, NumaZone
from clusterman.core.pods import Needs, PodTerm, Port, Rejection, Role, Spread
from clusterman.core.selectors import NodeTerm, Taint, Toleration, selector_of
from clusterman.signals import PendingPodsSignal, SignalSource
from tests.support.builders import *

POOL = "clusterman.com/pool"
HOLD = Asks()
WEB = selector_of({"app": "web"})


def fates(record):
    return {report.reason.code: report.count for report in record.pending}


def pods_signal(**parameters):
    return SignalSource("pods", PendingPodsSignal(), parameters)


def full(count=2, cpus=2.75, **group):
    world = pool(count, **group)
    run_on(world, nodes(world), cpus)
    return world


def test_the_request_is_allocated_plus_a_multiple_of_pending():
    world = full()
    add_pending(world, 3, 2, mem=500)
    assert (plan(world).request.cpus, plan(world).request.mem) == (17.5, 2000)
    assert plan(world, pods_signal(pending_pods_multiplier=1)).request.cpus == 11.5


def test_v2_adds_to_the_total_resource_by_resource():
    world = full(10, 3.9)
    assert plan(world, pods_signal(v2=True)).request.cpus == 39
    add_pending(world, 0.2, mem=15_000)
    request = plan(world, pods_signal(v2=True)).request
    assert (request.cpus, request.mem) == (44, 190_000)


@pytest.mark.parametrize(
    ("cpus", "needs", "why"),
    [
        (16, Needs(), "needs 16 cpu"),
        (1, Needs(requests=((GPU, 1),)), f"needs 1 {GPU}"),
        (1, Needs(node_selector=selector_of({"disk": "ssd"})), "disk=ssd"),
        (1, Needs(affinity=(PodTerm(HOST, WEB, ("default",)),)), "pod affinity"),
        (1, Needs(spread=(Spread("rack", WEB),)), "the label rack"),
    ],
)
def test_a_pod_that_no_node_could_hold_is_left_out_and_named(cpus, needs, why):
    world = full()
    (pod,) = add_pending(world, cpus, needs=needs, labels={POOL: "default"})
    record = plan(world)
    assert (record.request.cpus, record.applied_target) == (5.5, 2)
    assert pod.key in message(record, "pod_unfit")
    assert why in message(record, "pod_unfit")


@pytest.mark.parametrize(
    ("fields", "settings", "ours"),
    [
        ({"labels": {POOL: "default"}}, {"claim_unlabelled_pods": False}, True),
        ({"labels": {POOL: "other"}}, {}, False),
        ({}, {}, True),
        ({}, {"claim_unlabelled_pods": False}, False),
        ({"needs": Needs(node_selector=selector_of({POOL: "other"}))}, {}, False),
        ({"role": Role.DAEMON}, {}, False),
    ],
)
def test_whose_pod_it_is(fields, settings, ours):
    world = full()
    add_pending(world, 3, **fields)
    record = plan(world, HOLD, **settings)
    assert (record.applied_target, bool(record.pending)) == (2 + ours, ours)


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"ignored": True}, {}),
        ({"priority": -11}, {"pod_priority_cutoff": -10}),
        ({"created": 0}, {"pending_pods_max_scheduling_seconds": 600}),
    ],
)
def test_excluded_pods(fields, settings):
    world = full()
    add_pending(world, 3, **fields)
    record = plan(world, **settings)
    assert (record.applied_target, fates(record)) == (2, {"pod_ignored": 1})


def test_a_nominated_pod_is_not_demand_and_keeps_its_node():
    world = pool(2)
    add_pending(world, 3, nominated_node="node-002")
    record = plan(world)
    assert (record.request.cpus, removed(record), kept(record)) == (0, ["node-001"], {"node-002": "awaited"})


def test_pod_slots_count():
    world = pool(2, allocatable=size(pods=8))
    run_on(world, nodes(world) * 8, 0.01)
    add_pending(world, 0.01, 2)
    assert plan(world).applied_target == 3


@pytest.mark.parametrize(
    "needs",
    [Needs(ports=(Port(80),)), Needs(anti_affinity=(PodTerm(HOST, WEB, ("default",)),))],
    ids=["port", "anti-affinity"],
)
def test_one_pod_a_node(needs):
    world = pool(2)
    deploy(world, "web", 0.1, 7, needs=needs)
    assert {record.applied_target for record in minutes(world, 10)} == {7}
    assert not world.cluster.pending


def test_daemonset_overhead_is_taken_off_a_new_node():
    world = pool(1)
    run_on(world, nodes(world), 1.5, role=Role.DAEMON)
    run_on(world, nodes(world), 2)
    add_pending(world, 1.5, 4)
    add_pending(world, 3)
    record = plan(world, HOLD)
    assert (record.applied_target, fates(record)) == (5, {"pod_needs_node": 4, "pod_unfit": 1})


def test_excluded_daemonsets_come_off_each_node_as_it_is():
    world = pool(2)
    run_on(world, ["node-001"], 1, role=Role.DAEMON)
    run_on(world, ["node-002"], 0.5, role=Role.DAEMON)
    usage = plan(world, exclude_daemonset_pods=True).usage[0]
    assert (usage.requested, usage.total) == (0, 6.5)


def test_growth_for_a_pod_goes_only_to_groups_that_can_hold_it():
    world = full()
    world.add_group("tainted", 0, allocatable=size(), taints=(Taint("team"),), labels={"team": "ml"})
    add_pending(world, 3, 2, needs=Needs(node_selector=selector_of({"team": "ml"}), tolerations=(Toleration("team"),)))
    assert targets(plan(world)) == [2, 5]
    world.cloud.by_id["tainted"].max_size = 1
    record = plan(world)
    assert (targets(record), fates(record)["pod_blocked"]) == ([2, 1], 1)
    assert "max_capacity" in codes(record)


def test_priority_then_least_waste_then_balance():
    world = pool(0, 0)
    world.add_group("big", 0, allocatable=size(16, 64_000))
    add_pending(world, 3.5, 3, mem=14_000)
    assert targets(plan(world, HOLD)) == [2, 1, 0]
    world.cloud.by_id["big"].priority = 1
    assert targets(plan(world, HOLD)) == [0, 0, 1]


def test_cpu_pods_do_not_buy_gpu_nodes():
    world = pool(0)
    world.add_group("gpu", 0, allocatable=size(**{GPU: 1}))
    add_pending(world, 3, 4)
    assert targets(plan(world, HOLD)) == [4, 0]
    assert targets(plan(world))[1] == 0


def test_an_empty_group_is_modelled_on_its_last_node():
    world = pool(1, catalogue=size(8))
    world.cluster.change("node-001", labels={"learnt": "yes"})
    once(world)
    assert desired(world) == [0]
    add_pending(world, 3, 3, needs=Needs(node_selector=selector_of({"learnt": "yes"})))
    assert plan(world, HOLD).applied_target == 3


def test_mixed_weights_await_no_fourth_instance():
    world = pool(1, weight=2)
    group = world.cloud.by_id["a"]
    group.weight = 1
    for _ in range(2):
        group.desired += world.cloud.launch(group, launched=0).weight
    world.tick()
    run_on(world, nodes(world), 3.9)
    add_pending(world, 0.5)
    assert plan(world, HOLD).groups[0].desired >= 5


def test_a_group_with_no_type_does_not_stop_the_others():
    world = pool(0)
    world.add_group("by-attributes", 0, instance_type="")
    add_pending(world, 3, 5)
    assert targets(plan(world, HOLD)) == [5, 0]


def in_zone(world, zone):
    world.cluster.volumes["default/data"] = ((NodeTerm(selector_of({ZONE: zone})),),)
    add_pending(world, 3, claims=("data",))


def test_a_volume_picks_the_zone():
    world = pool(0, zones=("zone-a", "zone-b"))
    world.add_group("in-b", 0, zones=("zone-b",))
    in_zone(world, "zone-b")
    assert targets(plan(world, HOLD)) == [0, 1]


def test_a_group_in_several_zones_grows_until_it_reaches_the_volumes():
    world = full(3, zones=("zone-a", "zone-b"))
    in_zone(world, "zone-a")
    assert targets(plan(world, HOLD)) == [5]


def test_a_volume_in_no_groups_zone_is_explained():
    world = full()
    in_zone(world, "zone-z")
    assert f"volume that needs {ZONE}=zone-z" in message(plan(world), "pod_unfit")


def test_a_zone_spread_buys_in_every_zone():
    world = World()
    for zone in "xyz":
        world.add_group(zone, 1, zones=(zone,))
    run_on(world, nodes(world), 3.9)
    deploy(world, "web", 1, 9, needs=Needs(spread=(Spread(ZONE, WEB),)))
    assert targets(minutes(world, 4, HOLD)[-1]) == [2, 2, 2]
    assert not world.cluster.pending


@pytest.mark.parametrize(("guaranteed", "policy", "expected"), [(True, True, 2), (False, True, 1), (True, False, 1)])
def test_a_guaranteed_pod_must_fit_one_numa_zone(guaranteed, policy, expected):
    world = pool(1, allocatable=size(16))
    zones = tuple(NumaZone(f"node-{n}", {"cpu": Levels(8000, 8000, 3000)}) for n in range(2))
    world.cluster.change("node-001", numa_zones=zones, single_numa_node=policy)
    add_pending(world, 4, needs=Needs(guaranteed=guaranteed))
    assert plan(world, HOLD).applied_target == expected


def test_a_companion_counts_until_it_arrives():
    world = pool(1)
    runner = make_pod("runner", 0.5, companion=(("cpu", 3000),))
    world.cluster.bind(runner, "node-001")
    assert plan(world).request.cpus == 3.5
    world.cluster.bind(make_pod("job", 2, companion_of="runner"), "node-001")
    assert plan(world).request.cpus == 3.5
    add_pending(world, 0.5, 2, companion=runner.companion)
    assert plan(world, HOLD).applied_target == 3


def test_a_rejected_pod_holds_nothing_and_is_reported():
    world = pool(1, allocatable=size(15.89))
    run_on(world, nodes(world), 13.92)
    rejection = Rejection("ci/job", "1", "node-001", world.now(), "cpu", (("cpu", 2000),), 30)
    world.cluster.rejections = [rejection, structs.replace(rejection, uid="2", node="elsewhere")]
    record = plan(world, setpoint=0.9)
    assert (record.request.cpus, record.applied_target) == (13.92, 1)
    assert "ci/job arrived assigned to node-001, which was short of 0.03 cpu" in message(record, "pod_rejected")


def test_rejections_as_demand_are_bounded_and_expire():
    world = full(1, 2)
    world.cluster.rejections = [
        Rejection("ci/job", str(n), "node-001", world.now(), "cpu", (("cpu", 2000),)) for n in range(9)
    ]
    settings = {"rejected_pods_demand_seconds": 100, "rejected_pods_demand_limit": 3}
    first = minutes(world, 1, **settings)
    world.cluster.rejections = []
    assert [record.request.cpus for record in first + minutes(world, 2, **settings)] == [8, 8, 2]
