"""Computes a run's cost and unmet demand from the lifetime of each instance. It uses every change, not samples."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from clusterman.core.resources import RESOURCES, Resources, round_up
from clusterman.simulator.replay import NodeGroup, Run
from clusterman.simulator.world import Life

_HOUR: Final = 3600
_ROUNDING_ERROR: Final = 1e-4


class Interval(Struct, frozen=True, gc=False):
    """A span of time in which demand and capacity do not change."""

    start: float
    end: float
    demand: Resources
    served: Resources
    ready: Resources
    paid: Resources
    ready_nodes: int
    paid_nodes: int

    @property
    def short(self) -> list[str]:
        """The resources of which some demand is not served."""
        if self.served == self.demand:
            return []
        return [name for name in RESOURCES if self.demand[name] - self.served[name] > _ROUNDING_ERROR]


class GroupSummary(Struct, frozen=True):
    name: str
    cost: float
    node_hours: float
    gpu_hours: float
    most_nodes: int
    launches: int


class Summary(Struct, frozen=True, kw_only=True):
    name: str
    cost: float
    node_hours: float
    idle_share: float  # of what was paid for, in the resource with the smallest idle share
    unmet_share: float  # of the demand, in the resource with the largest unmet share
    minutes_short: float
    launches: int
    interruptions: int
    bought_per_demand: float | None
    resource: str | None  # the one with the smallest idle share
    median_wait_seconds: float | None = None
    p99_wait_seconds: float | None = None
    evictions: int | None = None
    replacements: int | None = None
    lower_bound_cost: float
    lower_bound_node_hours: float
    groups: tuple[GroupSummary, ...] = ()


def bill(life: Life, group: NodeGroup, start: float, end: float) -> float:
    """Returns the part of an instance's cost that falls between two times."""
    if not group.hourly_billing:
        first, last = max(life.launched, start), min(life.ended, end)
        return group.prices.between(first, last) if first < last else 0.0
    cost = 0.0
    for hour in itertools.count(max(int((start - life.launched) // _HOUR), 0)):
        begins = life.launched + hour * _HOUR
        # AWS does not charge for the hour in which it interrupts an instance.
        if begins >= min(life.ended, end) or (life.interrupted and life.ended < begins + _HOUR):
            break
        cost += group.prices.at(begins) * (min(begins + _HOUR, end) - max(begins, start)) / _HOUR
    return cost


def intervals_of(run: Run) -> Iterator[Interval]:
    trace, sizes = run.scenario.trace, {group.name: group.size for group in run.scenario.groups}
    start, end = trace.times[0], trace.times[-1]
    changes: defaultdict[float, Counter[tuple[str, str]]] = defaultdict(Counter)
    for life in run.lives:
        for state, since in (("paid", life.launched), ("ready", life.ready)):
            if since < life.ended:
                changes[max(since, start)][state, life.group] += 1
                changes[max(life.ended, start)][state, life.group] -= 1
    occupancy = {time: (demand, served) for time, demand, served in run.occupancy or ()}
    times = sorted({start, end, *(time for time in (*changes, *(occupancy or trace.times)) if time < end)})
    nodes: Counter[tuple[str, str]] = Counter()
    demand = served = ready = paid = Resources()
    ready_nodes = paid_nodes = 0
    for time, until in itertools.pairwise(times):
        if time in changes:
            nodes.update(changes[time])
            ready, paid = (
                Resources.total(size * nodes[state, g] for g, size in sizes.items()) for state in ("ready", "paid")
            )
            ready_nodes, paid_nodes = (sum(nodes[state, group] for group in sizes) for state in ("ready", "paid"))
        if occupancy:
            demand, served = occupancy.get(time, (demand, served))
        else:
            demand = trace.at(time)
            served = demand.capped(ready)
        yield Interval(time, until, demand, served, ready, paid, ready_nodes, paid_nodes)


def summarise(run: Run, since: float | None = None) -> Summary:
    scenario, trace = run.scenario, run.scenario.trace
    start, end = since or trace.times[0], trace.times[-1]
    demand = served = paid = Resources()
    node_seconds = short_seconds = 0.0
    for interval in intervals_of(run):
        if (seconds := interval.end - max(interval.start, start)) > 0:
            demand += interval.demand * seconds
            served += interval.served * seconds
            paid += interval.paid * seconds
            node_seconds += interval.paid_nodes * seconds
            short_seconds += seconds * bool(interval.short)
    used = [name for name in RESOURCES if demand[name] > _ROUNDING_ERROR]
    tightest = max((name for name in used if paid[name]), key=lambda name: served[name] / paid[name], default=None)
    groups = {group.name: group for group in scenario.groups}
    waits = sorted(wait for wait, job in zip(run.waits or (), trace.jobs or (), strict=False) if job.arrival >= start)
    least_cost, least_hours = _lower_bound(run, start)
    return Summary(
        name=scenario.name,
        cost=round(sum(bill(life, groups[life.group], start, end) for life in run.lives), 6),
        node_hours=round(node_seconds / _HOUR, 6),
        idle_share=round(1 - served[tightest] / paid[tightest], 9) if tightest else float(node_seconds > 0),
        unmet_share=round(max((max(1 - served[name] / demand[name], 0.0) for name in used), default=0.0), 9),
        minutes_short=round(short_seconds / 60, 3),
        launches=sum(start <= life.launched < end for life in run.lives),
        interruptions=sum(life.interrupted and start <= life.ended < end for life in run.lives),
        bought_per_demand=round(paid[tightest] / demand[tightest], 6) if tightest else None,
        resource=tightest,
        median_wait_seconds=round(waits[math.ceil(0.5 * len(waits)) - 1], 3) if waits else None,
        p99_wait_seconds=round(waits[math.ceil(0.99 * len(waits)) - 1], 3) if waits else None,
        evictions=None if run.evictions is None else sum(time >= start for time in run.evictions),
        replacements=None if run.evictions is None else sum(time >= start for time, _ in run.replacements),
        lower_bound_cost=round(least_cost, 6),
        lower_bound_node_hours=round(least_hours, 6),
        groups=tuple(_by_group(run, start, end)),
    )


def _by_group(run: Run, start: float, end: float) -> Iterator[GroupSummary]:
    """The instance types of a direct group are added together."""
    groups = {group.name: group for group in run.scenario.groups}
    lives: dict[str, list[tuple[Life, NodeGroup]]] = {group.direct_group or name: [] for name, group in groups.items()}
    for life in run.lives:
        if life.launched < end and life.ended >= start:
            lives[groups[life.group].direct_group or life.group].append((life, groups[life.group]))
    for name, each in lives.items():
        spans = [(max(life.launched, start), min(life.ended, end), group.size.gpus) for life, group in each]
        changes = sorted(change for first, last, _ in spans for change in ((first, 1), (last, -1)))
        yield GroupSummary(
            name=name,
            cost=round(sum(bill(life, group, start, end) for life, group in each), 6),
            node_hours=round(sum(last - first for first, last, _ in spans) / _HOUR, 6),
            gpu_hours=round(sum((last - first) * gpus for first, last, gpus in spans) / _HOUR, 6),
            most_nodes=max(itertools.accumulate((change for _, change in changes), initial=0)),
            launches=sum(life.launched >= start for life, _ in each),
        )


def _lower_bound(run: Run, start: float) -> tuple[float, float]:
    """Returns the cost and node-hours of meeting all demand with nodes that join at once and pack perfectly."""
    trace, groups = run.scenario.trace, run.scenario.groups
    largest = {name: max(group.size[name] for group in groups) for name in trace.resources}
    end = trace.times[-1]
    times = sorted({start, *trace.times, *(time for group in groups for time in group.prices.times)})
    cost = hours = 0.0
    for time, until in itertools.pairwise(time for time in times if start <= time <= end):
        demand, prices = trace.at(time), [group.prices.at(time) for group in groups]
        nodes, rate = 0, 0.0
        for name, most in largest.items():
            if most:
                nodes = max(nodes, round_up(demand[name] / most))
                rate = max(
                    rate,
                    demand[name] * min(p / g.size[name] for p, g in zip(prices, groups, strict=True) if g.size[name]),
                )
        hours += nodes * (until - time) / _HOUR
        cost += max(rate, nodes * min(prices)) * (until - time) / _HOUR
    return cost, hours
