"""Rolling a pool to a new image, the budget that all replacements share, and the windows in which they may begin."""

import pytest

from clusterman.core.disruption import Disruption, DisruptionPolicy, NodeLimit, Window
from clusterman.core.migrations import Condition, Migration
from clusterman.core.policy import BadCondition, DriftPolicy, RecyclingPolicy, RepairPolicy
from clusterman.core.replacements import Stage
from tests.support import priced
from tests.support.builders import *
from tests.support.node_faults import fail, set_condition

ON = DriftPolicy(enabled=True)
OLD, NEW = "ami-00000001", "ami-00000002"


def drifted(count=4, **group):
    world = pool(count, image=OLD, **group)
    deploy(world, "web", 1.4, 2 * count)
    world.cloud.set_image(world.cloud.by_id["a"], NEW)
    return world


def images(world):
    return [instance.image for instance in priced.instances(world)]


def at_most(nodes=0, percent=0):
    return DisruptionPolicy(max_nodes=NodeLimit(nodes, percent))


def window(cause, start, end):
    """In minutes from the world's beginning, which is a midnight."""
    return DisruptionPolicy(windows=(Window(causes=(cause,), start=start, end=end),))


def test_drift_is_reported_and_nothing_is_rolled_unless_it_is_enabled():
    world = drifted()
    record = minutes(world, 5)[-1]
    assert (record.disruption.due, world.cloud.launches) == ({"drift": 4}, 0)
    assert record.disruption.nodes[0].message.endswith(f"now launches {NEW}; drift.enabled is false")


def test_a_pool_is_rolled_within_the_budget_and_capacity_never_dips():
    world = drifted(8)
    records = minutes(world, 30, drift=ON, disruption=at_most(percent=25))
    assert (images(world), world.cloud.launches, world.harm) == ([NEW] * 8, 8, [])
    assert max(record.disruption.replacing for record in records) == 2
    assert min(record.joined_capacity for record in records) == 8
    assert {each.reason.code for record in records for each in record.removals} <= {"drifted", "draining"}


def test_a_direct_group_is_rolled():
    world = priced.estate("direct", [priced.MEDIUM] * 2, image=OLD)
    priced.run(world, "web", 1, 8)
    world.cloud.set_image(world.cloud.by_id["nodes"], NEW)
    priced.play(world, priced.tight(drift=ON))
    assert (images(world), world.harm) == ([NEW] * 2, [])


def test_the_roll_halts_if_new_nodes_do_not_join_and_goes_on_with_a_corrected_image():
    world = drifted()
    group, autoscaler = world.cloud.by_id["a"], world.autoscaler(generous(drift=ON))
    group.never_join = True
    records = [world.cycle(autoscaler, 180) for _ in range(20)]
    assert (world.cluster.evictions, "recycling_halted" in codes(*records)) == (0, True)
    group.never_join = False
    world.cloud.set_image(group, "ami-00000003")
    for _ in range(40):
        world.cycle(autoscaler, 180)
    assert images(world) == ["ami-00000003"] * 4


def test_the_roll_halts_if_a_new_node_fails_after_it_was_ready():
    world = drifted()
    minutes(world, 4, drift=ON)
    fail(world, "node-005")
    records = minutes(world, 15, drift=ON)
    assert images(world).count(OLD) == 3
    assert "the new node node-005 is unhealthy" in message(records[-1], "recycling_halted")


def test_the_roll_halts_if_the_group_still_launches_the_old_image():
    world = drifted()
    autoscaler = world.autoscaler(generous(drift=ON))
    for _ in range(20):
        world.cloud.set_image(world.cloud.by_id["a"], NEW)
        world.cloud.by_id["a"].image = OLD
        record = world.cycle(autoscaler)
    assert world.cloud.launches == 1
    assert "has drifted in the same way" in message(record, "recycling_halted")


def test_a_group_that_the_cloud_is_upgrading_is_not_rolled():
    record = plan(drifted(upgrading=True), drift=ON)
    assert (record.groups[0].desired, record.removals) == (4, ())
    assert record.disruption.nodes[0].message.endswith("; it is being upgraded")


@pytest.mark.parametrize(("trait", "operator", "target"), [("ami", "eq", NEW), ("kubelet", "ge", "1.33")])
def test_a_migration_by_image_or_kubelet(trait, operator, target):
    world = drifted()
    for name, version in zip(nodes(world), ["v1.32.9-eks-113cf36", *["v1.33.5-eks-113cf36"] * 3], strict=True):
        world.cluster.change(name, kubelet=version)
        world.cloud.change(instance_of(world, name), image=OLD if "1.32" in version else NEW)
    world.cluster.migrations = (Migration(name="m", condition=Condition(trait, operator, target), created=0),)
    assert plan(world).migrations[0].message == "1 node left, now node-001"


def test_repair_comes_first_in_the_budget():
    world = drifted()
    set_condition(world, "node-003", "KernelReady", "False")
    repair = RepairPolicy(enabled=True, conditions=(BadCondition("KernelReady", "False", 0),))
    uptime = RecyclingPolicy(max_uptime_seconds=3600, nodes=4)
    report = plan(world, drift=ON, repair=repair, recycling=uptime, disruption=at_most(1)).disruption
    assert {each.node for each in report.nodes if each.replacing} == {"node-003"}


def two_leftovers():
    world = priced.estate("direct", [priced.LARGE] * 3, [priced.SMALL], image=OLD)
    priced.run(world, "web", 0.25, 6)
    return world


def test_consolidation_replaces_no_more_nodes_than_the_budget():
    records = priced.play(two_leftovers(), priced.consolidating(disruption=at_most(1)))
    assert {len(each.old) for each in priced.finished(records)} == {1}


def test_drift_waits_while_consolidation_uses_the_budget():
    world, policy = priced.leftover(image=OLD), priced.consolidating(drift=ON, disruption=at_most(1))
    autoscaler = world.autoscaler(policy, priced.PODS_ONLY)
    priced.play_until(world, autoscaler, Stage.LAUNCHING)
    world.cloud.set_image(world.cloud.by_id["nodes"], NEW)
    world.sleep(10)
    assert not any(each.replacing for each in autoscaler.run().disruption.nodes)


def test_consolidation_waits_while_drift_uses_the_budget():
    world = two_leftovers()
    world.cloud.by_id["nodes"].join_seconds = 600
    priced.run(world, "large", 7.5, 1)
    full = next(node for node in world.cluster.nodes.values() if node.load.allocated.cpus > 7)
    world.cloud.change(full.instance_id, drift="it is old")
    priced.run(world, "more", 4, 2)
    record = priced.play(world, priced.consolidating(drift=ON, disruption=at_most(1)), 3)[-1]
    assert "disruption.max_nodes (1)" in message(record, "consolidation_waits")


def test_a_budget_of_zero_stops_all_but_the_end_of_dead_nodes():
    world = drifted()
    fail(world, "node-002")
    world.sleep(7200)
    assert removed(plan(world, drift=ON, disruption=at_most(0))) == ["node-002"]


def test_a_roll_begins_drains_only_in_its_window():
    world = drifted(8)
    start = world.now()
    records = minutes(world, 30, drift=ON, disruption=window(Disruption.DRIFT, 5, 15))
    begun = [r.timestamp - start for r in records if any(each.pods and not each.draining_since for each in r.removals)]
    assert 300 <= min(begun) <= max(begun) < 900
    assert (desired(world), tainted(world)) == ([8], [])
    assert "the next window for drift opens at 2026-01-02T00:05:00Z" in message(records[-1], "drifted")


def test_a_drain_that_has_begun_finishes_after_the_window():
    world = drifted()
    world.cluster.workloads["web"].grace_seconds = 400
    minutes(world, 15, drift=ON, disruption=window(Disruption.DRIFT, 0, 4))
    assert images(world) == [OLD, OLD, OLD, NEW]


def test_a_window_for_another_cause_changes_nothing():
    assert plan(drifted(), drift=ON, disruption=window(Disruption.CONSOLIDATION, 60, 120)).disruption.replacing == 1


def test_outside_its_window_scale_down_removes_only_idle_nodes():
    world = pool(4)
    deploy(world, "web", 0.5, 3)
    record = plan(world, disruption=window(Disruption.SCALE_DOWN, 60, 120))
    assert removed(record) == ["node-004"]
    assert list(kept(record).values()) == ["window_closed"] * 2


def test_consolidation_waits_for_its_window():
    records = priced.play(priced.leftover(), priced.consolidating(disruption=window(Disruption.CONSOLIDATION, 6, 60)))
    assert "next window for consolidation" in message(records[4], "consolidation_waits")
    assert [each.stage for each in priced.finished(records)] == [Stage.DONE]


def test_a_replacement_is_abandoned_if_its_window_closes_before_the_drain():
    world = priced.leftover(join_seconds=300)
    records = priced.play(world, priced.consolidating(disruption=window(Disruption.CONSOLIDATION, 0, 4)))
    assert ([each.stage for each in priced.finished(records)], world.cluster.evictions) == ([Stage.ABANDONED], 0)
