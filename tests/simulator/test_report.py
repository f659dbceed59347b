"""What the report says. acceptance/test_pages.py checks how it behaves in a browser."""

import re

import pytest
from msgspec.structs import replace

from clusterman.core.policy import Policy
from clusterman.core.resources import Resources
from clusterman.simulator.charts import MAX_POINTS
from clusterman.simulator.replay import NodeGroup, Run, Scenario, replay
from clusterman.simulator.report import render_report
from clusterman.simulator.scoring import summarise
from clusterman.simulator.world import Life
from clusterman.traces.demand import Job, Trace
from clusterman.traces.prices import Prices
from tests.support.builders import Asks
from tests.support.pages import part, rows, tooltips

START = 1_767_225_600
RISING = [Resources(cpus) for cpus in (20, 20, 80, 80, 80)]


def scenario(values, seconds=600, policy=None, signal=None, **group):
    nodes = NodeGroup(name="a", size=Resources(8, 32_000), prices=Prices({0: 0.4}), **group)
    trace = Trace([START + seconds * n for n in range(len(values))], values)
    return Scenario(name="web", trace=trace, groups=(nodes,), policy=policy or Policy(), signal=signal)


def report(run, since=None):
    return render_report("Simulation", [run], [summarise(run, since)], (), since=since).decode()


def fixed(values, seconds, nodes):
    """A run that needs no cycles."""
    return Run(scenario=scenario(values, seconds), steps=[], lives=[Life("a", 0, 0) for _ in range(nodes)])


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (scenario(RISING), "Demand rose faster than nodes join"),
        (scenario(RISING, policy=Policy(max_capacity=4)), "max_capacity is 4"),
        (scenario(RISING, max_size=4), "a is at its MaxSize of 4"),
        (scenario(RISING, policy=Policy(max_hourly_cost=2)), "max_hourly_cost is 2"),
        (scenario(RISING, policy=Policy(max_weight_to_add=0)), "max_weight_to_add"),
        (scenario(RISING, launch_failure_share=1), "Launches failed"),
        (scenario(RISING, signal=Asks(cpus=20)), "The signal asked for less than the demand"),
        (scenario([Resources(7.5)] * 9, policy=Policy(setpoint=1), interruptions_per_day=90), "were interrupted"),
    ],
)
def test_every_moment_of_a_shortfall_names_its_cause(case, cause):
    page = report(replay(case))
    assert {cause in tip for tip in tooltips(page, "in cpus") if " short" in tip} == {True}
    ((_, minutes, *_),) = rows(page, "shortfalls")
    assert round(float(minutes)) == int(dict(rows(page, "results"))["Minutes short"])


def test_a_shortfall_of_memory_alone_is_marked():
    page = report(fixed([Resources(15, mem) for mem in (1000, 70_000, 1000, 1000, 1000)], 600, 2))
    assert 'class="short flag"' in part(page, "mem-0")
    assert 'class="short flag"' not in part(page, "cpus-0")
    assert "Of that, 64 served and 6 short" in tooltips(page, "in GB of memory")[1]
    assert "Short for 10 minutes" in tooltips(page, "web: cpus")[0]


def test_a_brief_shortfall_in_a_long_run_has_figures_that_add_up():
    values = [Resources(92 if minute == 1234 else 10 + minute % 7) for minute in range(2 * MAX_POINTS)]
    (tip,) = [tip for tip in tooltips(report(fixed(values, 60, 3)), "in cpus") if "short" in tip]
    assert tip.splitlines()[:4] == [
        "At 2026-01-01 20:34 UTC",
        "Demand: 92 cpus",
        "Of that, 24 served and 68 short",
        "Ready: 24, on 3 nodes. Paid for: 24",
    ]


def test_a_warm_up_is_left_out_of_the_table_and_every_chart():
    page = report(fixed([Resources(cpus) for cpus in (99, 5, 5, 5)], 3600, 1), START + 5400)
    assert dict(rows(page, "results"))["Cost"] == "0.60"
    assert tooltips(page, "Cost so far")[-1].endswith("web: 0.60")
    assert tooltips(page, "in cpus")[0].startswith("At 2026-01-01 01:30")
    assert len(tooltips(page, "web: cpus")) == 2
    assert "A warm-up of 90 min" in page


def test_a_warm_up_is_left_out_of_the_waits():
    case = scenario([Resources(1)] * 3)
    jobs = Job(START, 900, Resources(1)), Job(START + 700, 60, Resources(1))
    run = Run(scenario=replace(case, trace=replace(case.trace, jobs=jobs)), steps=[], lives=[], waits=[300, 5])
    assert [summarise(run, since).p99_wait_seconds for since in (None, START + 600)] == [300, 5]


@pytest.mark.parametrize(("days", "rows_of_map"), [(90, 90), (300, 100)])
def test_the_map_has_every_day_of_a_long_run(days, rows_of_map):
    tips = tooltips(report(fixed([Resources(5)] * (days + 1), 86400, 1)), "web: cpus")
    assert len(tips) == 24 * rows_of_map
    assert "2026-01-01, 00:00" in tips[0]


def test_a_run_with_no_demand_and_no_nodes_is_drawn():
    assert not re.search(r"\b(nan|inf)\b", report(fixed([Resources()] * 2, 60, 0)))
