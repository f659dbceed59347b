"""The charts of the report."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec
from msgspec import structs

from clusterman.core.wording import count, figure, moment
from clusterman.pages.chart import Axis, Chart, Tip, number, time_axis, value_axis
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import Interval, bill, intervals_of
from clusterman.simulator.shortfalls import Causes
from clusterman.simulator.tuning import Tuning, frontier

MAX_POINTS: Final = 2400
# The unit in which a resource is shown, and its size in the unit in which it is counted.
UNITS: Final = {"cpus": ("cpus", 1), "mem": ("GB of memory", 1000), "disk": ("GB of disk", 1000), "gpus": ("GPUs", 1)}
_MAX_MAP_ROWS: Final = 120
_COST_POINTS: Final = 300
_RUN_COLOURS: Final = 5  # as many as style.css defines
_HOUR, _DAY = 3600, 86400


class RunCharts:
    """Draws the part of a run from `start` on."""

    def __init__(self, run: Run, start: float) -> None:
        self.run, self.causes = run, Causes(run)
        self.intervals = [
            structs.replace(each, start=start) if each.start < start else each
            for each in intervals_of(run)
            if each.end > start
        ]
        self._start, self._end = start, self.intervals[-1].end
        self._changes = [step for step in run.steps if step.why]

    def highest(self, resource: str) -> float:
        return max(max(each.demand[resource], each.paid[resource]) for each in self.intervals)

    def capacity(self, resource: str, highest: float, height: int) -> Chart:
        (unit, size), points = UNITS[resource], list(self._points(resource))
        chart = Chart(
            f"{self.run.scenario.name}: demand and capacity, in {unit}",
            time_axis(self._start, self._end),
            value_axis(0, highest / size * 1.06),
            legend=[
                ("demand", "demand"),
                ("capacity", "ready"),
                ("paid", "paid for, not ready"),
                ("short", "shortfall"),
            ],
            height=height,
            zooms=True,
        )
        chart.steps("paid", [(time, each.paid[resource] / size) for time, each in points], filled=True)
        chart.steps("capacity", [(time, each.ready[resource] / size) for time, each in points], filled=True)
        chart.steps("demand", [(time, each.demand[resource] / size) for time, each in points])
        ends = [*(time for time, _ in points[1:]), self._end]
        chart.gaps(
            "short",
            [
                (time, end, each.served[resource] / size, each.demand[resource] / size)
                for (time, each), end in zip(points, ends, strict=True)
                if resource in each.short
            ],
        )
        chart.tooltips([self._tip(time, each, resource) for time, each in points])
        return chart

    def heat_map(self, resource: str) -> Chart:
        first_day, end_day = int(self._start // _DAY), math.ceil(self._end / _DAY)
        days = math.ceil((end_day - first_day) / _MAX_MAP_ROWS)  # in each row
        rows = math.ceil((end_day - first_day) / days)
        pixels = 18 if rows <= 16 else 10 if rows <= 45 else 6
        dates = [moment((first_day + row * days) * _DAY)[:10] for row in range(rows)]
        chart = Chart(
            f"{self.run.scenario.name}: {UNITS[resource][0].removeprefix('GB of ')}"
            + (f", {days} days in each row" if days > 1 else ""),
            Axis(0, 24, [(hour, f"{hour:02}:00") for hour in range(0, 24, 4)]),
            Axis(rows, 0, [(row + 0.5, dates[row][5:]) for row in range(0, rows, math.ceil(18 / pixels))]),
            height=rows * pixels + 14,
        )
        cells: dict[tuple[int, int], list[float]] = {}  # served, paid and seconds short
        for each in self.intervals:
            for hour in range(int(each.start // _HOUR), math.ceil(each.end / _HOUR)):
                seconds = min(each.end, (hour + 1) * _HOUR) - max(each.start, hour * _HOUR)
                sums = cells.setdefault(((hour // 24 - first_day) // days, hour % 24), [0, 0, 0])
                for position, amount in enumerate((each.served[resource], each.paid[resource], bool(each.short))):
                    sums[position] += amount * seconds
        tips = []
        for (row, hour), (served, paid, short) in sorted(cells.items()):
            used = min(served / paid, 1) if paid else 0
            opacity = 1 if short else round(0.06 + 0.94 * used**2, 2)
            chart.box("short-hour" if short else "full", (hour, row), (hour + 1, row + 1), opacity)
            when = f"{days} days from {dates[row]}" if days > 1 else dates[row]
            text = f"{when}, {hour:02}:00 to {hour + 1:02}:00 UTC\n{used:.0%} in use on average"
            text += f"\nShort for {count(round(short / 60, 2), 'minute')}" if short else ""
            tips.append(Tip(hour + 0.5, text, row + 0.5))
        chart.tooltips(tips)
        return chart

    def _points(self, resource: str) -> Iterator[tuple[float, Interval]]:
        """Yields every interval or, if there are too many, the tightest one of each span of time.

        A mean would hide a brief shortfall, and its figures would not add up.
        """
        if len(self.intervals) <= MAX_POINTS:
            yield from ((each.start, each) for each in self.intervals)
            return

        def tightness(each: Interval) -> tuple[float, float]:
            demand = each.demand[resource]
            return 1 - each.served[resource] / demand if resource in each.short else 0, demand - each.ready[resource]

        width, tightest = (self._end - self._start) / MAX_POINTS, dict[int, Interval]()
        for each in self.intervals:
            first, last = int((each.start - self._start) / width), math.ceil((each.end - self._start) / width)
            for index in range(first, min(last, MAX_POINTS)):
                tightest[index] = max(tightest.get(index, each), each, key=tightness)
        for index, each in tightest.items():
            if tightest.get(index - 1) is not each:
                yield self._start + index * width, each

    def _tip(self, time: float, interval: Interval, resource: str) -> Tip:
        unit, size = UNITS[resource]
        amounts = interval.demand, interval.served, interval.ready, interval.paid
        demand, served, ready, paid = (round(each[resource] / size, 2) for each in amounts)
        lines, is_short = [f"At {minute_of(interval.start)} UTC", f"Demand: {figure(demand)} {unit}"], False
        if resource in interval.short:
            short, is_short = figure(demand - served) if demand > served else "under 0.01", True
            lines.append(f"Of that, {figure(served)} served and {short} short")
        lines.append(f"Ready: {figure(ready)}, on {count(interval.ready_nodes, 'node')}. Paid for: {figure(paid)}")
        detail = str(self.causes.of(interval, resource)) if is_short else self._latest_change(interval.start)
        return Tip(time, "\n".join(lines), detail=detail, attracts=is_short)

    def _latest_change(self, time: float) -> str:
        if position := bisect.bisect_right(self._changes, time, key=lambda step: step.time):
            step = self._changes[position - 1]
            return f"The target became {step.target} at {minute_of(step.time)[5:]}: {step.why}"
        return "The pool still has the target that it started with." if self.run.steps else ""


def minute_of(time: float) -> str:
    return moment(time)[:16].replace("T", " ")


def cost_chart(runs: Sequence[Run], start: float, end: float) -> Chart:
    times = [start + (end - start) * n / _COST_POINTS for n in range(_COST_POINTS + 1)]
    costs = [_cumulative_cost(run, times) for run in runs]
    legend = [(f"run-{n % _RUN_COLOURS}", run.scenario.name) for n, run in enumerate(runs)]
    axes = time_axis(start, end), value_axis(0, max(each[-1] for each in costs))
    chart = Chart("Cost so far", *axes, legend=legend if len(runs) > 1 else (), height=170, zooms=True)
    for (style, _), each in zip(legend, costs, strict=True):
        chart.line(style, zip(times, each, strict=True))
    tips = []
    for time, *so_far in zip(times, *costs, strict=True):
        lines = (f"{name}: {cost:,.2f}" for (_, name), cost in zip(legend, so_far, strict=True))
        tips.append(Tip(time, "\n".join([f"Cost until {minute_of(time)} UTC", *lines])))
    chart.tooltips(tips)
    return chart


def frontier_chart(tuning: Tuning, goal: float) -> Chart:
    costs = [trial.summary.cost for trial in tuning.trials]
    most_unmet = max(goal, *(trial.summary.unmet_share for trial in tuning.trials)) * 100
    y_axis = value_axis(min(costs) * 0.97, max(costs) * 1.03)
    chart = Chart(
        f"Cost against the share of demand that is unmet, before {minute_of(tuning.split)} UTC",
        value_axis(0, most_unmet * 1.08 or 0.1, lambda percent: f"{number(percent)}%"),
        y_axis,
        legend=[("frontier", "the frontier"), ("trial", "other settings tried"), ("target", "the goal")],
    )
    best, tips = frontier(tuning.trials), []
    chart.line("target", [(goal * 100, y_axis.low), (goal * 100, y_axis.high)])
    chart.line("frontier", [(trial.summary.unmet_share * 100, trial.summary.cost) for trial in best])
    for trial in reversed(tuning.trials):
        unmet, cost = trial.summary.unmet_share * 100, trial.summary.cost
        label = ", ".join(name for name, it in (("today", tuning.trials[0]), ("tuned", tuning.chosen)) if trial is it)
        chart.dot("labelled" if label else "frontier" if trial in best else "trial", (unmet, cost), label)
        lines = [f"{name}: {value:g}" for name, value in msgspec.to_builtins(trial.knobs).items()]
        tips.append(Tip(unmet, "\n".join([f"Cost {cost:,.2f}, with {unmet:.3f}% unmet", *lines]), cost))
    chart.tooltips(sorted(tips))
    return chart


def _cumulative_cost(run: Run, edges: list[float]) -> list[float]:
    groups = {group.name: group for group in run.scenario.groups}
    spent = [0.0] * _COST_POINTS
    for life in run.lives:
        first, last = bisect.bisect_right(edges, life.launched) - 1, bisect.bisect_left(edges, life.ended + _HOUR)
        for index in range(max(first, 0), min(last, _COST_POINTS)):
            spent[index] += bill(life, groups[life.group], edges[index], edges[index + 1])
    return [round(total, 6) for total in itertools.accumulate(spent, initial=0.0)]
