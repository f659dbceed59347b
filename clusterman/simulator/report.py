"""One offline page about some runs. Python reduces the data, and report.html draws it."""

import bisect
import itertools
import math
from collections.abc import Sequence
from importlib import resources
from typing import Any, Final

import msgspec

from clusterman.core.resources import RESOURCES
from clusterman.core.wording import moment
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import Stretch, Summary, bill, stretches_of
from clusterman.simulator.tuning import Tuning, frontier

_MOST_BUCKETS: Final = 720
_COST_POINTS: Final = 100
_MOST_HEAT_DAYS: Final = 62


def summary_rows(summaries: Sequence[Summary]) -> list[tuple[str, ...]]:
    """A title, a cell for each run, and the lower bound."""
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
    if first.median_wait_seconds is not None:
        rows += [
            row("Median wait, s", "median_wait_seconds", ",.0f"),
            row("99th-percentile wait, s", "p99_wait_seconds", ",.0f"),
        ]
    return rows


def render(
    title: str, runs: Sequence[Run], summaries: Sequence[Summary], notes: Sequence[str], tuning: Tuning | None = None
) -> bytes:
    times = runs[0].scenario.trace.times
    resource = summaries[0].resource or RESOURCES[0]
    data: dict[str, Any] = {
        "title": title,
        "span": f"{moment(times[0])} to {moment(times[-1])}",
        "resource": resource + (" (MB)" if resource in ("mem", "disk") else ""),
        "notes": notes,
        "rows": summary_rows(summaries),
        "runs": [_chart(run, resource) for run in runs],
    }
    if tuning:
        best = frontier(tuning.trials)
        data["trials"] = [
            {
                "cost": trial.summary.cost,
                "unmet": trial.summary.unmet_share * 100,
                "knobs": trial.knobs,
                "best": trial in best,
                "label": "tuned" if trial is tuning.chosen else "today" if trial is tuning.trials[0] else "",
            }
            for trial in tuning.trials
        ]
    # Inside a script element, only `<` can begin markup.
    embedded = msgspec.json.encode(data).replace(b"<", b"\\u003c")
    return resources.files(__package__).joinpath("report.html").read_bytes().replace(b"DATA_GOES_HERE", embedded)


def _chart(run: Run, resource: str) -> dict[str, Any]:
    scenario, stretches = run.scenario, list(stretches_of(run))
    start, end = scenario.trace.times[0], scenario.trace.times[-1]
    width = max((end - start) / _MOST_BUCKETS, 1)
    buckets = _buckets(stretches, resource, start, width, round((end - start) / width))
    decisions: dict[int, list[str]] = {}
    for step in run.steps:
        if step.why:
            decisions.setdefault(int((step.time - start) / width), []).append(
                f"{moment(step.time)[11:16]} to {step.target}: {step.why}"
            )
    first_day = max(start // 86400, math.ceil(end / 86400) - _MOST_HEAT_DAYS) * 86400
    return {
        "name": scenario.name,
        "start": start,
        "width": width,
        "buckets": buckets,
        "decisions": {bucket: (lines[:3], len(lines)) for bucket, lines in decisions.items()},
        "cost": _cumulative_cost(run, start, end),
        "firstDay": first_day,
        "hours": _buckets(stretches, resource, first_day, 3600, math.ceil((end - first_day) / 3600)),
    }


def _buckets(
    stretches: list[Stretch], resource: str, start: float, width: float, count: int
) -> list[list[float] | None]:
    """Each holds the mean demand, ready and paid capacity, and the worst shortfall, which a mean would hide."""
    sums = [[0.0] * 5 for _ in range(count)]
    for stretch in stretches:
        values = stretch.demand[resource], stretch.ready[resource], stretch.paid[resource], 1
        for index in range(
            max(int((stretch.start - start) / width), 0), min(math.ceil((stretch.end - start) / width), count)
        ):
            seconds = min(stretch.end, start + (index + 1) * width) - max(stretch.start, start + index * width)
            for position, value in enumerate(values):
                sums[index][position] += value * seconds
            sums[index][4] = max(sums[index][4], stretch.demand[resource] - stretch.served[resource])
    return [
        [*(round(total / row[3], 1) for total in row[:3]), round(row[4], 2)] if row[3] > 0 else None for row in sums
    ]


def _cumulative_cost(run: Run, start: float, end: float) -> list[float]:
    groups = {group.name: group for group in run.scenario.groups}
    edges = [start + (end - start) * n / _COST_POINTS for n in range(_COST_POINTS + 1)]
    spent = [0.0] * _COST_POINTS
    for life in run.lives:
        first, last = (
            max(bisect.bisect_right(edges, life.launched) - 1, 0),
            bisect.bisect_left(edges, life.ended + 3600),
        )
        for index in range(first, min(last, _COST_POINTS)):
            spent[index] += bill(life, groups[life.group], edges[index], edges[index + 1])
    return [round(total, 2) for total in itertools.accumulate(spent, initial=0.0)]
