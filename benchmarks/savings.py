"""How good, how true and how quick the figure of `clusterman savings` is.

`bound` puts the peak of the `services` workload on ill-shaped nodes, and compares the achievable cost with the least
that any nodes could cost. `daemon` then lets the real autoscaler consolidate the same simulated cluster, with the
settings that `savings` states, and compares its bill with the promise. `speed` runs it on 1,000 generated nodes.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.cost import add_input_options, read_inputs, with_settings
from benchmarks.cost_play import Game, policy_for
from benchmarks.cost_workloads import DAEMON, MIB, PHASES, lower_bound
from benchmarks.measuring import cost_of, row
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.operations.savings.converge import Terms
from clusterman.operations.savings.estimate import estimate_savings
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.source import Source
from tests.support.eks_dump import Estate

PARTS = ("bound", "daemon", "speed")
# The type of today's nodes, and how full they are in what they run out of first.
STARTS = (("r5.4xlarge", 0.8), ("c5.12xlarge", 0.8), ("m5.4xlarge", 0.5), ("r6i.12xlarge", 0.6))
_MOST_ATTEMPTS = 10
_PEAK = PHASES.index("peak")


def ill_shaped(types, apps, seed, name, fill, eviction):
    """A game whose pods already run, on nodes of one type. Its autoscaler may launch every type."""
    policy = with_settings(policy_for("catalogue"), [f"consolidation.min_saving_per_eviction={eviction}"])
    game, kind = Game("catalogue", policy, types, apps, seed), types[name]
    sizes = {CPU: lambda app: app.millicpus, MEMORY: lambda app: app.mib * MIB, PODS: lambda app: 1}
    totals = {key: sum(size(app) * app.replicas[_PEAK] for app in apps) for key, size in sizes.items()}
    nodes = max(totals[key] / (kind.allocatable[key] - DAEMON[key]) for key in totals) / fill
    for attempt in range(_MOST_ATTEMPTS):
        for zone in game.world.cloud.by_id["nodes"].zones:
            game.world.add_typed_group(
                f"old-{attempt}-{zone}", kind, 1 if attempt else math.ceil(nodes / 3), zones=(zone,)
            )
        game.start_pods(_PEAK)
        if not game.world.cluster.pending:
            break
    return game


def compare(types, apps, seed, name, fill, eviction, *, daemon):
    game, title = ill_shaped(types, apps, seed, name, fill, eviction), f"seed {seed}, on {name}"
    cluster, bound = game.world.cluster.cluster(), lower_bound(types.values(), apps, _PEAK)
    if cluster.pending:
        return row(f"{title}: skipped", f"{len(cluster.pending)} pods do not fit")
    prices = Prices({kind.name: kind.price for kind in types.values()})
    found = estimate_savings(Source(cluster, game.world.now()), prices, Terms()).savings
    promised = found.achievable_hourly_cost
    figure = f"{found.hourly_cost / bound:.2f} to {promised / bound:.3f}"
    met = row(f"{title}: cost over the bound", figure, "1.1", promised <= 1.1 * bound)
    if daemon:
        bill = game.play_phase(_PEAK).cost / promised
        met &= row(f"{title}: daemon's bill over the promise", f"{bill:.3f}", "0.9 to 1.1", 0.9 <= bill <= 1.1)
    return met


def speed():
    estate = Estate(1000, pod_size=0.38)
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "cluster.json")).write_text(json.dumps(estate.dump()))
        command = sys.executable, "-m", "clusterman"
        baseline, cost = (
            cost_of(*command, each, "--json", "--from", path, env=os.environ) for each in ("plan", "savings")
        )
    figures = [f"{each.cpu_seconds:.1f} CPU s, {each.megabytes:.0f} MB" for each in (baseline, cost)]
    found, pods = json.loads(cost.output), sum(len(workload.hosts) for workload in estate.workloads)
    row(f"baseline: plan for 1,000 nodes and {pods:,} pods", figures[0])
    row("their cost an hour", f"{found['hourly_cost']:.0f} to {found['achievable_hourly_cost']:.0f}")
    return row("savings for the same", figures[1], "20 CPU s", cost.cpu_seconds < 20)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.savings", description=__doc__)
    add = parser.add_argument
    add_input_options(add)
    add("--part", action="append", choices=PARTS, help="may be repeated (default: all)")
    eviction = Terms().min_saving_per_eviction
    add("--eviction", type=float, default=eviction, help="the daemon's min_saving_per_eviction (default: %(default)s)")
    args = parser.parse_args()
    parts, met = args.part or PARTS, []
    if {"bound", "daemon"} & set(parts):
        try:
            types, workloads = read_inputs(args)
        except (OSError, ValueError, ImportError) as error:
            parser.error(str(error))
        for seed in args.seeds:
            met += [
                compare(types, workloads["services"](seed), seed, *start, args.eviction, daemon="daemon" in parts)
                for start in STARTS
            ]
    if "speed" in parts:
        met.append(speed())
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
