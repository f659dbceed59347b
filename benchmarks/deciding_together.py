"""The CPU seconds of one period's decisions for 1,000 nodes and 30,000 pods: as one pool, and as 20 pools.

python -m benchmarks.deciding_together
"""

import statistics
import time

from msgspec import structs

from benchmarks import clusters
from clusterman.core.memory import Memory
from clusterman.core.pods import Needs, Pod
from clusterman.core.policy import ClusterLimits, ConsolidationPolicy, Policy
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.cycle.coordinator import Coordinator
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState

NODES, GROUPS, PERIOD = 1000, 20, 60
LIMITS = ClusterLimits(max_hourly_cost=1e6, max_cpus=1e6, max_gpus=8, max_disruptions=3)
UNFIT = Pod("default", "huge", "huge", Needs((("cpu", 10**6), ("pods", 1))), created=clusters.NOW)


def read(state):
    return Reading("pending_pods", Request.of(state.allocated + state.pending), follows_pods=True)


def periods(snapshot, policy, pools, count):
    """Yields the CPU seconds of each period. Nothing is applied, and the nodes are listed anew once a period."""
    elapsed = 0
    coordinator, names = Coordinator(lambda: elapsed), [f"pool-{n}" for n in range(pools)]
    seats = {name: coordinator.seat(name) for name in names if pools > 1}
    memories = dict.fromkeys(names, Memory())
    for period in range(count):
        elapsed, began = period * PERIOD, time.process_time()
        cluster = structs.replace(snapshot.cluster, nodes=tuple(list(snapshot.cluster.nodes)))  # noqa: C414
        for n, name in enumerate(names):
            own = structs.replace(
                snapshot, now=snapshot.now + elapsed, groups=snapshot.groups[n::pools], cluster=cluster
            )
            state = PoolState(own, structs.replace(policy, pool=name), memories[name])
            state = seats[name].join(state) if seats else state
            decision = decide(state, reading := read(state))
            memories[name] = (seats[name].agree(state, reading, decision, read)[2] if seats else decision).memory
        yield time.process_time() - began


def priced(snapshot):
    def group(each):
        instances = tuple(structs.replace(instance, price=1.5) for instance in each.instances)
        return structs.replace(each, instances=instances, types=(structs.replace(each.types[0], price=1.5),))

    return structs.replace(snapshot, groups=tuple(map(group, snapshot.groups)))


def cases():
    steady, held = clusters.snapshot(NODES, groups=GROUPS), Policy(target_capacity_margin=0.9, setpoint=0.9)
    yield "steady", steady, held
    yield "with cluster limits", priced(steady), structs.replace(held, cluster_limits=LIMITS)
    yield (
        "a pod that no pool can run",
        structs.replace(steady, cluster=structs.replace(steady.cluster, pending=(UNFIT,))),
        held,
    )
    yield "1,000 pods need nodes", clusters.snapshot(NODES, 1000, groups=GROUPS), held
    consolidating = structs.replace(held, consolidation=ConsolidationPolicy(enabled=True, after_seconds=60))
    yield "consolidation on", priced(steady), consolidating


def main():
    print(f"{'':30}{'1 pool':>10}{'20 pools':>10}")
    for name, snapshot, policy in cases():
        one, many = (statistics.mean(list(periods(snapshot, policy, pools, 7))[2:]) for pools in (1, GROUPS))
        print(f"{name:30}{one:10.3f}{many:10.3f}{many / one:8.1f} times", flush=True)


if __name__ == "__main__":
    main()
