"""CPU time of one decision on a large pool, at two sizes, beside a plain first-fit loop."""

import gc
import math
import random
import sys
import time

from msgspec import structs

from clusterman import Policy
from clusterman.core.groups import Group, Instance
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import DisruptionBudget, Needs, Pod, PodTerm, Port, Spread
from clusterman.core.resources import Request
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, selector_of
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState

ZONE, NOW, PODS_PER_NODE = ZONE_LABELS[0], 1e9, 30
SIZE = {"cpu": 32_000, "memory": 128 * 2**30, "pods": 110}
MOST_SECONDS, MOST_GROWTH = 0.5, 15


def workload(rng, number, *, odd_sizes):
    """One in ten spreads over zones, one in ten keeps to one pod a node, and so on."""
    labels = {"app": f"app-{number}"}
    cpu = rng.randrange(100, 1900) if odd_sizes else rng.choice([100, 250, 500, 1000, 2000, 2000])
    memory = rng.randrange(256, 4096) if odd_sizes else rng.choice([256, 1024, 2048, 4096])
    constraints = {
        0: {"spread": (Spread(ZONE, selector_of(labels)),)},
        1: {"anti_affinity": (PodTerm(HOSTNAME, selector_of(labels), ("default",)),)},
        2: {"node_selector": selector_of({ZONE: rng.choice("abc")})},
        3: {"ports": (Port(1000 + number),)} if number % 50 == 3 else {},
    }
    requests = (("cpu", cpu), ("memory", memory * 2**20), ("pods", 1))
    return Needs(requests, **constraints.get(number % 10, {})), labels


def snapshot(nodes, pending, *, odd_sizes=False):
    """Workloads of 30 running replicas, and of 25 pending ones (or of one, with `odd_sizes`)."""
    rng = random.Random(0)
    running = [workload(rng, n, odd_sizes=False) for n in range(nodes)]
    members = []
    for n in range(nodes):
        pods = tuple(
            Pod("default", f"p-{n}-{k}", f"p-{n}-{k}", *running[(n + k * 31) % nodes], owner="rs")
            for k in range(PODS_PER_NODE)
        )
        labels = {HOSTNAME: f"n{n}", ZONE: "abc"[n % 3]}
        members.append(Node(f"n{n}", f"i-{n}", labels=labels, capacity=SIZE, allocatable=SIZE, created=n, pods=pods))
    replicas = 1 if odd_sizes else 25
    waiting = [workload(rng, nodes + n, odd_sizes=odd_sizes) for n in range(pending // replicas)]
    pods = tuple(Pod("default", f"w-{n}", f"w-{n}", *waiting[n // replicas], created=NOW) for n in range(pending))
    groups = tuple(
        Group(zone, len(instances), instances=instances, zones=(zone,))
        for k, zone in enumerate("abc")
        if (instances := tuple(Instance(f"i-{n}", launched=0, zone=zone) for n in range(k, nodes, 3)))
    )
    budgets = tuple(DisruptionBudget("default", f"b{n}", selector_of(running[n][1]), 10) for n in range(0, nodes, 2))
    return Snapshot(NOW, groups, Cluster(tuple(members), pods, budgets=budgets))


def timed(snapshot, policy, request):
    """The best of three, each on nodes whose totals have not been worked out yet."""
    best = math.inf
    for _ in range(3):
        cold = structs.replace(snapshot.cluster, nodes=tuple(structs.replace(node) for node in snapshot.cluster.nodes))
        gc.collect()
        began = time.process_time()
        survey = PoolState(structs.replace(snapshot, cluster=cold), policy, Memory())
        asked = request or Request.of(survey.allocated + survey.demand.pending)
        plan = decide(survey, Reading("benchmark", asked, follows_pods=True)).plan
        best = min(best, time.process_time() - began)
    return best, plan


def growth(nodes, *, odd_sizes=False):
    seconds, plan = timed(snapshot(nodes, 5 * nodes, odd_sizes=odd_sizes), Policy(), None)
    assert sum(report.count for report in plan.pending if report.groups) == 5 * nodes
    assert any(report.reason.code == "pod_needs_node" for report in plan.pending)
    return seconds


def removal(nodes):
    policy = Policy(max_weight_to_remove=nodes // 20, max_tasks_to_kill=math.inf)
    seconds, plan = timed(snapshot(nodes, 0), policy, Request(cpus=nodes * 32 * 0.6))
    assert len(plan.removals) == nodes // 20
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


def main():
    print(f"{'CPU seconds':50}{'1,000 nodes':>12}{'10,000':>9}{'ratio':>7}  target: {MOST_SECONDS} s, {MOST_GROWTH}x")
    met = True
    for title, measure in (("place 5 pending pods a node", growth), ("choose 1 node in 20 to remove", removal)):
        small, large = measure(1000), measure(10_000)
        within = small < MOST_SECONDS and large / small <= MOST_GROWTH
        met &= within
        print(f"{title:50}{small:12.3f}{large:9.2f}{large / small:7.1f}  {'met' if within else 'MISSED'}")
    print(f"{'the same pending pods, no two of one size':50}{growth(1000, odd_sizes=True):12.3f}")
    print(f"{'baseline: plain first fit, resources only':50}{plain_first_fit(1000):12.3f}")
    return met


if __name__ == "__main__":
    sys.exit(not main())
