"""The report: one offline page, which draws each pool's nodes before and after."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple

from clusterman.core.nodes import Node
from clusterman.core.resources import CPU, MEMORY
from clusterman.core.wording import count, moment
from clusterman.operations.savings import wording
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.results import Findings, Savings
from clusterman.pages.rendering import render
from clusterman.planner.pool.devices import gpus_in
from clusterman.planner.pool.inference import type_of
from clusterman.traces.files import write_file

# In square pixels. The costliest pool is drawn with this area, unless its nodes would be too large.
_POOL_AREA: Final = 120_000
_LARGEST_NODE: Final = 60**2
_TALLEST: Final = 30
_LOWEST: Final = 12
_MOST_BLOCKERS: Final = 30


class Box(NamedTuple):
    """A node. Its area is its price, and its two bars are how much of its cpu and memory pods request."""

    width: float
    first: int  # in percent: cpu, or GPUs if it has any
    memory: int
    kind: str
    tip: str


class Bar(NamedTuple):
    """A row of the chart that goes from today's cost to the achievable one. `start` and `width` are percentages."""

    title: str
    amount: str
    start: float
    width: float
    kind: str
    detail: str


def write_report(path: Path, findings: Findings, prices: Prices, now: float) -> None:
    savings = findings.savings
    pinned = {name for each in savings.blockers for name in each.nodes}
    costliest = max(savings.pools, key=lambda pool: pool.hourly_cost)
    usual_price = costliest.hourly_cost / costliest.nodes
    area = min(_POOL_AREA / costliest.hourly_cost, _LARGEST_NODE / usual_price)  # for a dollar an hour
    height = round(min(max(math.sqrt(area * usual_price), _LOWEST), _TALLEST))
    old = {node.name for nodes in findings.before.values() for node in nodes}

    def boxes(pools: Mapping[str, Sequence[Node]]) -> dict[str, list[Box]]:
        def box(node: Node) -> Box:
            kind = "pinned" if node.name in pinned else "" if node.name in old else "new"
            return _box(node, prices.of(node) or 0, area / height, kind)

        return {
            pool: sorted(map(box, nodes), key=lambda each: (-each.width, -each.first - each.memory))
            for pool, nodes in pools.items()
        }

    page = render(
        "savings.html",
        title="What this cluster could save",
        date=moment(now)[:10] if now else None,
        savings=savings,
        bars=_bars(savings),
        before=boxes(findings.before),
        after=boxes(findings.after),
        height=height,
        most_blockers=_MOST_BLOCKERS,
        words=wording,
        count=count,
    )
    write_file(path, page.encode())


def _box(node: Node, price: float, width_of_a_dollar: float, kind: str) -> Box:
    requested, allocatable = node.load.requested, node.allocatable
    cpu, memory = (_percent(requested.get(name, 0), allocatable.get(name, 0)) for name in (CPU, MEMORY))
    gpus = _percent(gpus_in(requested), gpus_in(allocatable)) if gpus_in(allocatable) else None
    use = f"{'' if gpus is None else f'{gpus}% of GPUs, '}{cpu}% of cpu and {memory}% of memory requested"
    tip = f"{node.name}\n{type_of(node)}, {wording.monthly(price)} a month\n{count(len(node.load.tasks), 'pod')}: {use}"
    return Box(round(max(price * width_of_a_dollar, 3), 1), cpu if gpus is None else gpus, memory, kind, tip)


def _percent(part: int, whole: int) -> int:
    return min(round(100 * part / whole), 100) if whole else 0


def _bars(savings: Savings) -> list[Bar]:
    levels = [savings.costs_around(number) for number in range(len(savings.steps))]
    scale = 100 / max(map(max, levels))

    def total(title: str, cost: float, nodes: int) -> Bar:
        return Bar(title, wording.monthly(cost), 0, cost * scale, "total", count(nodes, "node"))

    steps = [
        Bar(
            f"{number}. {wording.STEP_TITLES[step.step]}",
            wording.saved(after, before),
            min(before, after) * scale,
            abs(step.hourly_saving) * scale,
            "saved" if step.hourly_saving >= 0 else "added",
            wording.describe_step(step) + (f"; move {count(step.pods_moved, 'pod')}" if step.pods_moved else ""),
        )
        for number, (step, (before, after)) in enumerate(zip(savings.steps, levels, strict=True), 1)
    ]
    last = total("Achievable", savings.achievable_hourly_cost, savings.achievable_nodes)
    return [total("Today", savings.hourly_cost, savings.nodes), *steps, last]
