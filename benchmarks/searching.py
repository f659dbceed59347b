"""CPU time of consolidation on 1,000 nodes and 30,000 pods, with 600 types in three zones and two markets."""

import gc
import math
import random
import sys
import time

from msgspec import structs

from benchmarks.clusters import NOW, SIZE, snapshot
from benchmarks.measuring import row
from clusterman import Policy
from clusterman.core.groups import InstanceType
from clusterman.core.memory import Memory
from clusterman.core.offerings import Market, Offering
from clusterman.core.pods import Needs, Pod
from clusterman.core.policy import ConsolidationPolicy
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState

NODES, FAMILIES, CPUS = 1000, 60, (2, 4, 8, 16, 32, 48, 64, 96, 128, 192)
RUNNING = InstanceType("t", resources=SIZE, allocatable=SIZE, price=1.54)


def catalogue():
    """Families of three shapes. Each has its own price, and each offering its own spot discount."""
    rng, types = random.Random(0), [RUNNING]
    for family in range(FAMILIES):
        gib, markup = (2, 4, 8)[family % 3], rng.uniform(1, 1.5)
        for cpus in CPUS:
            listed = {"cpu": cpus * 1000, "memory": cpus * gib * 2**30}
            usable = {"cpu": cpus * 1000 - 90, "memory": int(listed["memory"] * rng.uniform(0.9, 0.94)), "pods": 110}
            price = round(markup * cpus * (0.03 + 0.0034 * gib), 4)
            name = f"f{family}.{cpus}"
            labels = {"node.kubernetes.io/instance-type": name}
            types.append(InstanceType(name, resources=listed, labels=labels, price=price, allocatable=usable))
    offerings = [
        Offering(kind.name, zone, market, kind.price * (rng.uniform(0.25, 0.7) if market is Market.SPOT else 1))
        for kind in types[1:]
        for zone in "abc"
        for market in Market
    ]
    return tuple(types), tuple(offerings)


def with_owners(node):
    pods = (structs.replace(pod, owner="ReplicaSet/" + "-".join(pod.labels.values())) for pod in node.pods)
    return structs.replace(node, pods=tuple(pods))


def direct_pool():
    pool, (types, offerings) = snapshot(NODES), catalogue()
    cluster = structs.replace(pool.cluster, nodes=tuple(map(with_owners, pool.cluster.nodes)))
    instances = tuple(
        structs.replace(instance, price=RUNNING.price, market=Market.ON_DEMAND)
        for group in pool.groups
        for instance in group.instances
    )
    settings = {"direct": True, "types": types, "offerings": offerings, "zones": tuple("abc")}
    group = structs.replace(pool.groups[0], desired=NODES, instances=instances, **settings)
    return structs.replace(pool, groups=(group,), cluster=cluster)


def cycle(pool, policy, memory, seconds, *, growth_only=False):
    gc.collect()
    began = time.process_time()
    state = PoolState(structs.replace(pool, now=NOW + seconds), policy, memory)
    reading = Reading("benchmark", Request.of(state.allocated + state.demand.pending), follows_pods=True)
    decision = decide(state, reading, growth_only=growth_only)
    return time.process_time() - began, decision


def policy(**consolidation):
    limits = {"max_capacity": 2 * NODES, "max_tasks_to_kill": math.inf, "max_weight_to_remove": 50}
    settings = ConsolidationPolicy(**{"enabled": True, "after_seconds": 0, **consolidation})
    return Policy(setpoint=0.95, target_capacity_margin=0.1, consolidation=settings, **limits)


def main():
    pool, off, on = direct_pool(), policy(enabled=False), policy()
    memory = cycle(pool, on, Memory(), 0)[1].memory
    row("baseline: a cycle without consolidation", f"{cycle(pool, off, memory, 30)[0]:.2f} CPU s")

    seconds, decision = cycle(pool, on, memory, 30)
    assert decision.plan.replacement
    met = row("a search that finds a replacement", f"{seconds:.2f} CPU s", "2 CPU s", seconds < 2)

    reluctant = policy(min_saving_per_eviction=1)
    seconds, decision = cycle(pool, reluctant, memory, 30)
    assert decision.memory.consolidation.searched_at == NOW + 30
    assert decision.plan.replacement is None
    met &= row("a search that finds none", f"{seconds:.2f} CPU s", "2 CPU s", seconds < 2)

    seconds, decision = cycle(pool, reluctant, decision.memory, 90)
    repeated = decision.memory.consolidation.searched_at != NOW + 30
    met &= row("the next cycle", f"{seconds:.2f} CPU s", "no search", not repeated)

    late = Pod("default", "late", "late", Needs((("cpu", 40_000), ("pods", 1))), created=NOW)
    waiting = structs.replace(pool, cluster=structs.replace(pool.cluster, pending=(late,)))
    seconds, decision = cycle(waiting, reluctant, decision.memory, 100, growth_only=True)
    assert decision.plan.launches
    return row("choosing a node for a new pod", f"{seconds:.2f} CPU s", "0.5 CPU s", seconds < 0.5) and met


if __name__ == "__main__":
    sys.exit(not main())
