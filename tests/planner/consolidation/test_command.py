"""A replacement is one stored command. It survives restarts, and is abandoned cleanly."""

import msgspec
import pytest

from clusterman.core.memory import Memory
from clusterman.core.replacements import Stage
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget
from tests.support.builders import tainted
from tests.support.priced import (
    KINDS,
    PODS_ONLY,
    consolidating,
    finished,
    instances,
    leftover,
    play,
    play_until,
    tight,
    types,
)

pytestmark = pytest.mark.parametrize("kind", KINDS)


def started(kind, stage=Stage.LAUNCHING, world=None, **settings):
    world = world or leftover(kind)
    autoscaler = world.autoscaler(consolidating(**settings), PODS_ONLY)
    play_until(world, autoscaler, stage)
    return world, autoscaler


def go_on(world, autoscaler, cycles):
    return [world.cycle(autoscaler) for _ in range(cycles)]


def cheap_group(world):
    return world.cloud.by_id.get("small") or world.cloud.by_id["nodes"]


def blocked_by_budget(kind):
    """The replacement is draining, and each eviction takes a minute."""
    world = leftover(kind)
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 1))
    world.cluster.pod_ready_seconds = 60
    return started(kind, Stage.DRAINING, world)


@pytest.mark.parametrize("period", [5, 60])
def test_it_survives_a_restart_after_every_cycle(kind, period):
    world, records = leftover(kind), []
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 2))
    world.cluster.pod_ready_seconds = 10
    for _ in range(200 // period + 5):
        records.append(world.cycle(world.autoscaler(consolidating(), PODS_ONLY), period))
        world.store.save_memory(msgspec.json.decode(msgspec.json.encode(world.store.memory()), type=Memory))
    assert [each.stage for each in finished(records)] == [Stage.DONE]
    assert types(world) == ["small"]
    assert world.cloud.launches == 1
    assert world.cluster.evictions == 6


@pytest.mark.parametrize("stage", [Stage.LAUNCHING, Stage.DRAINING])
def test_it_survives_a_long_stop_just_after_a_stage_begins(kind, stage):
    world, _ = started(kind, stage)
    world.sleep(600)
    play(world, consolidating())
    assert types(world) == ["small"]
    assert world.cloud.launches == 1


@pytest.mark.parametrize("minutes", [1, 20])
def test_it_completes_under_once_from_cron(kind, minutes):
    world, records = leftover(kind), []
    for _ in range(6):
        records.append(world.autoscaler(consolidating(), PODS_ONLY).run(finish_removals=True))
        world.sleep(minutes * 60)
    assert [each.stage for each in finished(records)] == [Stage.DONE]
    assert types(world) == ["small"]


def test_a_failed_launch_abandons_it_and_is_retried_ever_more_slowly(kind):
    world = leftover(kind)
    cheap_group(world).launch_error = "InsufficientInstanceCapacity"
    results = finished(play(world, consolidating(), 60))
    assert {each.stage for each in results} == {Stage.ABANDONED}
    assert "InsufficientInstanceCapacity" in results[0].note
    assert len(results) <= 6
    assert world.cluster.evictions == 0
    assert tainted(world) == []
    assert sum(group.desired for group in world.cloud.by_id.values()) == 1


def test_a_node_that_never_joins_abandons_it_and_is_terminated(kind):
    world = leftover(kind)
    cheap_group(world).never_join = True
    world, autoscaler = started(kind, world=world, boot_timeout_seconds=180)
    (new,) = (instance.id for instance in instances(world) if instance.type == "small")
    records = go_on(world, autoscaler, 8)
    assert finished(records)[0].stage is Stage.ABANDONED
    assert new not in [instance.id for instance in instances(world)]
    assert world.cluster.evictions == 0
    assert tainted(world) == []


def test_a_rise_in_demand_abandons_it_and_the_new_node_goes(kind):
    world, autoscaler = started(kind)
    world.cluster.workloads["web"].replicas = 28
    world.sleep(5)
    abandoned = play_until(world, autoscaler, Stage.ABANDONED)
    assert abandoned.timestamp - abandoned.replacement.since < 120
    go_on(world, autoscaler, 3)
    assert types(world) == ["large"]
    assert world.cluster.evictions == 0
    assert tainted(world) == []


def test_a_rise_in_demand_during_the_drain_leaves_no_pod_waiting_and_no_taint(kind):
    world, autoscaler = blocked_by_budget(kind)
    go_on(world, autoscaler, 1)
    assert len(tainted(world)) == 1
    world.cluster.workloads["web"].replicas = 36
    records = go_on(world, autoscaler, 4)
    assert [each.stage for each in finished(records)] == [Stage.ABANDONED]
    assert tainted(world) == []
    assert not world.cluster.pending
    assert not world.harm


def test_a_drain_that_cannot_finish_is_abandoned_and_its_node_untainted(kind):
    world, autoscaler = blocked_by_budget(kind)
    world.cluster.budgets[0].max_unavailable = 0
    records = go_on(world, autoscaler, 35)
    assert [each.stage for each in finished(records)] == [Stage.ABANDONED]
    assert "large" in types(world)
    assert tainted(world) == []
    assert not world.harm


def test_losing_the_new_node_during_the_drain_strands_no_pod(kind):
    world, autoscaler = blocked_by_budget(kind)
    go_on(world, autoscaler, 1)
    world.cloud.interrupt(next(instance.id for instance in instances(world) if instance.type == "small"))
    go_on(world, autoscaler, 3)
    assert not world.cluster.pending
    assert not world.harm


def test_turning_consolidation_off_abandons_it(kind):
    world, _ = started(kind)
    records = play(world, tight(), 4)
    assert [each.note for each in finished(records)] == ["consolidation is off"]
    assert len(instances(world)) == 1


def test_a_large_fall_in_demand_ends_the_wait_after_a_failure(kind):
    world = leftover(kind)
    autoscaler = world.autoscaler(consolidating(), PODS_ONLY)
    world.cycle(autoscaler)
    memory = world.store.memory()
    waiting = {"failures": 5, "retry_at": world.now() + 3600, "failed_at_level": memory.consolidation.demand.level}
    consolidation = msgspec.structs.replace(memory.consolidation, **waiting)
    world.store.save_memory(msgspec.structs.replace(memory, consolidation=consolidation))
    assert not finished(play(world, consolidating(), 5))
    world.cluster.workloads["web"].replicas = 3
    assert finished(play(world, consolidating(), 8))
