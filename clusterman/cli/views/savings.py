"""What `savings` prints."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.text import Text

from clusterman.cli.views.output import Line, Section, columns, say, show
from clusterman.core.wording import count, printable
from clusterman.operations.savings import steps, wording
from clusterman.operations.savings.results import Savings
from clusterman.operations.savings.wording import monthly, saved

_MOST_POOLS: Final = 8
_MOST_BLOCKERS: Final = 5
_LARGE_CLUSTER: Final = 200  # nodes


@contextlib.contextmanager
def showing_progress(nodes: int) -> Iterator[steps.Progress]:
    """A bar on a terminal. In a log, a line for each quarter of a large cluster."""
    console, quarters = Console(stderr=True), {0}
    parts = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"Pricing {count(nodes, 'node')}", total=1)

        def update(doing: str, done: float) -> None:
            bar.update(task, description=printable(doing), completed=done)
            if not console.is_terminal and nodes >= _LARGE_CLUSTER and int(done * 4) not in quarters:
                quarters.add(int(done * 4))
                say(f"{done:4.0%} {doing}", sys.stderr)

        yield update


def print_savings(savings: Savings, report: Path | None) -> None:
    show(_headline(savings), _sections(savings, report), most=None)


def _headline(savings: Savings) -> Text:
    cost, achievable = savings.hourly_cost, savings.achievable_hourly_cost
    today = Text.assemble(f"Today: {count(savings.nodes, 'node')}, ", (f"{monthly(cost)} a month", "bold"), ". ")
    if monthly(cost) == monthly(achievable):
        return today + "No cheaper nodes were found for these pods."
    then = Text.assemble(
        f"Achievable: {count(savings.achievable_nodes, 'node')}, ", (monthly(achievable), "bold"), ". "
    )
    if achievable > cost:
        return today + then + Text(f"The headroom costs {saved(achievable, cost)} more.", "bold yellow")
    return (
        today + then + Text(f"Save {saved(cost, achievable)} ({wording.share_saved(cost, achievable)}).", "bold green")
    )


def _sections(savings: Savings, report: Path | None) -> Iterator[Section]:
    unpriced = [Text(line, "yellow") for line in wording.describe_unpriced(savings)]
    yield f"Not counted: {count(len(savings.unpriced), 'node')} with no price; add the types to --prices", unpriced
    yield "By pool, a month", _pools(savings)
    width = len(monthly(-savings.hourly_cost))
    nodes = [savings.nodes, *(step.nodes for step in savings.steps)]
    rows = [
        (
            f"{number + 1}. {wording.STEP_TITLES[step.step]}",
            Text(saved(*savings.costs_around(number)).rjust(width), "green"),
            wording.outline_step(step, nodes[number]),
        )
        for number, step in enumerate(savings.steps)
    ]
    yield f"How, with each of {count(savings.pods, 'pod')} placed where it fits", columns(rows)
    options = [
        (each.option, f"about {monthly(each.hourly_saving).rjust(width)}", wording.describe_option(each, savings))
        for each in savings.options
    ]
    yield "More, if you decide to (not counted above)", columns(options)
    yield "What blocks the rest", _blockers(savings)
    yield (
        "Assumptions",
        [Text(f"- {each}", "dim") for each in wording.assumptions(savings)],
    )
    page = (
        (str(report), "the report: open it in a browser")
        if report
        else ("add --report savings.html", "draws it on one page")
    )
    step = "types" if savings.steps[-1].hourly_saving > 0 else "pack"
    headroom = f" --setpoint {savings.setpoint:g}" if savings.setpoint < 1 else ""
    start = f"clusterman init --savings {step}{headroom}", "only writes config files"
    yield "Next", columns([(Text(command, "cyan"), text) for command, text in (page, start)])


def _pools(savings: Savings) -> list[Line]:
    rows = [("", "today", "achievable", "saving", "nodes")]
    for pool in savings.pools[:_MOST_POOLS]:
        cost, achievable = pool.hourly_cost, pool.achievable_hourly_cost
        amounts = monthly(cost), monthly(achievable), saved(cost, achievable)
        rows.append((pool.pool, *amounts, f"{pool.nodes} to {pool.achievable_nodes}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = columns(
        [Text(cell.rjust(widths[n]) if n else cell, "" if number else "dim") for n, cell in enumerate(row)]
        for number, row in enumerate(rows)
    )
    return lines + _more(len(savings.pools) - _MOST_POOLS)


def _blockers(savings: Savings) -> list[Line]:
    lines: list[Line] = []
    for each in savings.blockers[:_MOST_BLOCKERS]:
        pins = f"pins {count(len(each.nodes), 'node')}, {monthly(each.hourly_cost)} a month"
        lines += [
            Text(wording.describe_obstacle(each)),
            Text.assemble("  ", (pins, "yellow"), f", of which {monthly(each.hourly_waste)} is waste"),
        ]
    return lines + _more(len(savings.blockers) - _MOST_BLOCKERS)


def _more(hidden: int) -> list[Line]:
    return [Text(f"and {hidden:,} more; --report and --json list them", "dim")] if hidden > 0 else []
