"""Free room on a node that takes no pods is no headroom."""

import pytest

from clusterman.core.nodes import CORDON_TAINT
from clusterman.core.selectors import Taint
from tests.support.builders import Asks, desired, message, minutes, nodes, plan, pool, removed, run_on, targets

CLOSED = {
    "cordoned": {"taints": (Taint(CORDON_TAINT),)},
    "unreachable": {"ready": False, "taints": (Taint("node.kubernetes.io/unreachable"),)},
    "disk pressure": {"taints": (Taint("node.kubernetes.io/disk-pressure"),)},
}


def half_closed(how, cpus=0.0):
    """Of four nodes, two are at 97%. The others take no pods, and each runs so many cpus."""
    world = pool(4)
    minutes(world, 1, Asks())
    run_on(world, nodes(world)[:2], 3.88)
    if cpus:
        run_on(world, nodes(world)[2:], cpus)
    for name in nodes(world)[2:]:
        world.cluster.change(name, **CLOSED[how])
    return world


@pytest.mark.parametrize("how", CLOSED)
@pytest.mark.parametrize("cpus", [0, 1, 2.8])
def test_the_pool_grows_until_the_other_nodes_are_at_the_setpoint(how, cpus):
    assert targets(plan(half_closed(how, cpus))) == [5]


def test_the_reason_names_the_nodes():
    assert "includes 2 for room that no pod can use, on node-003, node-004" in message(
        plan(half_closed("cordoned")), "setpoint"
    )


@pytest.mark.parametrize("how", CLOSED)
@pytest.mark.parametrize("cpus", [0, 1])
def test_one_node_is_launched_and_it_stays(how, cpus):
    world = half_closed(how, cpus)
    records = minutes(world, 30, target_capacity_margin=0)
    assert world.cloud.launches == 1
    assert {node for record in records for node in removed(record)} <= {"node-003", "node-004"}


def test_the_extra_node_goes_when_the_cordon_does():
    world = half_closed("cordoned")
    minutes(world, 10)
    for name in nodes(world):
        world.cluster.change(name, taints=())
    minutes(world, 10)
    assert desired(world) == [3]


def test_an_empty_unreachable_node_is_the_surplus():
    world = pool(4)
    minutes(world, 1, Asks())
    world.cluster.change("node-001", **CLOSED["unreachable"])
    assert removed(plan(world, Asks(cpus=8.4), target_capacity_margin=0)) == ["node-001"]


def test_a_cordoned_node_above_the_desired_capacity_is_not_made_up_for():
    world = pool(4, shields_new_instances=True)
    world.cloud.by_id["a"].desired = 3
    world.cluster.change("node-001", **CLOSED["cordoned"])
    assert targets(plan(world, Asks(cpus=8.4))) == [3]
