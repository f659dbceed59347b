import pytest

from tests.support.builders import *


def priced(*groups, **settings):
    """Of (nodes, price)."""
    world = pool(*(count for count, _ in groups), **settings)
    for group, (_, price) in zip(world.cloud.by_id.values(), groups, strict=True):
        for instance in list(group.instances):
            world.cloud.change(instance, price=price)
    return world


def test_the_record_gives_the_cost_of_what_has_a_price():
    records = plan(priced((3, 0.1), (2, None))), plan(pool(2))
    assert [(record.hourly_cost, record.unpriced_instances) for record in records] == [(0.3, 2), (None, 2)]


@pytest.mark.parametrize(("limit", "target"), [(0, 4), (0.3, 4), (0.7, 7), (0.79, 7), (1, 10), (5, 10)])
def test_the_limit_stops_growth_and_removes_nothing(limit, target):
    record = plan(priced((4, 0.1)), Asks(cpus=28), max_hourly_cost=limit)
    assert (targets(record), removed(record), "max_hourly_cost" in codes(record)) == ([target], [], target < 10)


def test_an_estimate_does_not_block_growth():
    world = priced((4, 0.5))
    for instance in next(iter(world.cloud.by_id.values())).alive:
        world.cloud.change(instance.id, estimated_price=True)
    record = plan(world, Asks(cpus=28), max_hourly_cost=1)
    assert targets(record) == [10]
    assert "price_unknown" in codes(record)


def test_it_says_so():
    record = plan(priced((4, 0.5)), Asks(cpus=28), max_hourly_cost=3.2)
    assert message(record, "max_hourly_cost") == (
        "more is needed, but the target costs 3.00 an hour, and max_hourly_cost is 3.2"
    )


def test_it_limits_purchases_for_pods():
    world = priced((2, 1))
    run_on(world, nodes(world), 3)
    add_pending(world, 3, 5)
    record = plan(world, Asks(cpus=1), max_hourly_cost=4)
    assert (targets(record), "max_hourly_cost" in codes(record)) == ([4], True)


def test_a_cheap_group_grows_where_a_dear_one_cannot():
    assert targets(plan(priced((1, 5), (4, 0.1)), Asks(cpus=28), max_hourly_cost=6)) == [1, 9]


def test_two_groups_share_one_limit():
    assert targets(plan(priced((2, 1), (2, 1)), Asks(cpus=280), max_hourly_cost=8)) == [4, 4]


def test_what_has_not_launched_yet_counts():
    world = priced((4, 1), launches_hang=True)
    assert [targets(record) for record in minutes(world, 3, Asks(cpus=280), max_hourly_cost=6)] == [[6]] * 3


def test_the_floor_holds_at_any_price():
    record = plan(priced((2, 1)), Asks(cpus=1), max_hourly_cost=2, min_capacity=5)
    assert (targets(record), "max_hourly_cost" in codes(record)) == ([5], False)


def test_it_does_not_block_a_replacement():
    world = priced((4, 1))
    world.cloud.mark_stale([instance_of(world, nodes(world)[0])], stale=True)
    assert plan(world, Asks(cpus=11.2), max_hourly_cost=4).groups[0].desired == 5


def test_an_unknown_price_does_not_block_growth():
    record = plan(pool(4), Asks(cpus=28), max_hourly_cost=0)
    assert (targets(record), "on_demand_prices" in message(record, "price_unknown")) == ([10], True)


def test_instances_that_are_replaced_twice_do_not_wind_the_pool_up():
    world = pool(10, price=1)
    for _ in range(4):
        minutes(world, 4, Asks(cpus=280), max_hourly_cost=10)
        warned = nodes(world)[:2]
        run_on(world, warned, protection="is precious")
        for node in warned:
            world.cluster.condemn(node, world.now())
        minutes(world, 1, Asks(cpus=280), max_hourly_cost=10)
        for node in warned:
            world.cloud.interrupt(instance_of(world, node))
    assert desired(world) == [12]
