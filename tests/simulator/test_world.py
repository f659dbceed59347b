"""The faults that the simulated world offers, and its model of AWS."""

import pytest

from clusterman.errors import ActionError, StorageError
from clusterman.simulator.cloud import Read
from clusterman.simulator.faults import Fault
from clusterman.simulator.world import World


def test_a_clock_step_moves_only_the_wall_clock_of_the_host():
    world = World(start=1000)
    group = world.add_group("a")
    world.step_clock(3600)
    world.sleep(5)
    assert world.now() == 4605
    assert world.monotonic() == 5
    assert world.cloud.launch(group).launched == 1005


def test_a_very_short_sleep_still_advances_time():
    world = World()
    world.sleep(1e-12)
    assert world.monotonic() > 0


def test_the_reply_to_a_slow_read_is_out_of_date():
    world = World()
    group = world.add_group("a", 1)
    world.faults.slow("group", 40)
    world.after(10, lambda: setattr(group, "desired", 2))
    world.after(30, lambda: setattr(group, "desired", 3))
    assert world.cloud.group("a").desired == 2
    assert world.monotonic() == 40


def test_a_write_is_denied_for_one_group_until_it_is_allowed():
    world = World()
    world.add_group("a")
    world.add_group("b")
    world.faults.deny("set_desired", "a")
    world.cloud.set_desired("b", 1)
    with pytest.raises(ActionError, match="AccessDenied"):
        world.cloud.set_desired("a", 1)
    world.faults.allow("set_desired", "a")
    world.cloud.set_desired("a", 1)
    assert world.cloud.launches == 2


def test_one_store_method_or_the_whole_store_can_fail():
    world = World()
    world.faults.inject("store.memory", Fault.REFUSED)
    assert world.store.pause(0) is None
    with pytest.raises(StorageError):
        world.store.memory()
    world.faults.deny("store")
    with pytest.raises(StorageError):
        world.store.pause(0)


def test_a_failed_read_of_tags_gives_a_doubt_the_old_tags_and_the_current_size():
    world = World()
    group = world.add_group("a", 2)
    first, second = group.instances
    world.cloud.change(first, stale=True)
    world.cloud.groups()
    group.failing_read = Read.TAGS
    world.cloud.change(second, stale=True)
    world.cloud.set_desired("a", 3)
    seen = world.cloud.group("a")
    assert "DescribeTags" in seen.doubt
    assert [instance.stale for instance in seen.instances] == [True, False, False]


def zones(group):
    return sorted(instance.zone for instance in group.alive)


def test_az_rebalance_launches_before_it_terminates():
    world = World()
    group = world.add_group("a", 3, zones=("x", "y"), rebalances=True, rebalance_seconds=60)
    world.cloud.terminate("a", group.alive[1].id, decrement=True)
    world.sleep(30)
    assert zones(group) == ["x", "x", "y"]
    world.sleep(60)
    assert zones(group) == ["x", "y"]


def test_a_scale_in_takes_from_the_zone_with_the_most_instances():
    world = World()
    group = world.add_group("a", 4, zones=("x", "y"))
    world.cloud.terminate("a", group.alive[2].id, decrement=True)
    world.cloud.set_desired("a", 2)
    assert zones(group) == ["x", "y"]
