"""Launches and consolidation, as Prometheus metrics. docs/monitoring.md lists them."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter

from clusterman.core.offerings import Market
from clusterman.core.record import Record
from clusterman.core.replacements import Stage

Series = tuple[dict[str, str], float | None]


class CostCounters:
    def __init__(self, registry: CollectorRegistry, labels: Mapping[str, str]) -> None:
        def counter(name: str, meaning: str, *more: str) -> Counter:
            return Counter(f"clusterman_{name}", meaning, [*labels, *more], registry=registry)

        # All are created now, because a counter that first appears at 1 shows no increase.
        replacements = counter("replacements", "Finished replacements, by result", "result")
        launched = counter("launched_instances", "Instances launched in direct groups", "market")
        self._replacements = {each: replacements.labels(**labels, result=each) for each in Stage if each.finished}
        self._launched = {market: launched.labels(**labels, market=market) for market in Market}
        self._saving = counter("replacement_savings", "The hourly savings of completed replacements").labels(**labels)
        self._shortfalls = counter("launch_shortfalls", "Offerings that the cloud could not supply").labels(**labels)

    def observe(self, record: Record) -> None:
        if (replacement := record.replacement) and replacement.stage.finished:
            self._replacements[replacement.stage].inc()
            self._saving.inc(max(replacement.saving, 0) if replacement.stage is Stage.DONE else 0)
        for report in (outcome.launch for outcome in record.outcomes if outcome.launch):
            self._shortfalls.inc(len(report.unavailable))
            for instance in report.instances:
                self._launched[instance.offering.market].inc()


def cost_gauges(record: Record) -> Iterator[tuple[str, str, list[Series]]]:
    """Each gauge's name, meaning and series."""
    saving = {record.replacement.stage: record.replacement.saving} if record.replacement else {}
    yield (
        "replacement_hourly_saving",
        "What the replacement at this stage will save, or 0",
        [({"stage": stage}, saving.get(stage, 0)) for stage in Stage if not stage.finished],
    )
    nodes, waste = Tally(node.code for node in record.expensive), dict[str, float]()
    for node in record.expensive:
        waste[node.code] = waste.get(node.code, 0) + node.waste
    yield "expensive_nodes", "Expensive nodes, by why they stay", [({"code": code}, n) for code, n in nodes.items()]
    yield (
        "expensive_nodes_hourly_waste",
        "What those nodes cost beyond what their pods need",
        [({"code": code}, amount) for code, amount in waste.items()],
    )
    yield "estimated_prices", "1 while some prices come from the built-in table", [({}, record.estimated_prices)]
