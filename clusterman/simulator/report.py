"""The report: one offline HTML page about one or more runs."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

import msgspec

from clusterman.core.resources import RESOURCES
from clusterman.core.wording import moment
from clusterman.pages.chart import Chart, number, time_axis, value_axis
from clusterman.pages.rendering import render
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import Interval, Summary, bill, intervals_of
from clusterman.simulator.tuning import Tuning, frontier

_MAX_BUCKETS: Final = 720
_MAX_DECISIONS_PER_TOOLTIP: Final = 3
_MAX_HEAT_MAP_DAYS: Final = 62
_COST_POINTS: Final = 100
_RUN_COLOURS: Final = 5  # as many as style.css defines
_HOUR, _DAY = 3600, 86400


class _Bucket(NamedTuple):
    """The means over a span of time, and the worst shortfall in it, which a mean would hide."""

    start: float
    demand: float
    ready: float
    paid: float
    shortfall: float

    def tooltip(self, figures: str) -> str:
        shortfall = f", up to {number(self.shortfall)} short" if self.shortfall else ""
        return f"{moment(self.start)[:16].replace('T', ' ')} UTC\n{figures}{shortfall}"


class _HeatCell(NamedTuple):
    day: int
    hour: int
    used: float  # as a share of the paid capacity
    short: bool
    tooltip: str


class _HeatMap(NamedTuple):
    name: str
    days: list[str]
    cells: list[_HeatCell]


def summary_rows(summaries: Sequence[Summary]) -> list[tuple[str, ...]]:
    """Returns the summary table. Each row has a title, a cell for each run, and the lower bound."""
    first = summaries[0]

    def row(title: str, field: str, style: str, *bounds: float) -> tuple[str, ...]:
        cells = (format(getattr(summary, field), style) for summary in summaries)
        return title, *cells, " / ".join(dict.fromkeys(format(bound, style) for bound in bounds))

    rows = [
        ("", *(summary.name for summary in summaries), "lower bound"),
        row("Cost", "cost", ",.2f", *(summary.lower_bound_cost for summary in summaries)),
        row("Node-hours", "node_hours", ",.1f", *(summary.lower_bound_node_hours for summary in summaries)),
        row("Idle share", "idle_share", ".1%"),
        row("Unmet share", "unmet_share", ".3%", 0),
        row("Minutes short", "minutes_short", ",.0f", 0),
        row("Launches", "launches", ","),
    ]
    if any(summary.interruptions for summary in summaries):
        rows.append(row("Interruptions", "interruptions", ","))
    if first.evictions is not None:
        rows.append(row("Evictions", "evictions", ","))
    if any(summary.replacements for summary in summaries):
        rows.append(row("Replacements", "replacements", ","))
    if first.median_wait_seconds is not None:
        rows += [
            row("Median wait, s", "median_wait_seconds", ",.0f"),
            row("99th-percentile wait, s", "p99_wait_seconds", ",.0f"),
        ]
    return rows


def render_report(
    title: str, runs: Sequence[Run], summaries: Sequence[Summary], notes: Sequence[str], tuning: Tuning | None = None
) -> bytes:
    times = runs[0].scenario.trace.times
    resource = summaries[0].resource or RESOURCES[0]
    intervals = [list(intervals_of(run)) for run in runs]
    buckets = [_chart_buckets(each, resource) for each in intervals]
    highest = max(max(bucket.demand, bucket.paid) for each in buckets for bucket in each)
    page = render(
        "report.html",
        title=title,
        span=f"{moment(times[0])} to {moment(times[-1])}",
        rows=summary_rows(summaries),
        notes=notes,
        charts=[
            *([_frontier_chart(tuning)] if tuning else []),
            *(_capacity_chart(run, each, resource, highest) for run, each in zip(runs, buckets, strict=True)),
            _cost_chart(runs),
        ],
        heat_maps=[_heat_map(run.scenario.name, each, resource) for run, each in zip(runs, intervals, strict=True)],
    )
    return page.encode(errors="replace")


def _capacity_chart(run: Run, buckets: list[_Bucket], resource: str, highest: float) -> Chart:
    times, unit = run.scenario.trace.times, " (MB)" if resource in ("mem", "disk") else ""
    chart = Chart(
        f"{run.scenario.name}: demand and capacity, in {resource}{unit}",
        time_axis(times[0], times[-1]),
        value_axis(0, highest * 1.08),
        legend=[
            ("demand", "demand"),
            ("capacity", "ready"),
            ("paid", "paid for, not ready"),
            ("short", "shortfall"),
            ("decision", "decision (hover for its reasons)"),
        ],
    )
    chart.steps("paid", [(bucket.start, bucket.paid) for bucket in buckets], filled=True)
    chart.steps("capacity", [(bucket.start, bucket.ready) for bucket in buckets], filled=True)
    chart.steps("demand", [(bucket.start, bucket.demand) for bucket in buckets])
    decisions = _decisions(run, [bucket.start for bucket in buckets])
    for position, bucket in enumerate(buckets):
        if bucket.shortfall:
            chart.hanging_bar("short", bucket.start, bucket.shortfall)
        if position in decisions:
            chart.mark("decision", bucket.start)
    chart.tooltips(
        [b.tooltip(f"demand {number(b.demand)}, ready {number(b.ready)}, paid {number(b.paid)}") for b in buckets],
        {0: "The target has not changed yet.", **decisions},
    )
    return chart


def _decisions(run: Run, starts: list[float]) -> dict[int, str]:
    """Returns the reasons for the changes of target, by the position of their bucket."""
    lines = defaultdict[int, list[str]](list)
    for step in run.steps:
        if step.why:
            position = max(bisect.bisect_right(starts, step.time) - 1, 0)
            lines[position].append(f"{moment(step.time)[11:16]} to {step.target}: {step.why}")
    for each in lines.values():
        if (hidden := len(each) - _MAX_DECISIONS_PER_TOOLTIP) > 0:
            each[-hidden:] = [f"and {hidden} more"]
    return {position: "\n".join(each) for position, each in lines.items()}


def _cost_chart(runs: Sequence[Run]) -> Chart:
    start, end = runs[0].scenario.trace.times[0], runs[0].scenario.trace.times[-1]
    times = [start + (end - start) * n / _COST_POINTS for n in range(_COST_POINTS + 1)]
    costs = [_cumulative_cost(run, times) for run in runs]
    legend = [(f"run-{n % _RUN_COLOURS}", run.scenario.name) for n, run in enumerate(runs)]
    y_axis = value_axis(0, max(each[-1] for each in costs))
    chart = Chart("Cost so far", time_axis(start, end), y_axis, legend=legend if len(runs) > 1 else (), height=150)
    for (style, _), each in zip(legend, costs, strict=True):
        chart.line(style, zip(times, each, strict=True))
    chart.tooltips(
        [
            "\n".join(f"{run.scenario.name}: {number(cost)}" for run, cost in zip(runs, so_far, strict=True))
            for so_far in zip(*costs, strict=True)
        ]
    )
    return chart


def _frontier_chart(tuning: Tuning) -> Chart:
    costs = [trial.summary.cost for trial in tuning.trials]
    most_unmet = max(trial.summary.unmet_share for trial in tuning.trials) * 100
    chart = Chart(
        "Cost against unmet demand, on the earlier part of the history",
        value_axis(0, most_unmet * 1.08 or 0.1, lambda percent: f"{number(percent)}% unmet"),
        value_axis(min(costs) * 0.97, max(costs) * 1.03),
        legend=[("frontier", "the frontier"), ("trial", "other settings tried")],
    )
    best = frontier(tuning.trials)
    chart.line("frontier", [(trial.summary.unmet_share * 100, trial.summary.cost) for trial in best])
    for trial in tuning.trials:
        unmet, cost = trial.summary.unmet_share * 100, trial.summary.cost
        label = "tuned" if trial is tuning.chosen else "today" if trial is tuning.trials[0] else ""
        lines = [f"{name}: {value:g}" for name, value in msgspec.to_builtins(trial.knobs).items()]
        tooltip = "\n".join([*lines, f"cost {number(cost)}, {number(unmet)}% unmet"])
        chart.dot("labelled" if label else "frontier" if trial in best else "trial", (unmet, cost), tooltip, label)
    return chart


def _heat_map(name: str, intervals: list[Interval], resource: str) -> _HeatMap:
    end_day = math.ceil(intervals[-1].end / _DAY)
    first_day = max(int(intervals[0].start // _DAY), end_day - _MAX_HEAT_MAP_DAYS)
    cells = []
    for bucket in _buckets(intervals, resource, first_day * _DAY, _HOUR, 24 * (end_day - first_day)):
        day, hour = divmod(int(bucket.start // _HOUR), 24)
        used = min(bucket.demand / bucket.paid, 1) if bucket.paid else 0
        cells.append(_HeatCell(day - first_day, hour, used, bucket.shortfall > 0, bucket.tooltip(f"{used:.0%} used")))
    return _HeatMap(name, [moment(day * _DAY)[5:10] for day in range(first_day, end_day)], cells)


def _chart_buckets(intervals: list[Interval], resource: str) -> list[_Bucket]:
    start, end = intervals[0].start, intervals[-1].end
    width = max((end - start) / _MAX_BUCKETS, 1)
    return _buckets(intervals, resource, start, width, max(round((end - start) / width), 1))


def _buckets(intervals: list[Interval], resource: str, start: float, width: float, count: int) -> list[_Bucket]:
    """Divides time into `count` spans of `width` seconds. A span that is outside the run is left out."""
    sums = [[0.0] * 5 for _ in range(count)]
    for interval in intervals:
        values = interval.demand[resource], interval.ready[resource], interval.paid[resource], 1
        first, last = int((interval.start - start) / width), math.ceil((interval.end - start) / width)
        for index in range(max(first, 0), min(last, count)):
            seconds = min(interval.end, start + (index + 1) * width) - max(interval.start, start + index * width)
            if seconds <= 0:
                continue
            for position, value in enumerate(values):
                sums[index][position] += value * seconds
            sums[index][4] = max(sums[index][4], interval.demand[resource] - interval.served[resource])
    buckets = []
    for index, (*totals, seconds, shortfall) in enumerate(sums):
        if seconds > 0:
            demand, ready, paid = (round(total / seconds, 1) for total in totals)
            buckets.append(_Bucket(start + index * width, demand, ready, paid, round(shortfall, 2)))
    return buckets


def _cumulative_cost(run: Run, edges: list[float]) -> list[float]:
    groups = {group.name: group for group in run.scenario.groups}
    spent = [0.0] * _COST_POINTS
    for life in run.lives:
        first, last = (
            max(bisect.bisect_right(edges, life.launched) - 1, 0),
            bisect.bisect_left(edges, life.ended + _HOUR),
        )
        for index in range(first, min(last, _COST_POINTS)):
            spent[index] += bill(life, groups[life.group], edges[index], edges[index + 1])
    return [round(total, 2) for total in itertools.accumulate(spent, initial=0.0)]
