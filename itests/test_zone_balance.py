"""With AZRebalance active, nothing that we do makes AWS terminate a busy instance."""

import pytest

from clusterman.simulator.faults import Fault
from tests.support.builders import *


def busy_but_for(*idle, count=4):
    """Odd nodes are in zone x, and even nodes in zone y."""
    world = pool(count, zones=("x", "y"), rebalances=True)
    run_on(world, [node for node in nodes(world) if node not in idle], protection="is precious")
    return world, world.cloud.by_id["a"]


def test_surplus_orphans_in_the_emptier_zone_are_replaced():
    world, _ = busy_but_for("node-002", "node-004")
    world.cluster.remove_node("node-002")
    world.cluster.remove_node("node-004")
    minutes(world, 60, Asks(cpus=5.6))
    assert world.harm == []
    assert len(nodes(world)) == desired(world)[0] == 3


def test_orphans_whose_replacements_would_fail_go_after_the_others_are_protected():
    world, group = busy_but_for("node-002", "node-004")
    world.add_group("b", allocatable=size())
    autoscaler = world.autoscaler(generous(), Asks(cpus=11.2))
    world.cycle(autoscaler)
    group.never_join = True
    for node in ("node-002", "node-004"):
        world.cloud.interrupt(instance_of(world, node))
    records = [world.cycle(autoscaler) for _ in range(40)]
    assert world.harm == []
    assert desired(world) == [2, 2]
    assert "keeps our scale-in protection" in message(records[-1], "az_rebalance")


@pytest.mark.parametrize("problem", ["launch_suspended", "launches_hang", "launch_error"])
@pytest.mark.parametrize("cause", ["stale", "interrupted"])
def test_a_zone_that_is_emptied_while_the_group_cannot_launch(problem, cause):
    world, group = busy_but_for("node-002", "node-004")
    setattr(group, problem, "no capacity")
    for node in ("node-002", "node-004"):
        if cause == "stale":
            world.cloud.change(instance_of(world, node), stale=True)
        else:
            world.cluster.condemn(node, world.now())
    minutes(world, 30, Asks(cpus=5.6))
    assert nodes(world) == ["node-001", "node-003"]
    setattr(group, problem, None)
    minutes(world, 30, Asks(cpus=5.6))
    assert world.harm == []


def test_protection_for_cancelled_launches_stays_until_the_zones_are_balanced():
    world, group = busy_but_for("node-002", "node-004")
    group.launches_hang = True
    for node in ("node-002", "node-004"):
        world.cloud.interrupt(instance_of(world, node))
    minutes(world, 10, Asks(cpus=5.6))
    assert desired(world) == [2]
    group.launches_hang = False
    minutes(world, 10, Asks(cpus=5.6))
    assert world.harm == []
    minutes(world, 10, Asks(cpus=11.2))
    assert not any(instance.shielded for instance in group.alive)


def test_a_stale_instance_above_the_desired_capacity_goes_after_the_others_are_protected():
    world, group = busy_but_for("node-002", count=3)
    for instance in group.alive[::2]:
        world.cloud.change(instance.id, weight=2)
    world.cloud.change(instance_of(world, "node-002"), stale=True, shielded=True)
    group.desired = 4
    minutes(world, 20, Asks(cpus=4.2))
    assert nodes(world) == ["node-001", "node-003"]
    assert all(instance.shielded for instance in group.alive)


def test_a_termination_that_may_not_have_happened_is_not_counted_on():
    world, _ = busy_but_for("node-003", "node-004", "node-005", count=5)
    world.faults.inject("terminate", Fault.LOST_REQUEST)
    minutes(world, 10, Asks(cpus=5.6))
    assert world.harm == []
    assert desired(world) == [2]
