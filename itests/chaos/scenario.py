"""A random pool, its workloads and its settings."""

import math

from clusterman import Policy
from clusterman.core.migrations import Condition, Migration
from clusterman.core.pods import Needs, PodTerm, Port, Spread
from clusterman.core.policy import DrainPolicy
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.faulty_store import FaultyStore
from tests.support.builders import HOST, ZONE, size
from tests.support.departing import with_drain_steps

_INSTANCE_TYPES = {4: "m5.xlarge", 8: "m5.2xlarge", 16: "m5.4xlarge"}


def build(world, rng, add_group=None):
    """Fills the world, and returns the pool's policy."""
    if world.random.random() < 0.3:
        _add_drain_steps(world)
    # Metrics are slow to compute, and only a pool with no nodes reads them.
    world.store = FaultyStore(world.faults, keeps_metrics=rng.random() < 0.2)
    world.cluster.daemons += [make_pod("kube-proxy", 0.1), make_pod("node-exporter", 0.05, needs=_port(9100))]
    for name in "abc"[: rng.choice([1, 2, 2, 3, 3])]:
        (add_group or _add_group)(world, rng, name)
    for number, name in enumerate(("web", "db", "queue", "cache")[: rng.randint(1, 4)]):
        _add_workload(world, rng, name, 8000 + number)
    world.tick()
    if rng.random() < 0.25:
        everything = Condition("uptime", "lt", "60")
        world.cluster.migrations = (Migration(name="all", condition=everything, created=world.now()),)
    return random_policy(rng)


def _add_drain_steps(world):
    """Load balancers, a DaemonSet that does not tolerate the drain taint, and some volumes that never detach."""
    with_drain_steps(world, may_exist=world.random.random() < 0.7)
    world.cluster.daemons.append(make_pod("logs", 0, owner="DaemonSet/logs"))
    world.cluster.attached.update(f"node-{number:03d}" for number in range(0, 200, 3))


def _add_group(world, rng, name):
    cpus = rng.choice([4, 4, 8, 16])
    world.add_group(
        name,
        rng.randint(0, 6),
        allocatable=size(cpus, cpus * 4000, pods=rng.choice([12, 110])),
        instance_type=_INSTANCE_TYPES[cpus],
        labels={"group": name},
        weight=rng.choice([1, cpus // 4]),
        priority=rng.choice([0, 0, 1]),
        zones=rng.choice([("x",), ("x", "y"), ("x", "y"), ("x", "y", "z")]),
        rebalances=rng.random() < 0.9,  # active unless somebody has suspended it
        rebalance_seconds=rng.choice([0, 45]),
        shields_new_instances=rng.random() < 0.2,
        join_seconds=rng.choice([40, 200]),
        ready_seconds=rng.choice([0, 30]),
        terminate_seconds=rng.choice([10, 300]),
    )


def _add_workload(world, rng, name, port):
    # As in Helm charts, the label that sorts first is the same for every release.
    labels = {
        "app.kubernetes.io/component": "server",
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/name": name,
    }
    own = selector_of(labels)
    needs = rng.choice(
        [
            Needs(),
            Needs(),
            Needs(),
            _port(port),
            Needs(node_selector=selector_of({"group": rng.choice(list(world.cloud.by_id))})),
            Needs(anti_affinity=(PodTerm(HOST, own, ("default",)),)),
            Needs(affinity=(PodTerm(rng.choice([HOST, ZONE]), own, ("default",)),)),
            Needs(spread=(Spread(ZONE, own),)),
        ]
    )
    protection = "is annotated as not safe to evict" if rng.random() < 0.15 else None
    model = make_pod(name, rng.choice([0.3, 1, 2.5]), needs=needs, labels=labels, protection=protection)
    world.cluster.deploy(model, rng.randint(0, 12), grace_seconds=rng.choice([5, 30, 200]))
    if rng.random() < 0.6:
        world.cluster.budgets.append(Budget(name, own, rng.randint(1, 3)))


def _port(number):
    return Needs(ports=(Port(number),))


def random_policy(rng):
    return Policy(
        setpoint=rng.choice([0.6, 0.7, 0.9]),
        max_capacity=400,
        max_weight_to_add=rng.choice([None, 6]),
        max_weight_to_remove=rng.choice([4, 10]),
        max_tasks_to_kill=rng.choice([0, 5, math.inf, math.inf]),
        prevent_scale_down_after_capacity_loss=rng.random() < 0.5,
        scale_down_delay_seconds=rng.choice([0, 300, 900]),
        exclude_daemonset_pods=rng.random() < 0.3,
        draining=DrainPolicy(
            timeout_seconds=rng.choice([600, 1800]),
            force_terminate=rng.random() < 0.25,
            backoff_seconds=rng.choice([120, 600]),
        ),
    )
