"""The metrics of the whole daemon: those of every pool, of its queues and of the process."""

import copy
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from clusterman.daemon.gauges import NoticeCounts
from clusterman.daemon.supervisor import Supervisor


class _AllPools(Collector):
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        supervisor = self._supervisor
        running, left_out = supervisor.roster.running, supervisor.roster.left_out
        gauges = {pool: out.gauges for pool, out in left_out.items()}
        gauges |= {pool: each.runtime.gauges for pool, each in running.items()}
        yield from _merged(family for each in gauges.values() for family in each.registry.collect())
        if any(each.runtime.connections.inbox for each in running.values()):
            yield from NoticeCounts(supervisor.selection.cluster, supervisor.queues.counts()).collect()
        if any(each.runtime.latest for each in running.values()):
            yield from self._limits()

    def _limits(self) -> Iterator[Metric]:
        supervisor = self._supervisor
        usage, labels = supervisor.coordinator.usage(), [supervisor.selection.cluster, str(supervisor.mode.dry_run)]
        names = ("cluster_usage", "What all pools use of a cluster limit"), ("cluster_limit", "A limit for all pools")
        for position, (name, meaning) in enumerate(names if usage else ()):
            family = GaugeMetricFamily(f"clusterman_{name}", meaning, labels=["cluster", "dry_run", "limit"])
            for limit, amounts in usage.items():
                family.add_metric([*labels, limit], amounts[position])
            yield family


def registry_of(supervisor: Supervisor) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_AllPools(supervisor))
    return registry


def _merged(families: Iterable[Metric]) -> Iterable[Metric]:
    """The format allows each name only once."""
    by_name: dict[str, Metric] = {}
    for family in families:
        if first := by_name.get(family.name):
            first.samples = [*first.samples, *family.samples]
        else:
            by_name[family.name] = copy.copy(family)
    return by_name.values()
