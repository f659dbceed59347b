"""Whether the daemon reaches what `savings` promises in a pool that is too large for one search.

It is the default pool of benchmarks/journey.py, on the simulated cluster, with the settings that `init` writes.
"""

import argparse
import sys
import time

from msgspec import structs

from benchmarks.cost import with_settings
from benchmarks.cost_play import Game, policy_for
from benchmarks.cost_workloads import PHASES, App
from benchmarks.lab_catalogue import simulated_types
from benchmarks.measuring import row
from clusterman.core.policy import Policy
from clusterman.core.selectors import selector_of
from clusterman.operations.savings.converge import Terms
from clusterman.operations.savings.estimate import estimate_savings
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.source import Source
from clusterman.planner.pool.inference import STARTER_TASKS_TO_KILL
from clusterman.simulator.cluster import Budget
from tests.support.eks_dump import Estate

_SETTINGS = (
    f"consolidation.min_saving_per_eviction={Terms().min_saving_per_eviction}",
    f"max_weight_to_remove={Policy().max_weight_to_remove}",
    f"max_tasks_to_kill={STARTER_TASKS_TO_KILL}",
)
_QUIET_SECONDS = 120


def game_of(estate, types, seed, settings):
    """Each pod runs where the estate has it."""
    workloads = [each for each in estate.workloads if each.kind == "Deployment" and not each.dedicated]
    apps = [
        App(f"{w.namespace}-{w.name}", w.millicpus, w.mib, (0,) * len(PHASES), w.rule, w.max_unavailable == "25%")
        for w in workloads
    ]
    game = Game("catalogue", with_settings(policy_for("catalogue"), [*_SETTINGS, *settings]), types, apps, seed)
    world, places, nodes = game.world, {}, {}
    for host in estate.hosts:
        if not host.group.dedicated:
            places.setdefault((host.group, host.zone[-1]), []).append(host)
    for (group, zone), hosts in places.items():
        kind = types[group.machine.type]
        added = world.add_typed_group(f"{group.name}-{zone}", kind, len(hosts), zones=(f"zone-{zone}",))
        names = {node.instance_id: node.name for node in world.cluster.nodes.values()}
        nodes |= {host: names[instance.id] for host, instance in zip(hosts, added.alive, strict=True)}
    for app, each, workload in zip(apps, workloads, world.cluster.workloads.values(), strict=True):
        for number, host in enumerate(each.hosts):
            name = f"{app.name}-old-{number}"
            workload.pods.append(name)
            world.cluster.bind(structs.replace(workload.model, name=name, uid=name), nodes[host])
        workload.replicas = len(each.hosts)
        if each.max_unavailable == 0 or each.annotations:
            world.cluster.budgets.append(Budget(app.name, selector_of(workload.model.labels), 0))
    world.sleep(5)
    return game


def compare(nodes, seed, settings):
    types = simulated_types()
    game, began = game_of(Estate(nodes, seed), types, seed, settings), time.process_time()
    world, prices = game.world, Prices({kind.name: kind.price for kind in types.values()})
    found = estimate_savings(Source(world.cluster.cluster(), world.now()), prices, Terms()).savings
    pods, before = sum(each.replicas for each in world.cluster.workloads.values()), len(world.cluster.nodes)
    seconds, replacements = game.run_until_quiet(_QUIET_SECONDS)
    promised, bill = found.achievable_hourly_cost, game.cost
    assert not world.harm
    row(f"seed {seed}: {before} nodes, {pods:,} pods", f"{found.hourly_cost:.2f} an hour, promised {promised:.2f}")
    work = f"{world.cluster.evictions:,} evictions, {seconds / 60:.0f} min, {time.process_time() - began:.0f} CPU s"
    row(f"seed {seed}: {replacements} replacements", work)
    figure = f"{bill:.2f}, or {bill / promised:.3f}"
    return row(f"seed {seed}: daemon's bill over the promise", figure, "1.1", bill <= 1.1 * promised)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_pool", description=__doc__)
    parser.add_argument("--nodes", type=int, default=300, help="of the cluster; three quarters are in this pool")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a field of the Policy")
    args = parser.parse_args()
    met = [compare(args.nodes, seed, args.set) for seed in args.seeds]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
