"""One seeded run of a random pool under random faults. `python -m itests.chaos 1000` runs that many."""

import math
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from clusterman import Policy
from clusterman.core.migrations import Condition, Migration
from clusterman.core.plan import Lowering
from clusterman.core.pods import Needs, PodTerm, Port, Spread
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.world import World
from tests.support.builders import HOST, ZONE, size, tainted

STORMY_MINUTES, CALM_MINUTES, QUIET_MINUTES = 45, 240, 20


def build(rng, seed):
    world = World(seed=seed)
    for name in "abc"[: rng.randint(1, 3)]:
        cpus = rng.choice([4, 4, 8])
        world.add_group(
            name,
            rng.randint(0, 5),
            allocatable=size(cpus, pods=rng.choice([12, 110])),
            weight=rng.choice([1, cpus // 4]),
            priority=rng.choice([0, 0, 1]),
            zones=("x", "y"),
            rebalances=False,
            shields_new_instances=rng.random() < 0.3,
            join_seconds=rng.choice([40, 200]),
            ready_seconds=rng.choice([0, 30]),
            terminate_seconds=rng.choice([10, 300]),
        )
    for name in ("web", "db", "queue", "cache")[: rng.randint(1, 4)]:
        app = selector_of({"app": name})
        needs = rng.choice(
            [
                Needs(),
                Needs(),
                Needs(ports=(Port(8000 + len(name)),)),
                Needs(anti_affinity=(PodTerm(HOST, app, ("default",)),)),
                Needs(spread=(Spread(ZONE, app),)),
            ]
        )
        model = make_pod(
            name, rng.choice([0.3, 1, 2.5]), needs=needs, protection="is precious" if rng.random() < 0.15 else None
        )
        world.cluster.deploy(model, rng.randint(0, 12), grace_seconds=rng.choice([5, 30, 200]))
        if rng.random() < 0.6:
            world.cluster.budgets.append(Budget(name, app, rng.randint(1, 3)))
    policy = Policy(
        setpoint=rng.choice([0.6, 0.7, 0.9]),
        max_capacity=200,
        max_weight_to_add=rng.choice([None, 6]),
        max_weight_to_remove=rng.choice([2, 10]),
        max_tasks_to_kill=rng.choice([5, math.inf]),
        prevent_scale_down_after_capacity_loss=rng.random() < 0.5,
        scale_down_delay_seconds=rng.choice([0, 300]),
    )
    if rng.random() < 0.3:
        everything = Condition("uptime", "lt", "60")
        world.cluster.migrations = (Migration(name="all", condition=everything, created=world.now()),)
    return world, policy


def disturb(world, rng):
    group = rng.choice(list(world.cloud.by_id.values()))
    roll = rng.random()
    if roll < 0.25:
        rng.choice(list(world.cluster.workloads.values())).replicas = rng.choice([0, 2, 6, 14])
    elif roll < 0.35 and group.alive:
        instance = rng.choice(group.alive)
        world.at(
            world.now() + rng.uniform(0, 60), lambda: instance in group.alive and world.cloud.interrupt(instance.id)
        )
    elif roll < 0.42:
        group.launch_error = None if group.launch_error else "no capacity"
    elif roll < 0.46:
        group.never_join = not group.never_join
    elif roll < 0.50:
        group.launches_hang = not group.launches_hang
    elif roll < 0.54 and group.alive:
        world.cloud.change(rng.choice(group.alive).id, stale=True)


def watch(world, violations):
    """Judges each write by its effect, whatever the autoscaler believed."""
    cluster = world.cluster

    def judged(write):
        def call(*arguments, **keywords):
            before = [cluster.allowance(budget) for budget in cluster.budgets]
            try:
                return write(*arguments, **keywords)
            finally:
                for budget, allowed in zip(cluster.budgets, before, strict=True):
                    if cluster.allowance(budget) < min(allowed, 0):
                        violations.append(f"{write.__name__} broke the budget {budget.name}")

        return call

    def evict(pod, real=cluster.evict):
        if pod.protection:
            violations.append(f"evicted the protected pod {pod.key}")
        return real(pod)

    cluster.evict = judged(evict)
    for name in ("terminate", "set_desired", "shield"):
        setattr(world.cloud, name, judged(getattr(world.cloud, name)))


def run(seed):
    """Gives what went wrong, and counts of what happened."""
    rng = random.Random(seed)
    world, policy = build(rng, seed)
    violations, counts = [], Counter()
    watch(world, violations)
    autoscaler = world.autoscaler(policy)
    world.faults.rates = {Fault.REFUSED: 0.04, Fault.LOST_REPLY: 0.03, Fault.LOST_REQUEST: 0.02, Fault.CRASH: 0.01}
    for _ in range(STORMY_MINUTES):
        disturb(world, rng)
        try:
            record = world.cycle(autoscaler)
            counts["failed cycles"] += not record.ok
            counts["replacements"] += sum(removal.lowering is Lowering.REPLACE for removal in record.removals)
        except Crash:
            counts["restarts"] += 1
            world.sleep(rng.uniform(0, 30))
            autoscaler = world.autoscaler(policy)

    world.faults.clear()
    for group in world.cloud.by_id.values():
        group.launch_error, group.never_join, group.launches_hang = None, False, False
    quiet = 0
    for _ in range(CALM_MINUTES):
        world.faults.calls.clear()
        record = world.cycle(autoscaler)
        joined = sum(len(group.alive) for group in world.cloud.by_id.values()) == len(world.cluster.nodes)
        settled = joined and not (world.faults.calls or world.cluster.pending or tainted(world))
        quiet = quiet + 1 if settled else 0
        if quiet == QUIET_MINUTES:
            break
    else:
        violations.append(f"did not converge: {[reason.message for reason in record.reasons]}")
    violations += world.harm
    violations += [f"decremented for {instance} {n} times" for instance, n in world.cloud.decrements.items() if n > 1]
    counts.update(
        launches=world.cloud.launches, evictions=world.cluster.evictions, decrements=len(world.cloud.decrements)
    )
    return violations, counts


if __name__ == "__main__":
    runs, totals, failed = int(sys.argv[1]), Counter(), 0
    with ProcessPoolExecutor() as workers:
        for seed, (violations, counts) in enumerate(workers.map(run, range(runs), chunksize=10)):
            totals += counts
            failed += bool(violations)
            for violation in violations:
                print(f"seed {seed}: {violation}")
    print(f"{runs} runs, {failed} with a violation;", ", ".join(f"{n:,} {what}" for what, n in sorted(totals.items())))
    sys.exit(bool(failed))
