"""The simulator's speed: reading a demand file, a burst of pods, and a month of a pool of about 500 nodes."""

import math
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import cost_of, row
from clusterman import Policy
from clusterman.core.resources import Resources
from clusterman.core.wording import moment
from clusterman.simulator.replay import NodeGroup, Scenario, replay
from clusterman.simulator.scoring import summarise
from clusterman.simulator.tuning import tune
from clusterman.traces.demand import MAX_SAMPLES, Job, trace_of
from clusterman.traces.generating import generate
from clusterman.traces.pods import trace_of_jobs
from clusterman.traces.prices import Prices


def scenario(days):
    """Demand swings by 30% a day around 2,800 cpus, with noise and a spike a day."""
    design = {
        "start_time": "now",
        "end_time": f"{days}d",
        "frequency": "5m",
        "values": {"distribution": "gauss", "params": {"mu": 2800, "sigma": 30}},
        "daily": {"amplitude": 840},
        "spikes": {"per_day": 1, "height": 600},
    }
    samples = generate({"system_metrics": {"cpus": design}}, "design", 0, 0, None)
    trace = trace_of({"cpus": {sample.time: sample.value for sample in samples}}, "design")
    group = NodeGroup(name="nodes", size=Resources(8), prices=Prices({0: 1}))
    return Scenario(name="benchmark", trace=trace, groups=(group,), policy=Policy())


def seconds_for(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def arithmetic(month):
    target = 500
    for cycle in range(month.cycles):
        wanted = month.trace.at(cycle * 60).cpus / 8 / 0.7
        target = math.ceil(wanted) if abs(wanted - target) >= 0.1 * target else target


READ_WITH_CSV = """
import csv, datetime, sys
import clusterman.traces.demand
rows = csv.reader(open(sys.argv[1], newline=""))
next(rows)
samples = {datetime.datetime.fromisoformat(time).timestamp(): float(cpus) for time, cpus in rows}
"""
READ_DEMAND = """
import pathlib, sys
from clusterman import ConfigError
from clusterman.traces.demand import Conventions, read_demand
try:
    print(len(read_demand(pathlib.Path(sys.argv[1]), Conventions()).times))
except ConfigError as error:
    print(error)
"""


def reading(folder):
    def cost(code, rows):
        path = folder / f"{rows}.csv"
        if not path.exists():
            with path.open("w") as file:
                file.write("timestamp,cpus\n")
                file.writelines(f"{moment(1.7e9 + 10 * n)},{1000 + n % 997 / 10}\n" for n in range(rows))
        result = cost_of(sys.executable, "-c", code, str(path), env=os.environ)
        return result, f"{result.cpu_seconds:.1f} CPU s, {result.megabytes:.0f} MB"

    row("baseline: a 6.7 MB demand file with the csv module", cost(READ_WITH_CSV, 240_000)[1])
    met = True
    for title, rows, output, seconds, megabytes in (
        ("reading a 6.7 MB demand file", 240_000, "240000", 3, 130),
        (f"reading {MAX_SAMPLES:,} rows, the limit", MAX_SAMPLES, str(MAX_SAMPLES), 25, 700),
        ("refusing a file past the limit", MAX_SAMPLES + 100, "more than the limit", 1, 130),
    ):
        result, figure = cost(READ_DEMAND, rows)
        within = output in result.output and result.cpu_seconds < seconds and result.megabytes < megabytes
        met &= row(title, figure, f"{seconds} s, {megabytes} MB", within)
    return met


def burst_seconds(pods, *, alike):
    """Returns the CPU time to simulate an hour with a burst: of equal pods at once, or of mixed pods in two minutes."""
    rng, jobs = random.Random(0), [Job(0, 3600, Resources(1, 1000))]
    for _ in range(pods):
        size = Resources(rng.choice([0.25, 0.5, 1, 2, 3]), rng.randint(1, 80) * 100)
        mixed = Job(rng.uniform(600, 720), rng.randint(300, 1500), size)
        jobs.append(Job(600, 1200, Resources(1, 1000)) if alike else mixed)
    group = NodeGroup(name="nodes", size=Resources(8, 32_000), prices=Prices({0: 1}))
    began = time.process_time()
    summarise(replay(Scenario(name="burst", trace=trace_of_jobs(jobs), groups=(group,), policy=Policy())))
    return time.process_time() - began


def bursts():
    met = True
    for kind in ("equal", "mixed"):
        small, middle, large = (burst_seconds(pods, alike=kind == "equal") for pods in (500, 2000, 5000))
        row(f"a burst of 500, 2,000 and 5,000 {kind} pods", f"{small:.1f}, {middle:.1f}, {large:.1f} CPU s")
        met &= row(f"5,000 {kind} pods against 500", f"{large / small:.1f}x", "at most 15x", large / small <= 15)
    return met


def a_month():
    month = scenario(30)
    _, short = seconds_for(lambda: summarise(replay(scenario(3))))
    summary, long = seconds_for(lambda: summarise(replay(month)))
    row("baseline: the arithmetic alone", f"{month.cycles / seconds_for(lambda: arithmetic(month))[1]:,.0f} cycles/s")
    title = f"a month: {summary.node_hours / 720:.0f} nodes, {summary.launches:,} launches"
    fast = row(
        title, f"{long:.1f} s, {month.cycles / long:,.0f} cycles/s", "3,000 cycles/s", month.cycles / long >= 3000
    )
    linear = row("30 days against 3", f"{long / short:.1f}x", "about 10x", long / short < 12)
    tuning, seconds = seconds_for(lambda: tune(month, 0.001))
    title = f"tuning the month: {len(tuning.trials)} trials, {os.cpu_count()} cores"
    return row(title, f"{seconds:.0f} s", "about 120 s", seconds < 140) and fast and linear


def main():
    with tempfile.TemporaryDirectory() as folder:
        return all([reading(Path(folder)), bursts(), a_month()])


if __name__ == "__main__":
    sys.exit(not main())
