"""Dead nodes, repair, and failures of many nodes together."""

import math

import pytest
from msgspec import structs

from clusterman.core.disruption import NodeLimit
from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.pods import Needs
from clusterman.core.policy import BadCondition, DrainPolicy, Policy, RepairPolicy
from clusterman.core.selectors import Taint, selector_of
from tests.support import priced
from tests.support.builders import *
from tests.support.node_faults import fail, recover, set_condition

FIRST = "node-001"
ON = RepairPolicy(enabled=True, after_seconds=600)
KERNEL = structs.replace(ON, conditions=(BadCondition("KernelReady", "False", 300),))


def busy(count=6, **group):
    world = pool(count, **group)
    deploy(world, "web", 1.4, 2 * count)
    return world


def started(world, policy=None, **settings):
    autoscaler = world.autoscaler(policy or generous(**settings))
    world.cycle(autoscaler)
    return autoscaler


def play(world, autoscaler, minutes, period=300):
    return [world.cycle(autoscaler, period) for _ in range(minutes * 60 // period)]


def with_a_dead_node(**fields):
    """The node holds a StatefulSet's pod, which is not created again until it has gone."""
    world = busy()
    run_on(world, [FIRST], 0.5, owner="StatefulSet/db", **fields)
    fail(world, FIRST)
    return world


def test_a_dead_node_is_terminated_without_any_setting():
    world = with_a_dead_node()
    records = play(world, started(world, Policy()), 75)
    assert FIRST not in nodes(world)
    assert [each.reason.code for record in records for each in record.removals if each.node == FIRST] == ["dead_node"]


def test_it_stays_for_the_first_hour():
    world = with_a_dead_node()
    play(world, started(world), 55)
    assert FIRST in nodes(world)


def test_a_first_cycle_takes_the_time_from_the_node():
    world = with_a_dead_node()
    world.sleep(3 * 3600)
    assert removed(plan(world)) == [FIRST]


def test_it_goes_even_if_no_new_node_can_launch():
    world = with_a_dead_node()
    world.cloud.by_id["a"].launch_error = "InsufficientInstanceCapacity"
    play(world, started(world), 75)
    assert FIRST not in nodes(world)


def test_it_goes_even_if_the_cloud_has_sent_a_notice_for_it():
    world = with_a_dead_node()
    world.cluster.condemn(FIRST, world.now())
    play(world, started(world), 75)
    assert FIRST not in nodes(world)


def test_ending_dead_nodes_can_be_turned_off():
    world = with_a_dead_node()
    play(world, started(world, repair=RepairPolicy(dead_after_seconds=math.inf)), 90)
    assert FIRST in nodes(world)


def not_deleted(world):
    fail(world, FIRST, deletes_pods=False)


def long_grace(world):
    world.cluster.workloads["web"].grace_seconds = 86400
    fail(world, FIRST)


def protected(world):
    run_on(world, [FIRST], 0.1, protection="is annotated as not safe to evict")
    fail(world, FIRST)


def cordoned(world):
    world.cluster.change(FIRST, taints=(Taint(CORDON_TAINT),))
    fail(world, FIRST)


@pytest.mark.parametrize(
    ("cause", "words"),
    [(not_deleted, "is not deleted"), (long_grace, "grace period"), (protected, "not safe"), (cordoned, "cordoned")],
)
def test_a_node_that_may_only_be_cut_off_stays_with_an_alert(cause, words):
    world = busy()
    cause(world)
    records = play(world, started(world, max_tasks_to_kill=0), 75)
    assert FIRST in nodes(world)
    assert words in message(records[-1], "repair_blocked")


def test_a_node_whose_kubelet_still_reports_is_not_dead():
    world = busy()
    fail(world, FIRST, "False")
    play(world, started(world), 90)
    assert FIRST in nodes(world)


def test_the_time_starts_again_if_the_node_was_ready_between_two_cycles():
    world = with_a_dead_node()
    autoscaler = started(world)
    play(world, autoscaler, 50)
    recover(world, FIRST)
    fail(world, FIRST)
    play(world, autoscaler, 50)
    assert FIRST in nodes(world)


def test_a_restart_on_a_clock_that_is_a_day_ahead_does_not_make_a_node_dead():
    world = with_a_dead_node()
    play(world, started(world), 10)
    world.step_clock(86400)
    play(world, started(world), 20)
    assert FIRST in nodes(world)


def test_time_in_which_the_cluster_cannot_be_read_does_not_count():
    world = with_a_dead_node()
    autoscaler = started(world)
    world.cluster.doubts = ("the watch of nodes is stale",)
    play(world, autoscaler, 90)
    world.cluster.doubts = ()
    play(world, autoscaler, 10)
    assert FIRST in nodes(world)


def test_a_node_that_returns_during_its_removal_stays():
    world = with_a_dead_node()
    world.sleep(3 * 3600)
    world.after(1, lambda: recover(world, FIRST))
    record = once(world)
    assert "no longer unreachable" in record.outcomes[-1].message
    assert tainted(world) == []


@pytest.mark.parametrize("status", ["Unknown", "False"])
def test_repair_replaces_a_node_that_is_not_ready(status):
    world = busy()
    autoscaler = started(world, repair=ON)
    fail(world, FIRST, status)
    play(world, autoscaler, 20, 60)
    assert FIRST not in nodes(world)
    assert not world.cluster.pending


def test_repair_evicts_pods_that_tolerate_the_failure_once_they_have_room():
    world = busy()
    autoscaler = started(world, repair=ON)
    fail(world, FIRST, deletes_pods=False)
    waiting = [world.cycle(autoscaler) and len(world.cluster.pending) for _ in range(20)]
    assert FIRST not in nodes(world)
    assert (world.cluster.evictions, max(waiting)) == (2, 0)


def test_repair_keeps_a_protected_pod_that_is_not_deleted():
    world = busy()
    run_on(world, [FIRST], 0.1, protection="is annotated as not safe to evict")
    fail(world, FIRST, deletes_pods=False)
    records = play(world, started(world, repair=ON), 30)
    assert "not safe to evict" in message(records[-1], "repair_blocked")


def test_a_node_in_a_bad_condition_is_drained_after_its_replacement_is_ready():
    world = busy()
    autoscaler = started(world, repair=KERNEL)
    set_condition(world, FIRST, "KernelReady", "False")
    set_condition(world, "node-002", "KernelReady", "True")
    records = play(world, autoscaler, 15, 60)
    (first, *_) = (record for record in records if record.removals)
    assert first.joined_capacity == 7
    assert first.removals[0].reason.message.startswith("it is replaced: it has had KernelReady=False for ")
    assert (nodes(world)[0], world.harm) == ("node-002", [])


def test_a_node_that_recovers_in_time_is_left_alone():
    world = busy()
    autoscaler = started(world, repair=KERNEL)
    set_condition(world, FIRST, "KernelReady", "False")
    play(world, autoscaler, 4, 60)
    recover(world, FIRST)
    play(world, autoscaler, 20)
    assert (world.cloud.launches, world.store.memory().unhealthy) == (0, {})


@pytest.mark.parametrize("repair", [ON, RepairPolicy()])
def test_when_many_fail_together_none_is_terminated_even_after_the_pool_has_grown(repair):
    world = busy(10)
    autoscaler = started(world, repair=repair, draining=DrainPolicy(force_terminate=True))
    down = nodes(world)[:3]
    for name in down:
        fail(world, name)
    records = play(world, autoscaler, 150)
    assert len(nodes(world)) > 10
    assert set(down) <= set(nodes(world))
    assert "node-001, node-002, node-003" in message(records[-1], "repair_halted")


def test_the_last_node_of_such_a_failure_gets_its_whole_time_to_recover():
    world = busy(10)
    autoscaler = started(world, repair=ON)
    for name in nodes(world)[:3]:
        fail(world, name)
    play(world, autoscaler, 60)
    recover(world, "node-002")
    recover(world, "node-003")
    play(world, autoscaler, 5, 60)
    assert FIRST in nodes(world)
    play(world, autoscaler, 10, 60)
    assert FIRST not in nodes(world)


def test_other_pools_nodes_show_that_the_cluster_is_cut_off():
    world = with_a_dead_node()
    for number in range(8):
        other = structs.replace(world.cluster.nodes[FIRST], name=f"other-{number}", instance_id=f"i-{number}")
        world.cluster.add_node(structs.replace(other, pods=(), labels={}, addresses=()))
    world.sleep(3 * 3600)
    assert "9 of the cluster's 14 nodes" in message(plan(world), "repair_halted")


def zone_outage(world):
    priced.run(world, "web", 1, 16)
    autoscaler = world.autoscaler(priced.tight(repair=structs.replace(ON, max_unhealthy=NodeLimit(percent=100))))
    world.cycle(autoscaler)
    for name, node in list(world.cluster.nodes.items()):
        if node.labels[ZONE] == "x":
            fail(world, name)
    return autoscaler


def in_zone_x(world):
    return sum(instance.zone == "x" for instance in priced.instances(world))


def test_a_direct_group_launches_outside_a_failing_zone():
    world = priced.estate("direct", [priced.MEDIUM] * 4, zones=("x", "y"))
    records = play(world, zone_outage(world), 20)
    assert (in_zone_x(world), world.cluster.pending) == (2, {})
    assert "most nodes in x" in message(records[-1], "repair_halted")


def test_a_pod_that_needs_the_failing_zone_still_gets_a_node():
    world = priced.estate("direct", [priced.MEDIUM] * 4, zones=("x", "y"))
    autoscaler = zone_outage(world)
    priced.run(world, "pinned", 1, 1, needs=Needs(node_selector=selector_of({ZONE: "x"})))
    play(world, autoscaler, 1, 60)
    assert in_zone_x(world) == 3


def test_a_group_in_a_failing_zone_is_the_last_resort():
    world = priced.estate("groups")
    for zone, priority in (("x", 1), ("y", 0)):
        world.add_typed_group(zone, priced.MEDIUM, 2, zones=(zone,), priority=priority)
    records = play(world, zone_outage(world), 20)
    assert (in_zone_x(world), world.cluster.pending) == (2, {})
    assert "zone_avoided" in codes(records[-1])


def test_nodes_that_are_still_starting_do_not_hide_a_zone_outage():
    world = pool(4, zones=("x", "y"), join_seconds=1, ready_seconds=600)
    deploy(world, "web", 1, 8)
    autoscaler = started(world, min_capacity=8, repair=structs.replace(ON, max_unhealthy=NodeLimit(percent=100)))
    fail(world, "node-001")
    fail(world, "node-003")
    assert world.cycle(autoscaler).disruption.failing_zones == ("x",)


def test_a_new_node_with_a_pod_that_tolerates_its_start_is_not_unhealthy():
    world = pool(1, join_seconds=1, ready_seconds=600)
    autoscaler = started(world, min_capacity=3, repair=ON)
    run_on(world, ["node-002", "node-003"], 0.1)
    assert world.cycle(autoscaler).disruption.due == {}
