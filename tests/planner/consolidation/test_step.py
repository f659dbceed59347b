"""Steady demand reaches a fixed point, where no search is repeated. Every decision can be replayed."""

import random

import pytest
from msgspec import structs

from clusterman.core.pods import Needs, Pod
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Stage
from clusterman.core.resources import CPU, PODS, as_requests
from clusterman.operations.inspection import PoolInspector
from clusterman.planner.blockers import Blocker
from clusterman.planner.consolidation import command, proposal, step
from clusterman.planner.decide import decide
from clusterman.planner.inputs import Inputs
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import size, tainted
from tests.support.priced import (
    KINDS,
    LARGE,
    MEDIUM,
    PODS_ONLY,
    SMALL,
    consolidating,
    estate,
    finished,
    instances,
    leftover,
    play,
    run,
    types,
)

CATALOGUE = (
    SMALL,
    MEDIUM,
    LARGE,
    SimulatedType("memory", size(4, 32_000), 0.25),
    SimulatedType("compute", size(8, 16_000), 0.31),
)


def random_estate(seed):
    rng = random.Random(seed)
    zones = ("zone-a", "zone-b")[: rng.randint(1, 2)]
    world = estate(KINDS[seed % 2], rng.choices(CATALOGUE, k=rng.randint(2, 6)), CATALOGUE, seed, zones=zones)
    if rng.random() < 0.5:
        agent = Pod("default", "agent", "agent", Needs(as_requests({CPU: 200, PODS: 1})), owner="DaemonSet/agent")
        world.cluster.daemons.append(agent)
        for node in list(world.cluster.nodes.values()):
            world.cluster.add_node(node)
    for number in range(rng.randint(1, 4)):
        run(world, f"app{number}", rng.choice([0.1, 0.5, 1, 1.5]), rng.randint(1, 6), mem=rng.choice([500, 2000, 6000]))
    return world, consolidating(setpoint=rng.choice([1, 0.8, 0.6]), target_capacity_margin=rng.choice([0, 0.1]))


@pytest.mark.parametrize("seed", range(12))
def test_steady_demand_reaches_a_fixed_point(seed):
    world, policy = random_estate(seed)
    play(world, policy, 25)
    launches, evictions, settled = world.cloud.launches, world.cluster.evictions, instances(world)
    play(world, policy, 20)
    assert world.cloud.launches == launches
    assert world.cluster.evictions == evictions
    assert instances(world) == settled
    assert evictions <= 2 * sum(workload.replicas for workload in world.cluster.workloads.values())
    assert tainted(world) == []
    assert not world.cluster.pending
    assert not world.harm


def test_a_steady_cycle_does_not_search_again_until_something_changes(monkeypatch):
    searches, propose = [], step.propose
    monkeypatch.setattr(step, "propose", lambda *arguments: searches.append(1) or propose(*arguments))
    world = estate("direct", [LARGE], [structs.replace(SMALL, price=0.5)])
    run(world, "web", 0.25, 6)
    play(world, consolidating(), 20)
    assert len(searches) == 1
    world.cloud.by_id["nodes"].types = (LARGE, SMALL)
    play(world, consolidating(), 10)
    assert types(world) == ["small"]


def refuse_moves(monkeypatch, is_refused):
    """The last check of a move fails if it removes such a node. Returns a list that grows with each search."""
    searches, propose, start_drains = [], step.propose, command.start_drains

    def check(ledger, replacement, old, *more):
        refused = any(is_refused(member.instance) for member in old)
        return Blocker(ReasonCode.NO_ROOM, "no room") if refused else start_drains(ledger, replacement, old, *more)

    monkeypatch.setattr(command, "start_drains", check)
    monkeypatch.setattr(step, "propose", lambda *arguments: searches.append(1) or propose(*arguments))
    return searches


def test_a_move_that_cannot_start_is_reported_and_does_not_hide_the_others(monkeypatch):
    world = estate("groups", [LARGE, SMALL, SMALL, SMALL])
    run(world, "web", 0.25, 4)
    refuse_moves(monkeypatch, lambda instance: instance.type == "large")
    records = play(world, consolidating(), 4)
    assert "consolidation will search again, because the replacement that it found cannot start: no room" in {
        reason.message for record in records for reason in record.reasons
    }
    assert types(world) == ["large"]


def test_a_move_that_could_not_start_is_tried_again_but_not_in_every_cycle(monkeypatch):
    world = estate("groups", [LARGE, LARGE])
    run(world, "web", 0.25, 4)
    with monkeypatch.context() as patch:
        searches = refuse_moves(patch, lambda instance: True)
        play(world, consolidating(), 20)
    assert len(searches) <= 8
    assert types(world) == ["large", "large"]
    play(world, consolidating(), 10)
    assert types(world) == ["large"]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_snapshot_replays_to_the_decision_that_the_daemon_makes(seed):
    world, policy = random_estate(seed)
    autoscaler, stages = world.autoscaler(policy, PODS_ONLY), set()
    for _ in range(8):
        inspector = PoolInspector(world.pool, policy, autoscaler.manager, world.store, signal=PODS_ONLY)
        saved = Inputs.decode(inspector.inputs().encode())
        replayed, record = decide(saved.pool_state(), saved.reading).plan, world.cycle(autoscaler)
        assert structs.asdict(replayed) == {name: getattr(record, name) for name in replayed.__struct_fields__}
        stages.add(record.replacement and record.replacement.stage)
    assert len(stages) >= 3


def test_after_demand_falls_the_search_starts_again_with_the_most_wasteful_nodes(monkeypatch):
    monkeypatch.setattr(proposal, "MOST_CANDIDATES", 2)
    world = estate("direct", [LARGE] * 3, [SMALL])
    run(world, "web", 7, 2)
    emptied = next(node.name for node in world.cluster.nodes.values() if not node.load.tasks)
    run(world, "log", 0.5, 3)
    batch = run(world, "batch", 6, 1)
    play(world, consolidating(), 3)
    assert world.store.memory().consolidation.offset == 2
    batch.replicas = 0
    first = next(record.replacement for record in play(world, consolidating(), 4) if record.replacement)
    assert [old.node for old in first.old] == [emptied]


def test_removing_the_nodes_of_a_failed_replacement_does_not_end_the_backoff(monkeypatch):
    world, start_drains = leftover(), command.start_drains

    def check(ledger, replacement, old, *more):
        if all(member.instance.type == "small" for member in old):
            return start_drains(ledger, replacement, old, *more)
        world.cluster.evict(world.cluster.nodes["node-001"].load.tasks[0])  # it lands on the new node
        return Blocker(ReasonCode.PROTECTED, "it must stay")

    monkeypatch.setattr(command, "start_drains", check)
    stages = [each.stage for each in finished(play(world, consolidating(), 120))]
    assert stages[:4] == [Stage.ABANDONED, Stage.DONE] * 2
    assert stages.count(Stage.ABANDONED) <= 6
