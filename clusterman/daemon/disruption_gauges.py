"""Repair, drift and the disruption budget, as Prometheus metrics. docs/monitoring.md lists them."""

from collections.abc import Iterator

from clusterman.core.disruption import Disruption, DisruptionReport
from clusterman.daemon.cost_gauges import Series


def disruption_gauges(report: DisruptionReport) -> Iterator[tuple[str, str, list[Series]]]:
    """Each gauge's name, meaning and series."""
    yield (
        "unhealthy_nodes",
        "Nodes that are not ready, or in a bad condition",
        [({}, report.due.get(Disruption.REPAIR, 0))],
    )
    yield "drifted_nodes", "Nodes that their group would no longer launch", [({}, report.due.get(Disruption.DRIFT, 0))]
    yield (
        "failing_zone",
        "1 while most nodes in the zone are not ready",
        [({"zone": z}, 1) for z in report.failing_zones],
    )
    yield "disruption_nodes", "Nodes that are being replaced by choice", [({}, report.replacing)]
    yield "disruption_max_nodes", "The limit of disruption_nodes", [({}, report.max_nodes)]
    yield (
        "disruption_allowed",
        "0 while every window for the cause is closed",
        [({"cause": cause}, cause not in report.closed_until) for cause in Disruption],
    )
