"""Which replacements are made, and which are not worth it."""

import pytest

from clusterman.core.offerings import Market
from clusterman.core.pods import Needs, Role, Spread
from clusterman.core.replacements import Stage
from clusterman.core.selectors import ZONE_LABELS, selector_of
from clusterman.simulator.cluster import Budget
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import codes, message, size
from tests.support.priced import (
    KINDS,
    LARGE,
    MEDIUM,
    SMALL,
    consolidating,
    estate,
    finished,
    instances,
    leftover,
    play,
    run,
    tight,
    types,
)

each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_consolidation_is_off_by_default(kind):
    world = leftover(kind)
    play(world, tight())
    assert types(world) == ["large"]


@each_kind
def test_six_web_pods_leave_a_node_that_costs_four_times_as_much(kind):
    world = leftover(kind)
    (replacement,) = finished(play(world, consolidating()))
    assert types(world) == ["small"]
    assert replacement.stage is Stage.DONE
    assert replacement.saving == pytest.approx(0.30)
    assert replacement.evictions == world.cluster.evictions == 6
    assert not world.cluster.pending
    assert not world.harm


@each_kind
def test_many_nodes_are_replaced_by_one(kind):
    world = estate(kind, [SMALL] * 3, [MEDIUM])
    run(world, "web", 1.2, 3)
    (replacement,) = finished(play(world, consolidating()))
    assert types(world) == ["medium"]
    assert len(replacement.old) == 3


@each_kind
def test_one_node_is_replaced_by_several(kind):
    world = estate(kind, [LARGE], [SMALL])
    run(world, "web", 0.9, 6)
    (replacement,) = finished(play(world, consolidating()))
    assert types(world) == ["small"] * 3
    assert len(replacement.new) == 3


@each_kind
def test_a_node_is_replaced_by_another_shape(kind):
    world = estate(kind, [LARGE], [SMALL, SimulatedType("memory", size(2, 32_000), 0.15)])
    run(world, "cache", 0.25, 3, mem=10_000)
    play(world, consolidating())
    assert types(world) == ["memory"]


def test_spot_is_used_again_after_a_fallback():
    world = estate("direct", offered=[MEDIUM], markets=(Market.SPOT, Market.ON_DEMAND))
    stock = world.cloud.by_id["nodes"].stock
    stock["medium/zone-a/spot"] = 0
    run(world, "web", 1, 4)
    play(world, consolidating(), 10)
    assert [instance.market for instance in instances(world)] == [Market.ON_DEMAND]
    assert world.cluster.evictions == 0
    stock.clear()
    play(world, consolidating(), 15)
    assert [instance.market for instance in instances(world)] == [Market.SPOT]


def test_a_group_of_lower_priority_is_not_used_however_cheap():
    world = leftover("groups")
    world.cloud.by_id["large"].priority = 1
    play(world, consolidating())
    assert types(world) == ["large"]


@pytest.mark.parametrize("policy", [tight(), consolidating()], ids=["plain", "consolidating"])
@each_kind
def test_a_budget_of_one_does_not_keep_nodes_that_run_two_replicas(kind, policy):
    world = estate(kind, [SMALL] * 6)
    budget, allowances = Budget("web", selector_of({"app": "web"}), 1), []
    world.cluster.budgets.append(budget)
    world.cluster.pod_ready_seconds = 3
    run(world, "web", 0.25, 12)
    assert {len(node.load.tasks) for node in world.cluster.nodes.values()} == {2}
    world.cluster.on_leave = lambda pod: allowances.append(world.cluster.allowance(budget))
    play(world, policy, 20)
    assert types(world) == ["small"] * 2
    assert min(allowances) == 0
    assert not world.harm


@pytest.mark.parametrize(("minimum", "left"), [(0.01, "small"), (0.04, "small"), (0.06, "large")])
def test_each_eviction_must_save_the_minimum(minimum, left):
    """The example in docs/consolidation.md."""
    world = leftover()
    play(world, consolidating(setpoint=0.8, min_saving_per_eviction=minimum))
    assert types(world) == [left]


def test_the_record_says_when_the_saving_is_too_small():
    (node,) = play(leftover(), consolidating(min_saving_per_eviction=0.06), 3)[-1].expensive
    assert node.code == "saving_too_small"


def test_a_workloads_only_replica_counts_for_more():
    world = estate("direct", [LARGE], [SMALL])
    for number in range(6):
        run(world, f"app{number}", 0.25, 1)
    play(world, consolidating(min_saving_per_eviction=0.04))
    assert types(world) == ["large"]


@pytest.mark.parametrize(("hours", "left"), [(0, "small"), (3, "large")])
def test_a_job_counts_for_more_the_longer_it_has_run(hours, left):
    world = estate("direct", [LARGE], [SMALL])
    run(world, "job", 0.25, 6, role=Role.BATCH)
    world.sleep(hours * 3600)
    play(world, consolidating(min_saving_per_eviction=0.01))
    assert types(world) == [left]


@pytest.mark.parametrize(("payback", "left"), [(3600, "cheaper"), (300, "large")])
def test_the_time_in_which_both_nodes_run_must_be_repaid(payback, left):
    world = estate("direct", [LARGE], [SimulatedType("cheaper", LARGE.allocatable, 0.34)])
    run(world, "web", 2.5, 2)
    play(world, consolidating(payback_seconds=payback))
    assert types(world) == [left]


def test_nothing_starts_until_demand_has_been_steady_for_after_seconds():
    records = play(leftover(), consolidating(after_seconds=300), 7)
    assert [record.replacement is not None for record in records] == [False] * 5 + [True] * 2
    assert message(records[0], "consolidation_waits") == "consolidation waits 5 min for demand to be steady"


def test_a_node_younger_than_after_seconds_stays():
    world = leftover()
    play(world, consolidating(after_seconds=300), 4)
    world.cloud.change(instances(world)[0].id, launched=world.now())
    records = play(world, consolidating(after_seconds=300), 7)
    assert [record.replacement is not None for record in records] == [False] * 5 + [True] * 2
    assert [node.code for node in records[3].expensive] == ["too_young"]


def test_without_prices_it_says_so_and_surplus_is_removed_as_before():
    world = estate("groups", [SimulatedType("unknown", size(2))] * 3)
    run(world, "web", 0.25, 3)
    records = play(world, consolidating(), 3)
    assert "consolidation_waits" in codes(records[0])
    assert types(world) == ["unknown"]


def test_without_prices_turning_it_on_changes_no_decision():
    def decisions(policy):
        world = estate("groups", [SimulatedType("a", size(2)), SimulatedType("b", size(8))] * 2)
        web, records = run(world, "web", 0.5, 6), play(world, policy, 4)
        web.replicas = 60
        return [(record.groups, record.removals) for record in records + play(world, policy, 4)]

    before = decisions(tight())
    assert any(removals for _, removals in before)
    assert decisions(consolidating()) == before


def test_pods_that_are_tied_to_a_zone_are_evicted_before_larger_ones():
    world, evicted = estate("direct", [LARGE], [SMALL]), []
    run(world, "large", 1, 1)
    run(world, "zonal", 0.1, 1, needs=Needs(node_selector=selector_of({ZONE_LABELS[0]: "zone-a"})))
    world.cluster.on_leave = lambda pod: evicted.append(pod.owner)
    play(world, consolidating())
    assert evicted == ["zonal", "large"]


def spread_over_zones(name):
    return Needs(spread=(Spread(ZONE_LABELS[0], selector_of({"app": name})),))


def zones(world):
    return sorted(instance.zone for instance in instances(world))


@pytest.mark.parametrize(("needs", "left"), [(Needs(), 1), (spread_over_zones("web"), 2)], ids=["plain", "spread"])
def test_the_last_node_of_a_zone_stays_for_pods_that_spread_over_zones(needs, left):
    world = estate("direct", [SMALL, SMALL], zones=("zone-a", "zone-b"))
    run(world, "web", 0.25, 4, needs=needs)
    play(world, consolidating())
    assert len(set(zones(world))) == left


def test_pods_that_spread_over_zones_get_their_next_node_in_another_zone():
    world = estate("direct", [SMALL], zones=("zone-a", "zone-b"))
    run(world, "web", 1, 3, needs=spread_over_zones("web"))
    play(world, tight(), 3)
    assert zones(world) == ["zone-a", "zone-b"]


def test_without_a_minimum_many_small_pods_still_leave_a_node_that_is_half_empty():
    world = estate("direct", [LARGE], [MEDIUM])
    run(world, "web", 0.1, 39)
    play(world, consolidating())
    assert types(world) == ["medium"]
