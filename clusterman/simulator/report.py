"""The report: one offline HTML page about one or more runs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clusterman.core.resources import RESOURCES
from clusterman.core.wording import count, duration, figure
from clusterman.pages.chart import Chart
from clusterman.pages.rendering import render
from clusterman.simulator.charts import MAX_POINTS, UNITS, RunCharts, cost_chart, minute_of
from clusterman.simulator.findings import Finding, group_rows, summary_rows
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import Summary


class _Shortfall(NamedTuple):
    cause: str
    run: str
    minutes: str
    worst: str
    chart: str
    time: float


def render_report(
    title: str,
    runs: Sequence[Run],
    summaries: Sequence[Summary],
    notes: Sequence[str],
    *,
    since: float | None = None,
    findings: Sequence[Finding] = (),
    settings: str = "",
    frontier: Chart | None = None,
) -> bytes:
    """`since` is the time from which the summaries count. The charts start there too."""
    times = runs[0].scenario.trace.times
    start, end = since or times[0], times[-1]
    drawn = [RunCharts(run, start) for run in runs]
    span = f"{minute_of(start)} to {minute_of(end)} UTC."
    if start > times[0]:
        span += f" A warm-up of {duration(start - times[0])} before that is left out."
    resolution = ""
    if any(len(each.intervals) > MAX_POINTS for each in drawn):
        resolution = (
            f"Demand and capacity are shown at the tightest moment of each {duration((end - start) / MAX_POINTS)}."
        )
    main, others = _resources(drawn, summaries)
    page = render(
        "report.html",
        title=title,
        span=span,
        findings=findings,
        headline=_headline(summaries),
        notes=notes,
        settings=settings,
        rows=summary_rows(summaries),
        group_rows=group_rows(summaries),
        several=len(runs) > 1,
        shortfalls=[row for number, each in enumerate(drawn) for row in _shortfalls(each, number)],
        frontier=frontier,
        resolution=resolution,
        cost=cost_chart(runs, start, end),
        charts=list(_capacity_charts(drawn, main, 210)),
        other_charts=list(_capacity_charts(drawn, others, 140)),
        heat_maps=[each.heat_map(summaries[-1].resource or main[0]) for each in drawn],
    )
    return page.encode(errors="replace")


def _headline(summaries: Sequence[Summary]) -> list[tuple[str, str, str]]:
    if len(summaries) > 1:
        return [
            (f"{each.name}: cost", f"{each.cost:,.2f}", f"{each.idle_share:.1%} idle, {each.unmet_share:.3%} unmet")
            for each in summaries
        ]
    (only,) = summaries
    return [
        ("Cost", f"{only.cost:,.2f}", f"the lower bound is {only.lower_bound_cost:,.2f}"),
        ("Idle", f"{only.idle_share:.1%}", "of the paid capacity"),
        ("Unmet", f"{only.unmet_share:.3%}", f"of the demand, in {count(round(only.minutes_short), 'minute')}"),
        ("Launches", f"{only.launches:,}", f"for {only.node_hours:,.0f} node-hours"),
    ]


def _resources(drawn: Sequence[RunCharts], summaries: Sequence[Summary]) -> tuple[list[str], list[str]]:
    """Returns the resources that were short or least idle in some run, and the others for which there was demand."""
    notable = {summary.resource for summary in summaries}
    notable.update(name for each in drawn for interval in each.intervals for name in interval.short)
    demanded = {name for each in drawn for name in each.run.scenario.trace.resources}
    main: list[str] = [name for name in RESOURCES if name in notable]
    main = main or sorted(demanded)[:1] or ["cpus"]
    return main, [name for name in RESOURCES if name in demanded and name not in main]


def _capacity_charts(drawn: Sequence[RunCharts], resources: list[str], height: int) -> Iterator[tuple[str, Chart]]:
    for resource in resources:
        highest = max(each.highest(resource) for each in drawn)
        for number, each in enumerate(drawn):
            yield _chart_id(resource, number), each.capacity(resource, highest, height)


def _shortfalls(charts: RunCharts, number: int) -> Iterator[_Shortfall]:
    for total in charts.causes.totals(charts.intervals):
        worst, resource, (unit, size) = total.worst, total.resource, UNITS[total.resource]
        demand, served = (round(amounts[resource] / size, 2) for amounts in (worst.demand, worst.served))
        amount = f"{figure(demand - served)} of {figure(demand)} {unit} short at {minute_of(worst.start)[5:]}"
        yield _Shortfall(
            cause=total.cause.heading,
            run=charts.run.scenario.name,
            minutes=figure(round(total.seconds / 60, 1)),
            worst="; ".join(filter(None, (amount, total.cause.detail))),
            chart=_chart_id(resource, number),
            time=worst.start,
        )


def _chart_id(resource: str, run_number: int) -> str:
    return f"{resource}-{run_number}"
