import pytest

from tests.support.builders import *


def blocked_pool():
    world = pool(40)
    run_on(world, nodes(world), 0.1, protection="is precious")
    return world


def stored(world):
    return world.store.records(0, world.now(), 1000)


@pytest.mark.parametrize("from_cron", [False, True])
def test_a_kept_node_is_named_once_an_hour_and_counted_in_between(from_cron):
    world = blocked_pool()
    autoscaler = world.autoscaler(generous())
    returned = [world.cycle(world.autoscaler(generous()) if from_cron else autoscaler, 600) for _ in range(8)]
    assert [len(record.kept) for record in returned] == [40] * 8
    assert [len(record.kept) for record in stored(world)] == [40, 3, 3, 3, 3, 3, 40, 3]
    assert [record.kept_count for record in stored(world)] == [40] * 8
    assert stored(world)[1].kept_omitted == {"protected": 37}


def test_nodes_are_named_again_when_their_reason_changes():
    world = pool(40)
    run_on(world, nodes(world), 0.1)
    world.cycle(world.autoscaler(generous(max_tasks_to_kill=0)))
    world.cycle(world.autoscaler(generous(min_node_age_seconds=10**6)))
    assert list(kept(stored(world)[-1]).values()) == ["too_young"] * 40
