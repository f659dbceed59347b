"""Which offerings a direct group launches, and the limits on them."""

from collections import Counter

import pytest
from msgspec import structs

from clusterman.core.offerings import Market
from clusterman.core.pods import Needs
from clusterman.core.policy import RecyclingPolicy
from clusterman.core.resources import CPU, MEMORY
from clusterman.core.selectors import selector_of
from clusterman.core.snapshot import Reading
from clusterman.operations.inspection import PoolInspector
from clusterman.planner.decide import decide
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import GPU, ZONE, Asks, codes, message, size
from tests.support.priced import (
    LARGE,
    MEDIUM,
    PODS_ONLY,
    SMALL,
    consolidating,
    cost,
    estate,
    instances,
    play,
    run,
    tight,
    types,
)

FAMILY, MARKET = "karpenter.k8s.aws/instance-family", "karpenter.sh/capacity-type"
BOTH_MARKETS = {"markets": tuple(Market), "market_labels": {market: {MARKET: str(market)} for market in Market}}
ACCELERATED = SimulatedType("gpu", size(4, **{GPU: 1}), 0.9)
by_signal = pytest.mark.parametrize("signal", [PODS_ONLY, Asks(cpus=20)], ids=["pods", "request"])


class FamilyType(SimulatedType, frozen=True):
    @property
    def labels(self):
        return {**super().labels, FAMILY: self.name.partition(".")[0]}


def wanting_20_cpus(signal, **settings):
    world = estate("direct", offered=[SMALL, MEDIUM], **settings)
    run(world, "web", 2, 10 if signal is PODS_ONLY else 0)
    return world


@pytest.mark.parametrize(
    ("label", "value"),
    [
        ("node.kubernetes.io/instance-type", "m6a.2xlarge"),
        (FAMILY, "m6a"),
        ("kubernetes.io/arch", "arm64"),
        (ZONE, "zone-c"),
        (MARKET, "on-demand"),
    ],
)
def test_a_pods_selector_chooses_among_the_offerings(label, value):
    offered = [
        FamilyType("c6a.large", size(2), 0.08, 0.03),
        FamilyType("m6a.large", size(2), 0.09, 0.04),
        FamilyType("m6a.2xlarge", size(8), 0.36, 0.16),
        FamilyType("m7g.large", size(2), 0.10, 0.05, architecture="arm64"),
    ]
    world = estate("direct", offered=offered, zones=("zone-a", "zone-b", "zone-c"), **BOTH_MARKETS)
    run(world, "web", 1, 2, needs=Needs(node_selector=selector_of({label: value})))
    play(world, tight(), 3)
    assert [node.labels[label] for node in world.cluster.nodes.values()] == [value]
    assert world.cloud.launches == 1
    assert not world.cluster.pending


class OverstatedType(SimulatedType, frozen=True):
    def describe(self):
        return structs.replace(super().describe(), resources=size(2), allocatable=size(2))


def test_a_wrong_prediction_of_allocatable_is_corrected_by_the_first_node():
    world = estate("direct", offered=[OverstatedType("small", size(1.8), 0.10), MEDIUM])
    run(world, "web", 1.9, 1)
    records = play(world, tight(), 8)
    assert [launch.choices[0].type for record in records for launch in record.launches] == ["small", "medium"]
    assert types(world) == ["medium"]


def test_a_pod_that_no_offering_suits_launches_nothing():
    world = estate("direct", offered=[SMALL, LARGE])
    run(world, "huge", 9, 1)
    assert "pod_unfit" in codes(*play(world, tight(), 2))
    assert world.cloud.launches == 0


@by_signal
@pytest.mark.parametrize(
    ("limits", "words"), [({CPU: 10_000}, "10 cpu"), ({MEMORY: 40 * 10**9}, "memory")], ids=["cpus", "memory"]
)
def test_a_limit_in_resources_binds_with_a_reason(signal, limits, words):
    world = wanting_20_cpus(signal, limits=limits)
    records = play(world, tight(), 4, signal)
    assert sum(node.size.cpus for node in world.cluster.nodes.values()) == 10
    assert words in message(records[-1], "max_capacity")


def test_a_limit_in_gpus_binds_with_a_reason_and_other_nodes_still_launch():
    world = estate("direct", offered=[SMALL, ACCELERATED], limits={GPU: 2})
    run(world, "train", 4, 3, needs=Needs(((GPU, 1),)))
    run(world, "web", 2, 1)
    records = play(world, tight(), 4)
    assert types(world) == ["gpu", "gpu", "small"]
    assert "gpu" in message(records[-1], "max_capacity")


@by_signal
def test_max_hourly_cost_binds(signal):
    world = wanting_20_cpus(signal)
    records = play(world, tight(max_hourly_cost=0.5), 4, signal)
    assert 0.38 <= cost(world) <= 0.5
    assert "max_hourly_cost" in codes(records[-1])


@by_signal
def test_max_capacity_binds_and_is_spent_on_the_larger_nodes(signal):
    world = wanting_20_cpus(signal)
    records = play(world, tight(max_capacity=3), 4, signal)
    assert types(world) == ["medium"] * 3
    assert "max_capacity" in codes(records[-1])


@by_signal
def test_max_weight_to_add_limits_each_cycle(signal):
    world = wanting_20_cpus(signal)
    records = play(world, tight(max_weight_to_add=2), 6, signal)
    assert max(sum(launch.count for launch in record.launches) for record in records) == 2
    assert "step_limit" in codes(records[0])
    assert sum(node.size.cpus for node in world.cluster.nodes.values()) == 20


def test_max_weight_to_remove_limits_each_cycle_down_to_min_capacity():
    world = estate("direct", [SMALL] * 6)
    records = play(world, tight(max_weight_to_remove=2, min_capacity=1), 4)
    assert [len(record.removals) for record in records] == [2, 2, 1, 0]


@pytest.mark.parametrize(("target", "added", "removed"), [(5, 2, 0), (3, 0, 0), (1, 0, 2)])
def test_an_operators_target_counts_instances(target, added, removed):
    world = estate("direct", [LARGE, SMALL, SMALL])
    run(world, "web", 0.25, 3)
    state = PoolInspector(world.pool, consolidating(), world.autoscaler().manager, world.store).pool_state()
    plan = decide(state, Reading("manage", Asks().evaluate(None), target=target)).plan
    assert sum(launch.count for launch in plan.launches) == added
    assert len(plan.removals) == removed


@by_signal
def test_open_reservations_are_used_before_cheaper_offerings(signal):
    world = estate("direct", offered=[SMALL, LARGE], reservations={("large", "zone-a"): 2}, **BOTH_MARKETS)
    run(world, "web", 2, 10 if signal is PODS_ONLY else 0)
    play(world, tight(), 3, signal)
    assert Counter((each.type, each.market) for each in instances(world)) == {
        ("large", Market.ON_DEMAND): 2,
        ("small", Market.SPOT): 2,
    }


@by_signal
def test_a_spot_request_names_several_types_that_all_hold_the_pods(signal):
    similar = [SimulatedType(f"type{n}", size(4), 0.2, 0.06 + n / 100) for n in range(6)]
    world = estate("direct", offered=[*similar, SimulatedType("tiny", size(1), 0.1, 0.05)], **BOTH_MARKETS)
    run(world, "web", 2, 10 if signal is PODS_ONLY else 0)
    (launch,) = play(world, tight(), 1, signal)[0].launches
    assert {choice.market for choice in launch.choices} == {Market.SPOT}
    assert [choice.type for choice in launch.choices] == [f"type{n}" for n in range(5)]


def with_one_large_pod():
    """By totals, the small nodes have room for the large pod. None of them can hold it."""
    world = estate("direct", [LARGE, SMALL, SMALL, SMALL], [MEDIUM])
    for instance in instances(world)[1:]:
        world.cloud.change(instance.id, launched=world.now() - 600)
    run(world, "database", 3, 1)
    run(world, "web", 0.1, 8)
    return world, instances(world)[0].id


@pytest.mark.parametrize("policy", [tight, consolidating])
def test_recycling_buys_a_node_that_holds_the_old_nodes_pods(policy):
    world, old = with_one_large_pod()
    recycling = RecyclingPolicy(max_uptime_seconds=7200)
    records = play(world, policy(min_capacity=3, recycling=recycling), 6)
    assert old not in [instance.id for instance in instances(world)]
    assert "medium" in types(world)
    assert world.cloud.launches == 1
    assert not any(record.pending for record in records)
    assert not world.harm


def test_an_interruption_buys_a_node_that_holds_the_pods_before_they_are_evicted():
    world, _ = with_one_large_pod()
    world.cluster.condemn("node-001", world.now())
    (record,) = play(world, tight(), 1)
    assert [launch.choices[0].type for launch in record.launches] == ["medium"]


def test_a_stale_node_whose_pods_fit_elsewhere_buys_nothing():
    world = estate("direct", [LARGE, LARGE], [SMALL])
    run(world, "web", 1, 4)
    world.cloud.mark_stale([instances(world)[0].id], stale=True)
    play(world, tight(), 3)
    assert types(world) == ["large"]
    assert world.cloud.launches == 0


@pytest.mark.parametrize("limit", [{"max_tasks_to_kill": 0}, {"max_weight_to_remove": 0}], ids=["tasks", "weight"])
def test_a_stale_node_that_cannot_be_drained_does_not_buy_again_and_again(limit):
    world, old = with_one_large_pod()
    world.cloud.mark_stale([old], stale=True)
    play(world, consolidating(**limit), 15)
    assert world.cloud.launches <= 1
