"""Unless the user sets a minimum, each eviction must save more at a peak, and in a pool that wastes little."""

import pytest

from clusterman.core.selectors import Taint
from clusterman.planner.consolidation.demand import times_usual
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import size
from tests.support.priced import LARGE, PODS_ONLY, consolidating, estate, play, run, types

# Replacing the large node saves 0.07 for 14 evictions. They must save 0.046 at the usual demand.
SMALLER = SimulatedType("smaller", size(4, 16_000), 0.33)
HOUR = 3600


def after_a_rise(replicas_before, **settings):
    world = estate("direct", [LARGE], [SMALLER])
    web = run(world, "web", 0.25, replicas_before)
    autoscaler = world.autoscaler(consolidating(after_seconds=60, min_capacity=1, **settings), PODS_ONLY)
    world.cluster.change(next(iter(world.cluster.nodes)), protection="has the annotation do-not-disrupt")
    for _ in range(4):
        world.cycle(autoscaler)
    web.replicas = 14
    for _ in range(4):
        world.cycle(autoscaler)
    world.cluster.change(next(iter(world.cluster.nodes)), protection=None)
    return world, autoscaler, [world.cycle(autoscaler) for _ in range(12)]


def test_a_small_saving_is_taken_at_the_usual_demand():
    world, _, _ = after_a_rise(14)
    assert types(world) == ["smaller"]


def test_the_same_saving_is_left_at_a_peak_and_the_reason_says_so():
    world, _, records = after_a_rise(6)
    assert world.cluster.evictions == 0
    (node,) = records[-1].expensive
    assert node.message.endswith("while demand is 2 times its average")


def test_it_is_taken_once_the_higher_demand_has_lasted():
    world, autoscaler, _ = after_a_rise(6)
    for _ in range(12):
        world.sleep(HOUR)
        world.cycle(autoscaler)
    assert types(world) == ["smaller"]


def test_a_minimum_that_the_user_has_set_holds_at_a_peak_too():
    world, _, _ = after_a_rise(6, min_saving_per_eviction=0.0035)
    assert types(world) == ["smaller"]


def test_the_steps_in_which_a_pool_first_fills_are_no_peak():
    world = estate("direct", [LARGE])
    web = run(world, "web", 0.25, 0)
    autoscaler = world.autoscaler(consolidating(after_seconds=120, min_capacity=1), PODS_ONLY)
    for web.replicas in (0, 0, 0, 0, 5, 10, *[15] * 5):
        world.cycle(autoscaler)
    demand = world.store.memory().consolidation.demand
    assert demand.usual.cpus == pytest.approx(3.75)
    assert times_usual(demand) == 1


def beside_full_nodes(**settings):
    """The same large node, in a pool whose other nodes waste nothing."""
    world = estate("direct", [LARGE, *[SimulatedType("best", size(8, 32_000), 0.39)] * 8], [SMALLER])
    world.cluster.change("node-001", taints=(Taint("full", "", "NoSchedule"),))
    run(world, "api", 0.25, 8 * 32)
    world.sleep(30)
    world.cluster.change("node-001", taints=())
    run(world, "web", 0.25, 14)
    return world, play(world, consolidating(**settings), 8)


def test_a_small_saving_is_left_in_a_pool_that_wastes_little():
    world, records = beside_full_nodes()
    assert world.cluster.evictions == 0
    assert records[-1].expensive[0].message.endswith("while the pool wastes only about 8% or less")


def test_a_minimum_that_the_user_has_set_holds_in_such_a_pool_too():
    world, _ = beside_full_nodes(min_saving_per_eviction=0.0035)
    assert types(world) == ["best"] * 8 + ["smaller"]
