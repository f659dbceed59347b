"""After priority, price decides which nodes are added and which go first."""

import pytest

from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import GPU, Asks, desired, size
from tests.support.priced import (
    KINDS,
    LARGE,
    MEDIUM,
    PODS_ONLY,
    SMALL,
    estate,
    play,
    run,
    tight,
    types,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
# The expensive one sorts first, so that a tie would choose it.
COSTLY, CHEAP = SimulatedType("costly", size(4), 1.00), SimulatedType("thrifty", size(4), 0.10)


@each_kind
def test_pods_get_the_cheaper_of_two_equal_nodes(kind):
    world = estate(kind, [COSTLY, CHEAP])
    run(world, "web", 2, 12)
    play(world, tight(), 3)
    assert types(world) == ["costly"] + ["thrifty"] * 5


@each_kind
def test_headroom_goes_to_the_cheaper_of_two_equal_nodes(kind):
    world = estate(kind, [COSTLY, CHEAP])
    play(world, tight(setpoint=0.5), 3, Asks(cpus=12))
    assert types(world) == ["costly"] + ["thrifty"] * 5


@each_kind
def test_min_capacity_is_met_with_the_cheaper_nodes(kind):
    world = estate(kind, offered=[COSTLY, CHEAP])
    play(world, tight(min_capacity=3), 3)
    assert types(world) == ["thrifty"] * 3


@each_kind
@pytest.mark.parametrize("signal", [PODS_ONLY, Asks(cpus=8)], ids=["pods", "request"])
def test_an_empty_pool_starts_with_the_cheaper_nodes(kind, signal):
    world = estate(kind, offered=[COSTLY, CHEAP])
    run(world, "web", 2, 4 if signal is PODS_ONLY else 0)
    play(world, tight(), 3, signal)
    assert types(world) == ["thrifty"] * 2
    assert world.cloud.launches == 2


@each_kind
@pytest.mark.parametrize("replicas", [0, 4], ids=["idle", "busy"])
def test_the_expensive_nodes_go_first(kind, replicas):
    world = estate(kind, [CHEAP, COSTLY, CHEAP, COSTLY])
    run(world, "web", 0.5, replicas)
    play(world, tight(), 3, Asks(cpus=8))
    assert types(world) == ["thrifty"] * 2


@pytest.mark.parametrize("signal", [PODS_ONLY, Asks(cpus=16)], ids=["pods", "request"])
@pytest.mark.parametrize("direct", [False, True])
def test_priority_comes_before_price_in_growth(signal, direct):
    world = estate("direct" if direct else "groups", [CHEAP])
    world.add_typed_group("preferred", COSTLY, 1, priority=1)
    run(world, "web", 2, 8 if signal is PODS_ONLY else 0)
    play(world, tight(), 4, signal)
    assert types(world) == ["costly"] * 3 + ["thrifty"]


def test_priority_comes_before_price_in_removal():
    world = estate("groups", [COSTLY, CHEAP] * 2)
    world.cloud.by_id["costly"].priority = 1
    play(world, tight(), 3, Asks(cpus=8))
    assert types(world) == ["costly"] * 2


@pytest.mark.parametrize("signal", [PODS_ONLY, Asks(cpus=24)], ids=["pods", "request"])
@pytest.mark.parametrize("prices", [(0.1, 0.1), (None, None), (None, 0.1)], ids=["equal", "unknown", "one_unknown"])
def test_groups_grow_evenly_unless_their_prices_differ(signal, prices):
    world = estate("groups", [SimulatedType(name, size(4), price) for name, price in zip("ab", prices, strict=True)])
    run(world, "web", 2, 12 if signal is PODS_ONLY else 0)
    play(world, tight(), 3, signal)
    assert desired(world) == [3, 3]


@pytest.mark.parametrize("price", [0.1, None])
def test_groups_shrink_evenly_unless_their_prices_differ(price):
    world = estate("groups", [SimulatedType(name, size(4), price) for name in "ab"] * 4)
    play(world, tight(), 3, Asks(cpus=16))
    assert desired(world) == [2, 2]


def test_the_expensive_group_takes_what_the_cheap_one_has_no_room_for():
    world = estate("groups", [COSTLY, CHEAP])
    world.cloud.by_id["thrifty"].max_size = 3
    run(world, "web", 2, 12)
    play(world, tight(), 3)
    assert types(world) == ["costly"] * 3 + ["thrifty"] * 3


@each_kind
def test_one_large_node_is_chosen_where_it_costs_less_than_several_small_ones(kind):
    world = estate(kind, offered=[SMALL, MEDIUM, LARGE])
    run(world, "web", 1.3, 3)
    play(world, tight(), 3)
    assert types(world) == ["medium"]


@each_kind
def test_a_surplus_gpu_node_goes_before_cheaper_nodes_that_its_cpus_would_make_surplus(kind):
    gpu = SimulatedType("gpu", size(8, **{GPU: 1}), 0.75)
    world = estate(kind, [gpu] * 2 + [CHEAP] * 8)
    play(world, tight(), 3, Asks(cpus=16, gpus=1))
    assert types(world) == ["gpu"] + ["thrifty"] * 2


@each_kind
@pytest.mark.parametrize(("cpus", "chosen"), [(0.15, "half"), (3.8, "whole")], ids=["small_pods", "large_pods"])
def test_a_node_that_would_hold_very_many_pods_must_be_clearly_cheaper(kind, cpus, chosen):
    whole, half = SimulatedType("whole", size(16, 64_000), 0.79), SimulatedType("half", size(8, 32_000), 0.40)
    world = estate(kind, offered=[whole, half])
    for name in ("web", "api"):
        run(world, name, cpus, round(7.6 / cpus), mem=cpus * 1000)
    play(world, tight(), 3)
    assert set(types(world)) == {chosen}
