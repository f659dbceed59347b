"""What a day of pods costs, over the least that it could cost, and how many pods are evicted to get there.

Demand goes through four phases, each in three steps. A phase is scored after 75 simulated seconds without a change.
`plain` has 18 Auto Scaling groups, and is the baseline. `groups` adds consolidation. `catalogue` has consolidation
and one direct group with every type. `unpriced` is `plain` without prices, and runs only if it is named.
"""

import argparse
import json
import os
import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.cost_play import PLAYERS, Game, policy_for
from benchmarks.cost_workloads import PHASES, generators, lower_bound, read_types
from benchmarks.measuring import row
from clusterman import Policy

# The most cost over the bound, and the most evictions, as the mean of the seeds.
TARGETS = {
    ("catalogue", "services"): (1.10, 190),
    ("catalogue", "jobs"): (1.095, 118),
    ("groups", "services"): (1.15, 290),
}
_COLUMNS = "{:10}{:10}{:>5}{:>12}{:>11}{:>10}{:>15}{:>9}{:>6}{:>9}{:>8}"
_TITLES = ("over bound", "evictions", "launches", "pod-s pending", "waiting", "lost", "settled", "CPU s")


class Score(NamedTuple):
    over_bound: float
    evictions: float
    launches: float
    pending_seconds: float
    waiting: float
    lost: float
    settled: float  # the share of the runs
    cpu_seconds: float

    @classmethod
    def of(cls, run, bounds):
        return cls(
            statistics.geometric_mean(phase.cost / bound for phase, bound in zip(run.phases, bounds, strict=True))
            if all(phase.cost for phase in run.phases)
            else float("nan"),
            sum(phase.evictions for phase in run.phases),
            sum(phase.launches for phase in run.phases),
            sum(phase.pending_seconds for phase in run.phases),
            sum(phase.waiting for phase in run.phases),
            run.lost,
            all(phase.settled for phase in run.phases),
            run.cpu_seconds,
        )

    def show(self, *names):
        specs = (".3f", ".0f", ".0f", ",.0f", ".3g", ".3g", ".0%", ".1f")
        print(_COLUMNS.format(*names, *map(format, self, specs)), flush=True)


def _counted(names):
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items())) or "nothing"


def show_phases(run, bounds):
    for phase, bound in zip(run.phases, bounds, strict=True):
        print(
            f"  {phase.name}: ${phase.cost:.2f}/h, {phase.cost / bound:.3f} over the bound,"
            f" {phase.evictions} evictions, {phase.launches} launches, {phase.seconds:.0f} s; {_counted(phase.types)}"
        )
        for move in phase.replacements:
            old, new = (_counted(node.type for node in nodes) for nodes in (move.old, move.new))
            print(
                f"    at {move.since:.0f} s, {move.stage}: {old} -> {new};"
                f" saves ${move.saving:.3f}/h for {move.evictions} evictions{move.note and '; ' + move.note}"
            )
    for message, count in Counter(run.failures).items():
        print(f"  failed {count} times: {message}")


def seeds_of(text):
    """Parses a list such as 1-10 or 1,4,7."""
    ranges = [part.split("-") for part in text.split(",")]
    seeds = [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]
    if not seeds:
        raise ValueError(text)
    return seeds


def with_settings(policy, settings):
    values = msgspec.to_builtins(policy)
    for setting in settings:
        path, _, value = setting.partition("=")
        section, _, key = path.rpartition(".")
        fields = values.get(section) if section else values
        if not isinstance(fields, dict) or key not in fields:
            raise ValueError(f"Policy has no field {path}")
        fields[key] = json.loads(value)
    return msgspec.convert(values, Policy)


def meets_target(player, workload, mean):
    over_bound, evictions = TARGETS[player, workload]
    name, problems = f"{player} {workload}", bool(mean.waiting or mean.lost or mean.settled < 1)
    rows = (
        (f"{name}: cost over the bound", f"{mean.over_bound:.3f}", f"{over_bound}", mean.over_bound <= over_bound),
        (f"{name}: evictions", f"{mean.evictions:.0f}", f"{evictions}", mean.evictions <= evictions),
        (f"{name}: settled, none waiting or lost", "no" if problems else "yes", "yes", not problems),
    )
    return sum(not row(*each) for each in rows) == 0


def add_input_options(add):
    data = os.environ.get("CLUSTERMAN_TEST_DATA")
    add("--data", type=Path, default=data, help="a folder with ec2/ and pods/ (default: $CLUSTERMAN_TEST_DATA)")
    add("--workloads", type=Path, help="a Python file whose services(seed) and jobs(seed) replace the built-in ones")
    add("--seeds", type=seeds_of, default="1-3", help="such as 1-10 or 1,4,7 (default: %(default)s)")


def read_inputs(args):
    """Returns the instance types, and each workload's generator."""
    if args.data is None:
        raise ValueError("pass --data FOLDER, or set CLUSTERMAN_TEST_DATA")
    return read_types(args.data), generators(args.data, args.workloads)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    add = parser.add_argument
    add_input_options(add)
    add("--player", action="append", choices=PLAYERS, help="may be repeated (default: groups and catalogue)")
    add("--workload", action="append", choices=("services", "jobs"), help="may be repeated (default: both)")
    add("--set", action="append", default=[], metavar="consolidation.KEY=VALUE", help="a Policy field, as JSON")
    add("--no-baseline", action="store_true", help="do not run plain")
    add("-v", "--verbose", action="store_true", help="show each phase's nodes and replacements")
    args = parser.parse_args()
    players = args.player or ["groups", "catalogue"]
    try:
        policies = {} if args.no_baseline else {"plain": policy_for("plain")}
        policies |= {player: with_settings(policy_for(player), args.set) for player in players}
        types, workloads = read_inputs(args)
    except (OSError, ValueError, ImportError) as error:
        parser.error(str(error))

    print(_COLUMNS.format("player", "workload", "seed", *_TITLES))
    means = {}
    for workload in args.workload or workloads:
        days = {seed: workloads[workload](seed) for seed in args.seeds}
        bounds = {seed: [lower_bound(types.values(), days[seed], n) for n in range(len(PHASES))] for seed in days}
        for player, policy in policies.items():
            scores = []
            for seed, apps in days.items():
                run = Game(player, policy, types, apps, seed).play()
                scores.append(Score.of(run, bounds[seed]))
                scores[-1].show(player, workload, seed)
                if args.verbose:
                    show_phases(run, bounds[seed])
            means[player, workload] = Score(*map(statistics.fmean, zip(*scores, strict=True)))
    print()
    for names, mean in means.items():
        mean.show(*names, "mean")
    print()
    return sum(not meets_target(*names, mean) for names, mean in means.items() if names in TARGETS) == 0


if __name__ == "__main__":
    sys.exit(not main())
