"""The latest record, as Prometheus metrics. docs/monitoring.md lists them."""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from clusterman.core.plan import Action
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, PoolId, Record
from clusterman.daemon.alerts import ALERT_NAMES
from clusterman.daemon.cost_gauges import CostCounters, Series, cost_gauges
from clusterman.daemon.disruption_gauges import disruption_gauges

_CRASH = "cycle_crashed"
_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Gauges(Collector):
    def __init__(self, pool: PoolId, leading: Callable[[], bool], *, dry_run: bool) -> None:
        self._leading, self._dry_run = leading, dry_run
        self._labels = {"cluster": pool.cluster, "pool": f"{pool.pool}.{pool.scheduler}", "dry_run": str(dry_run)}
        self._record: Record | None = None
        self.firing: Mapping[str, str] = {}
        self.alert_on_max_capacity = True
        self.period_seconds = 0.0
        registry = self.registry = CollectorRegistry()
        registry.register(self)
        names = list(self._labels)
        self._seconds = Histogram(
            "clusterman_cycle_seconds", "Time taken by a cycle", [*names, "kind"], registry=registry, buckets=_BUCKETS
        )
        self._removals = Counter(
            "clusterman_removals", "Finished removals, by result", [*names, "result"], registry=registry
        )
        self._errors = Counter("clusterman_errors", "Failures, by kind", [*names, "kind"], registry=registry)
        # A counter that first appears at 1 shows no increase.
        self._removals.labels(**self._labels, result="done")
        may_fail = (action for action in Action if action not in (Action.EVACUATE, Action.ANNOTATE))
        for kind in (*FAILURES, _CRASH, *(f"{action}_failed" for action in may_fail)):
            self._errors.labels(**self._labels, kind=kind)
        self._costs = CostCounters(registry, self._labels)

    def observe(self, record: Record, seconds: float) -> None:
        if record.current_target is not None:
            self._record = record
        self._seconds.labels(**self._labels, kind="growth" if record.growth_only else "periodic").observe(seconds)
        self._costs.observe(record)
        errors = [reason.code for reason in record.reasons if reason.code in FAILURES and not record.growth_only]
        for kind in errors + [f"{outcome.action}_failed" for outcome in record.outcomes if outcome.failed]:
            self._errors.labels(**self._labels, kind=kind).inc()
        for outcome in record.outcomes:
            if outcome.action is Action.REMOVE:
                self._removals.labels(**self._labels, result=outcome.result).inc()

    def count_crash(self) -> None:
        self._errors.labels(**self._labels, kind=_CRASH).inc()

    def forget(self) -> None:
        """A standby must stop reporting the decision that it made as leader."""
        self._record = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield self._family(
            "leader",
            "1 while this process is the leader and may change the pool",
            ({}, self._leading() and not self._dry_run),
        )
        yield self._family("period_seconds", "The time between periodic cycles", ({}, self.period_seconds))
        yield self._family(
            "alert", "1 while an alert fires", *(({"alert": name}, name in self.firing) for name in ALERT_NAMES)
        )
        if (record := self._record) is None:
            return
        within_margin = any(reason.code == ReasonCode.WITHIN_MARGIN for reason in record.reasons)
        for name, meaning, value in (
            (
                "target_capacity",
                "The target after the margin and before the limits",
                record.current_target if within_margin else record.wanted_target,
            ),
            ("applied_capacity", "The target after every limit", record.applied_target),
            ("joined_capacity", "The weight of the nodes that take pods", record.joined_capacity),
            ("setpoint", "The setpoint", record.setpoint),
            ("hourly_cost", "The hourly cost of the instances whose price is known", record.hourly_cost),
            ("paused", "1 while the pool is paused", record.paused),
            *(
                (f"requested_{name}", f"The signal's request for {name}", amount)
                for name, amount in record.request.stated().items()
            ),
        ):
            yield self._family(f"autoscaler_{name}", meaning, ({}, value))
        alerting = {"alert_on_max_capacity": str(self.alert_on_max_capacity)}
        yield self._family("autoscaler_max_capacity", "The upper limit of the target", (alerting, record.max_capacity))
        yield self._family("last_decision_timestamp_seconds", "When the pool was last observed", ({}, record.timestamp))
        yield self._family(
            "group_target_capacity", "Each group's target", *(({"group": g.id}, g.target) for g in record.groups)
        )
        yield self._family("draining_nodes", "Removals in progress", ({}, len(record.removals)))
        for name, meaning, series in (*cost_gauges(record), *disruption_gauges(record.disruption)):
            yield self._family(name, meaning, *series)
        codes = Tally(reason.code for reason in record.reasons)
        yield self._family(
            "reasons", "Reasons in the latest decision", *(({"code": code}, n) for code, n in codes.items())
        )
        fates = Tally({"pod_needs_node": 0, "pod_unfit": 0})
        for report in record.pending:
            fates[report.reason.code] += report.count
        yield self._family(
            "pending_pods", "The pool's unschedulable pods", *(({"fate": fate}, n) for fate, n in fates.items())
        )

    def _family(self, name: str, meaning: str, *series: Series) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"clusterman_{name}", meaning)
        for labels, value in series:
            if value is not None:
                family.add_sample(family.name, self._labels | labels, float(value))
        return family


class NoticeCounts(Collector):
    def __init__(self, cluster: str, tally: dict[tuple[str, str], int]) -> None:
        self._cluster, self._tally = cluster, tally

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily("clusterman_notices", "Messages from queues", labels=["cluster", "kind", "result"])
        for (kind, result), number in self._tally.copy().items():
            family.add_metric([self._cluster, kind, result], number)
        yield family
