"""Protections, budgets and headroom hold before a replacement, and while it runs."""

from collections import Counter

import pytest

from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.replacements import Stage
from clusterman.core.resources import CPU, Request
from clusterman.core.selectors import selector_of
from clusterman.core.snapshot import Pause
from clusterman.signals import SignalSet, SignalSource
from clusterman.signals.forecast import ForecastSignal
from clusterman.signals.schedule import ScheduleSignal, Window
from clusterman.simulator.cluster import Budget
from tests.support.builders import codes, run_on, tainted
from tests.support.priced import (
    KINDS,
    LARGE,
    MEDIUM,
    PODS_ONLY,
    SMALL,
    consolidating,
    estate,
    instances,
    leftover,
    play,
    play_until,
    run,
    types,
)

each_kind = pytest.mark.parametrize("kind", KINDS)
OBSTACLES = {
    "node": lambda world: world.cluster.change("node-001", protection="it is annotated"),
    "instance": lambda world: world.cloud.change(instances(world)[0].id, protection="it is tagged"),
    "pod": lambda world: run_on(world, ["node-001"], 0.1, protection="is annotated"),
    "budget": lambda world: world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 0)),
    "pause": lambda world: world.store.set_pause(Pause(world.now())),
    "doubt": lambda world: setattr(world.cluster, "doubts", ("the pods could not be listed",)),
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_nothing_is_launched_to_replace_a_node_that_must_stay(obstacle):
    world = leftover()
    OBSTACLES[obstacle](world)
    play(world, consolidating(), 5)
    assert world.cloud.launches == 0


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_an_obstacle_that_appears_after_the_launch_stops_the_drain(obstacle):
    world = leftover()
    play_until(world, world.autoscaler(consolidating(), PODS_ONLY), Stage.LAUNCHING)
    OBSTACLES[obstacle](world)
    play(world, consolidating(), 5)
    assert world.cluster.evictions == 0
    assert tainted(world) == []


@pytest.mark.parametrize(
    "limit",
    [
        {"max_tasks_to_kill": 5},
        {"max_weight_to_remove": 0},
        {"max_weight_to_add": 0},
        {"max_capacity": 1},
        {"max_hourly_cost": 0.45},
        {"min_node_age_seconds": 10 * 86400},
        {"draining": DrainPolicy(mode=DrainMode.WAIT)},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_a_limit_of_the_pool_prevents_the_launch(limit):
    world = leftover()
    play(world, consolidating(**limit), 5)
    assert world.cloud.launches == 0


def test_a_groups_cpu_limit_counts_both_the_old_and_the_new_nodes():
    world = leftover(limits={CPU: 9000})
    play(world, consolidating(), 5)
    assert world.cloud.launches == 0


def test_a_groups_min_size_holds():
    world = leftover("groups")
    world.cloud.by_id["large"].min_size = 1
    play(world, consolidating(), 5)
    assert world.cloud.launches == 0


@each_kind
def test_min_capacity_holds(kind):
    world = estate(kind, [LARGE] * 3, [SMALL])
    run(world, "web", 0.25, 6)
    records = play(world, consolidating(min_capacity=3), 15)
    assert types(world) == ["small"] * 3
    assert min(record.joined_capacity for record in records) == 3


@each_kind
def test_no_more_than_max_weight_to_remove_drains_at_once(kind):
    world = estate(kind, [SMALL] * 6)
    run(world, "web", 0.25, 6)
    records = play(world, consolidating(max_weight_to_remove=2))
    assert max(len(record.removals) for record in records) == 2
    assert types(world) == ["small"]


@each_kind
@pytest.mark.parametrize("margin", [0, 0.1, 0.3])
def test_the_setpoints_headroom_holds_in_every_cycle(kind, margin):
    world = estate(kind, [LARGE], [SMALL, MEDIUM])
    run(world, "web", 0.25, 6)
    records = play(world, consolidating(setpoint=0.5, target_capacity_margin=margin))
    assert types(world) == ["medium"]
    assert min(record.usage[0].total for record in records) >= 3
    assert world.cloud.launches == 1


@each_kind
def test_a_fall_in_demand_is_not_acted_on_within_scale_down_delay_seconds(kind):
    world = estate(kind, [LARGE], [SMALL])
    web, policy = run(world, "web", 0.25, 30), consolidating(scale_down_delay_seconds=900)
    play(world, policy, 2)
    web.replicas = 6
    play(world, policy, 13)
    assert world.cloud.launches == 0
    play(world, policy, 8)
    assert types(world) == ["small"]


def test_a_group_with_az_rebalance_is_never_left_unbalanced():
    world = estate("groups", [LARGE] * 6, [SMALL], zones=("zone-a", "zone-b", "zone-c"), rebalances=True)
    for name in ("node-002", "node-005"):
        world.cluster.change(name, protection="it is annotated")
    run(world, "web", 0.25, 12)
    play(world, consolidating(), 15)
    zones = Counter(instance.zone for instance in world.cloud.by_id["large"].alive)
    assert sorted(zones.values()) == [1, 1, 2]
    assert world.cloud.launches == 0
    assert not world.harm


def with_window(start, **asks):
    schedule = ScheduleSignal([Window(name="batch", start=start, minutes=30, **asks)], "UTC", 0)
    return SignalSet((PODS_ONLY, SignalSource("schedule", schedule)))


@pytest.mark.parametrize(("start", "left"), [("45 0 * * *", "large"), ("0 3 * * *", "small")])
def test_a_move_is_not_made_if_a_schedule_will_soon_undo_it(start, left):
    world = leftover()
    play(world, consolidating(), signal=with_window(start, request=Request(cpus=6)))
    assert types(world) == [left]


@pytest.mark.parametrize(("start", "left"), [("45 0 * * *", 3), ("0 3 * * *", 1)])
def test_nodes_stay_for_a_schedules_coming_min_capacity(start, left):
    world = estate("direct", [SMALL] * 4)
    run(world, "web", 0.25, 4)
    play(world, consolidating(), signal=with_window(start, min_capacity=3))
    assert len(instances(world)) == left


def test_a_coming_request_makes_nothing_grow():
    world = estate("direct", [SMALL], [LARGE])
    run(world, "web", 0.25, 6)
    play(world, consolidating(), signal=with_window("45 0 * * *", request=Request(cpus=60), min_capacity=5))
    assert world.cloud.launches == 0


@pytest.mark.parametrize(("peak_in_minutes", "left"), [(45, "large"), (180, "small")])
def test_a_move_is_not_made_if_the_forecast_expects_it_to_be_undone(peak_in_minutes, left):
    world = leftover()
    today, key = int(world.now()), pool_key("cpus_allocated", world.pool)
    for minute in range(-2 * 1440, 0, 5):
        cpus = 7 if 0 <= (minute - peak_in_minutes) % 1440 < 60 else 1.5
        world.store.add_samples([Sample(MetricType.SYSTEM, key, today + minute * 60, cpus)])
    records = play(world, consolidating(), signal=SignalSource("forecast", ForecastSignal(max_unmet=0.1)))
    assert types(world) == [left]
    assert ("peak_expected" in codes(records[-1])) == (left == "large")
