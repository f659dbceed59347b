"""What EKS, Capacity Rebalancing or a person has launched is not undone at once."""

import pytest

from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.selectors import Taint
from tests.support.builders import Asks, codes, deploy, desired, generous, minutes, nodes, once, plan, pool, removed


def six_busy_nodes(*others, **group):
    world = pool(6, *others, **group)
    deploy(world, "web", 1.4, 12 + 2 * sum(others))
    minutes(world, 1)
    return world, world.cloud.by_id["a"]


@pytest.mark.parametrize("hang", [False, True])
def test_a_desired_capacity_that_somebody_raised_stays_until_the_boot_deadline(hang):
    world, group = six_busy_nodes()
    group.desired, group.launches_hang = 12, hang
    minutes(world, 14)
    assert desired(world) == [12]
    assert world.cluster.evictions == 0
    minutes(world, 4)
    assert desired(world) == [6]


def test_the_plan_says_why():
    world, group = six_busy_nodes()
    group.desired = 12
    world.tick()
    assert "newcomer" in codes(once(world))


def test_our_own_launches_are_given_up_at_once():
    world = pool(6)
    minutes(world, 1, Asks(cpus=33))
    minutes(world, 2, Asks(cpus=16))
    assert desired(world) == [6]


@pytest.mark.parametrize("remembered", [False, True])
def test_an_instance_that_the_cloud_launches_above_the_desired_capacity_stays_and_so_do_the_others(remembered):
    world = pool(6, shields_new_instances=True)
    deploy(world, "web", 1.4, 12)
    minutes(world, int(remembered))
    world.cloud.launch(world.cloud.by_id["a"])
    assert [removed(record) for record in minutes(world, 10)] == [[]] * 10
    minutes(world, 8)
    assert len(nodes(world)) == 6


def test_nodes_that_are_surplus_anyway_still_go():
    world = pool(6)
    minutes(world, 1, Asks(cpus=16.8))
    world.cloud.by_id["a"].desired = 8
    world.tick()
    assert len(removed(plan(world, Asks(cpus=11)))) == 2


def test_nodes_that_an_upgrade_has_cordoned_are_not_replaced_by_us():
    world = pool(6, upgrading=True)
    for node in nodes(world):
        world.cluster.change(node, taints=(Taint(CORDON_TAINT),))
    minutes(world, 2, Asks(cpus=16.8))
    assert desired(world) == [6]


def test_a_long_upgrade_neither_shrinks_nor_grows_any_group():
    world, group = six_busy_nodes(6)
    old, autoscaler = nodes(world, "a"), world.autoscaler(generous())
    group.desired, group.upgrading = 8, True
    for minute in range(40):
        for node in old if minute == 25 else ():
            world.cluster.change(node, taints=(Taint(CORDON_TAINT),))
        world.cycle(autoscaler)
    assert desired(world) == [8, 6]
    assert world.cluster.evictions == 0
