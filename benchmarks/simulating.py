"""The simulator's speed on a pool of about 500 nodes, beside a loop that does only the setpoint's arithmetic."""

import math
import os
import sys
import time

from benchmarks.measuring import row
from clusterman import Policy
from clusterman.core.resources import Resources
from clusterman.simulator.replay import NodeGroup, Scenario, replay
from clusterman.simulator.scoring import summarise
from clusterman.simulator.tuning import tune
from clusterman.traces.demand import trace_of
from clusterman.traces.generating import generate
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


def main():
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


if __name__ == "__main__":
    sys.exit(not main())
