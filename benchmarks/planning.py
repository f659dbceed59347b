"""CPU time of one decision on a large pool, at two sizes, beside a plain first-fit loop."""

import functools
import gc
import math
import sys
import time

from msgspec import structs

from benchmarks.clusters import SIZE, snapshot, unique_labels, with_claims
from clusterman import Policy
from clusterman.core.memory import Memory
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState

MOST_SECONDS, MOST_GROWTH = 0.5, 15
REPEATS = 3


def timed(snapshot, policy, request):
    """The best of several runs, each on nodes whose totals have not been worked out yet."""
    best = math.inf
    for _ in range(REPEATS):
        cold = structs.replace(snapshot.cluster, nodes=tuple(structs.replace(node) for node in snapshot.cluster.nodes))
        gc.collect()
        began = time.process_time()
        pool = PoolState(structs.replace(snapshot, cluster=cold), policy, Memory())
        asked = request or Request.of(pool.allocated + pool.demand.pending)
        plan = decide(pool, Reading("benchmark", asked, follows_pods=True)).plan
        best = min(best, time.process_time() - began)
    return best, plan


def growth(nodes, pending=5, *, claims=False, **shape):
    plain = snapshot(nodes, pending * nodes, **shape)
    seconds, plan = timed(with_claims(plain) if claims else plain, Policy(), None)
    assert sum(report.count for report in plan.pending if report.groups) == pending * nodes
    assert any(report.reason.code == "pod_needs_node" for report in plan.pending)
    return seconds


def growth_to_the_limit(nodes):
    seconds, plan = timed(snapshot(nodes, 20 * nodes, groups=200), Policy(max_capacity=nodes + 10), None)
    assert plan.applied_target == nodes + 10
    assert sum(report.count for report in plan.pending if report.reason.code == "pod_needs_node") <= 10 * SIZE["pods"]
    return seconds


def removal(nodes, *, claims=False):
    policy = Policy(max_weight_to_remove=nodes // 20, max_tasks_to_kill=math.inf)
    seconds, plan = timed(
        with_claims(snapshot(nodes)) if claims else snapshot(nodes), policy, Request(cpus=nodes * 32 * 0.6)
    )
    assert len(plan.removals) == nodes // 20
    return seconds


def no_removal(nodes, everywhere):
    seconds, plan = timed(snapshot(nodes, everywhere=everywhere), Policy(max_tasks_to_kill=math.inf), None)
    assert [verdict.reason.code for verdict in plan.kept] == ["no_room"] * nodes
    return seconds


def plain_first_fit(nodes):
    """Every pod tried on every node, by resources alone."""
    cluster = snapshot(nodes, 5 * nodes).cluster
    began = time.process_time()
    rooms = [{name: SIZE[name] - amount for name, amount in node.load.requested.items()} for node in cluster.nodes]
    for pod in cluster.pending:
        room = next((room for room in rooms if all(room[name] >= n for name, n in pod.needs.requests)), None)
        if room is None:
            rooms.append(room := dict(SIZE))
        for name, amount in pod.needs.requests:
            room[name] -= amount
    return time.process_time() - began


case = functools.partial
CASES = {
    "place 5 pending pods a node": (growth, MOST_SECONDS),
    "the same, no two pods of one size": (case(growth, odd_sizes=True), MOST_SECONDS),
    "all with anti-affinity, Helm's labels": (case(growth, only_rule="apart"), MOST_SECONDS),
    "all with anti-affinity, unique labels": (case(growth, only_rule="apart", labels=unique_labels), MOST_SECONDS),
    "all with a zone spread, Helm's labels": (case(growth, only_rule="zones"), MOST_SECONDS),
    "20 pending pods a node, 200 groups": (case(growth, pending=20, groups=200), 2),
    "the same, 10 nodes below max_capacity": (growth_to_the_limit, 2),
    "choose 1 node in 20 to remove": (removal, MOST_SECONDS),
    "half full, a pod on each node by anti-affinity": (case(no_removal, everywhere="apart"), MOST_SECONDS),
    "half full, a pod on each node by host port": (case(no_removal, everywhere="port"), MOST_SECONDS),
    "half full, a pod on each node by spread": (case(no_removal, everywhere="hosts"), MOST_SECONDS),
    "volumes and devices: place 5 pods a node": (case(growth, claims=True), MOST_SECONDS),
    "volumes and devices: choose 1 node in 20": (case(removal, claims=True), MOST_SECONDS),
}


def main():
    print(f"{'CPU seconds':50}{'1,000 nodes':>12}{'10,000':>9}{'ratio':>7}  target")
    met = True
    for title, (measure, most) in CASES.items():
        small, large = measure(1000), measure(10_000)
        within = small < most and large / small <= MOST_GROWTH
        met &= within
        verdict = f"{most} s, {MOST_GROWTH}x: {'met' if within else 'MISSED'}"
        print(f"{title:50}{small:12.3f}{large:9.2f}{large / small:7.1f}  {verdict}", flush=True)
    print(f"{'baseline: plain first fit, resources only':50}{plain_first_fit(1000):12.3f}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
