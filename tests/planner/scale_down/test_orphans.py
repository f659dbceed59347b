from clusterman.core.groups import Lifecycle
from clusterman.core.plan import Lowering
from tests.support.builders import *

HOLD = Asks()


def orphan(world, *names):
    ids = [instance_of(world, name) for name in names]
    for name in names:
        world.cluster.remove_node(name)
    return ids


def test_an_old_instance_must_be_missing_for_the_whole_threshold():
    world = pool(5)
    ids = orphan(world, "node-001")
    seen = []
    for _ in range(3):
        seen.append(removed(once(world, HOLD)))
        world.sleep(900)
    assert seen == [[], [], ids]


def test_even_a_threshold_of_zero_takes_two_cycles():
    world = pool(5)
    orphan(world, "node-001")
    assert [len(r.removals) for r in minutes(world, 2, HOLD, orphan_instance_uptime_threshold_seconds=0)] == [0, 1]


def test_a_node_that_comes_back_starts_the_clock_again():
    world = pool(5)
    node = world.cluster.nodes["node-001"]
    orphan(world, node.name)
    minutes(world, 20, HOLD)
    world.cluster.add_node(node)
    minutes(world, 1, HOLD)
    orphan(world, node.name)
    assert not any(record.removals for record in minutes(world, 20, HOLD))


def test_none_matching_is_an_alert_and_nothing_is_ended():
    world = pool(5)
    orphan(world, *nodes(world))
    records = minutes(world, 120)
    assert not world.faults.calls
    assert all("orphan_brake" in codes(record) for record in records)


def test_the_brake_needs_more_than_half_and_more_than_three():
    for total, missing, reaped in [(8, 4, 4), (7, 4, 0), (4, 3, 3)]:
        world = pool(total)
        orphan(world, *nodes(world)[:missing])
        assert sum(len(record.removals) for record in minutes(world, 32, HOLD)) == reaped


def test_orphans_share_the_budget_with_surplus():
    world = pool(20)
    ids = orphan(world, "node-001", "node-002")
    minutes(world, 30, HOLD)
    record = once(world, Asks(cpus=0), max_weight_to_remove=3)
    assert (removed(record)[:2], len(record.removals), desired(world)) == (ids, 3, [17])


def test_a_working_node_does_not_go_in_an_orphans_place():
    world = pool(4)
    orphan(world, "node-001")
    assert not plan(world, Asks(cpus=8.4)).removals


def test_an_orphan_at_the_minimum_size_is_replaced():
    world = pool(3, min_size=3)
    orphan(world, "node-001")
    removals = [removal for record in minutes(world, 35, Asks(cpus=0)) for removal in record.removals]
    assert [removal.lowering for removal in removals] == [Lowering.REPLACE]
    assert len(nodes(world)) == 3


def test_an_orphan_that_joins_at_the_last_moment_is_spared():
    world = pool(5)
    node = world.cluster.nodes["node-001"]
    orphan(world, node.name)
    minutes(world, 30, HOLD)
    world.faults.before("has_node", lambda: world.cluster.add_node(node))
    assert "has joined the cluster" in once(world, HOLD).outcomes[0].message
    assert not world.faults.calls


def test_a_reused_address_does_not_pair_an_instance_with_a_dead_node():
    world = pool(2)
    world.cluster.change("node-001", instance_id="i-dead")
    assert plan(world, HOLD).joined_capacity == 1
    world.cluster.change("node-001", instance_id=None)
    assert plan(world, HOLD).joined_capacity == 2


def test_warm_and_standby_instances_are_neither_capacity_nor_orphans():
    world = pool(3)
    warm = world.cloud.launch(world.cloud.by_id["a"], launched=0)
    world.cloud.change(warm.id, lifecycle=Lifecycle.ASIDE)
    world.tick()
    world.cluster.change(world.node_name(warm.id), ready=False)
    records = minutes(world, 40, Asks(cpus=8.4))
    assert not world.faults.calls
    assert (records[-1].joined_capacity, records[-1].kept) == (3, ())
