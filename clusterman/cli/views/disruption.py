"""Unhealthy and drifted nodes, the disruption budget and its windows, for a person to read."""

from collections.abc import Iterator
from typing import Final

from rich.text import Text

from clusterman.cli.views.output import Section
from clusterman.core.disruption import Disruption, DisruptionReport
from clusterman.core.wording import count, moment, some

_HEADINGS: Final = {Disruption.REPAIR: "Unhealthy", Disruption.DRIFT: "Drifted", Disruption.RECYCLING: "To recycle"}


def disruption_sections(report: DisruptionReport) -> Iterator[Section]:
    for cause, heading in _HEADINGS.items():
        by_message: dict[str, list[str]] = {}
        for due in report.nodes:
            if due.cause == cause:
                by_message.setdefault(due.message, []).append(due.node)
        style = "red" if cause is Disruption.REPAIR else ""
        lines = [Text(f"{some(names)}: {message}", style) for message, names in by_message.items()]
        yield f"{heading}: {count(report.due.get(cause, 0), 'node')}", lines
    limits = [f"{cause} may begin again at {moment(until)}" for cause, until in report.closed_until.items()]
    if report.max_nodes is not None:
        limits.insert(0, f"{report.replacing:,} of at most {count(report.max_nodes, 'node')} being replaced")
    yield "Disruption", [Text(line) for line in limits]
