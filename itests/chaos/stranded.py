"""A pool with prices in which consolidation must evict single pods to make room. Random pools seldom need that."""

import math

from msgspec import structs

from clusterman.core.policy import ConsolidationPolicy
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.faulty_store import FaultyStore
from clusterman.simulator.instance_types import SimulatedType
from itests.chaos import scenario
from tests.support.builders import size

_GENERAL = SimulatedType("general", size(8, 16_000), 0.40)
_MEMORY = SimulatedType("memory", size(1.5, 12_000), 0.10)


def build(world, rng):
    """One node is out of memory, with 6.5 idle cpus. The other runs four encoders, which need a little more."""
    world.store = FaultyStore(world.faults, keeps_metrics=False)
    world.cluster.daemons.append(make_pod("kube-proxy", 0.02))
    settings = {"zones": ("x",), "join_seconds": rng.choice([40, 200]), "terminate_seconds": rng.choice([10, 300])}
    if rng.random() < 0.5:
        world.add_direct_group("a", [_GENERAL, _MEMORY], 2, unlisted_seconds=rng.choice([0, 50]), **settings)
    else:
        world.add_typed_group("a", _GENERAL, 2, rebalances=True, **settings)
        world.add_typed_group("b", _MEMORY, 0, rebalances=True, **settings)
    full, other = world.cluster.nodes
    for name, cpus, mem, replicas, node in (
        ("cache", 0.5, 7000, 2, full),
        ("web", 0.025, 100, 20, full),
        ("encoder", 1.65, 1500, 4, other),
    ):
        model = make_pod(name, cpus, mem, owner=f"ReplicaSet/{name}")
        workload = world.cluster.deploy(model, replicas, grace_seconds=rng.choice([5, 30, 200]))
        anywhere, workload.admits = workload.admits, lambda bin, node=node: bin.name == node
        world.tick()
        workload.admits = anywhere
    if rng.random() < 0.5:
        world.cluster.budgets.append(Budget("cache", selector_of({"app": "cache"}), 1))
    consolidation = ConsolidationPolicy(enabled=True, after_seconds=rng.choice([0, 60]), min_saving_per_eviction=0.02)
    return structs.replace(
        scenario.random_policy(rng), setpoint=1, max_tasks_to_kill=math.inf, consolidation=consolidation
    )
