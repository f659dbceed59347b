"""From the options of `simulate` and `tune` to scenarios."""

import dataclasses
import functools
import itertools
import math
import os
import re
import time
from pathlib import Path

import msgspec

from clusterman.cli.commands.simulate import Inputs
from clusterman.config import schema
from clusterman.config.checking import Checker, Findings
from clusterman.config.loading import load_settings, load_simulation
from clusterman.config.settings import SignalSettings, SimulationSettings
from clusterman.core.metrics import MetricType, Sample, pool_key, spot_price_key
from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.wording import moment
from clusterman.errors import ConfigError
from clusterman.ports import Store
from clusterman.signals import SignalSet, SignalSource
from clusterman.signals.recorded import ReplayedSignal, recording_name
from clusterman.simulator.replay import Machines, Scenario
from clusterman.simulator.store import MemoryStore
from clusterman.times import parse_time
from clusterman.traces.demand import Trace, read_demand, recorded_demand, recorded_node
from clusterman.traces.metrics_file import read_metrics
from clusterman.traces.pods import read_pods, without_oversized
from clusterman.traces.prices import Prices, read_spot_prices
from clusterman.traces.prometheus import query_demand, read_reply
from clusterman.traces.table import Conventions
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.signals import build_signals

_DEFAULT_HISTORY_SECONDS = 7 * 86400
_EDGE_SECONDS = 86400  # the samples just outside a window say what holds at its edges
_POOL_KEY = re.compile(r"\w+_allocated\|cluster=([^,]+),pool=(.+)\.(kubernetes|mesos)")


class Scenarios:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs = _completed(inputs)
        self.notes: list[str] = []
        now = time.time()
        self._start = parse_time(inputs.start_time, now, "--start-time") if inputs.start_time else None
        self._end = parse_time(inputs.end_time, now, "--end-time") if inputs.end_time else None
        self._pool = PoolId(inputs.cluster or "simulated", inputs.pool)
        self._store: Store = MemoryStore()
        self._recorded_node: Resources | None = None
        self._pool_files: list[Path | None] = [*(inputs.pool_configs or ())]
        self._service_file = inputs.service_file
        self._price_files: list[Path] = []
        trace = self._trace(now)
        self.all = [self._scenario(path, trace) for path in self._pool_files or [None]]
        self.files = [inputs.demand, inputs.pods, self._service_file, *self._pool_files, *(inputs.metrics_files or ())]
        self.files += self._price_files
        self.notes = list(dict.fromkeys([*self.all[0].trace.notes, *self.notes]))

    def _trace(self, now: float) -> Trace:
        inputs = self._inputs
        sources = {"--demand": inputs.demand, "--pods": inputs.pods, "--prometheus": inputs.prometheus}
        if len(given := [flag for flag, value in sources.items() if value]) > 1:
            raise ConfigError(f"{' and '.join(given)} both give the demand; pass one")
        files = [*(inputs.metrics_files or ())]
        demand = inputs.demand
        if demand and demand.name.lower().endswith(".json.gz"):
            files, demand = [*files, demand], None
        # A later file replaces an equal key.
        by_key = {
            key: list(group)
            for path in files
            for key, group in itertools.groupby(read_metrics(path), lambda s: (s.kind, s.key))
        }
        self._store.add_samples(sample for samples in by_key.values() for sample in samples)
        if inputs.cluster and (inputs.service_file or not files):
            settings = load_settings(
                inputs.service_file, inputs.cluster, inputs.pool, inputs.scheduler, inputs.directory
            )
            self._pool, self._service_file = settings.pool, settings.files[0]
            self._pool_files = self._pool_files or [settings.files[1]]
            self._store = self._store if files else Adapters(settings).history

        conventions = msgspec.convert({"date_order": inputs.date_order, "decimal": inputs.decimal}, Conventions)
        end = self._end or now
        start = end - _DEFAULT_HISTORY_SECONDS if self._start is None else self._start
        if inputs.pods:
            return read_pods(inputs.pods, conventions)
        if demand:
            return read_reply(demand) if demand.suffix.lower() == ".json" else read_demand(demand, conventions)
        if inputs.prometheus:
            return query_demand(inputs.prometheus, _queries(inputs.queries or []), start, end, 60)
        if files:
            self._pool, start, end = self._pool_in_files(), 0, math.inf
        elif not inputs.cluster:
            raise ConfigError(
                "there is no demand to simulate; pass --demand, --pods, --prometheus, or --cluster and --pool"
            )
        elif self._start is not None:
            start -= _EDGE_SECONDS
        end += _EDGE_SECONDS if self._end else 0
        self._recorded_node = recorded_node(self._store, self._pool, start, end)
        return recorded_demand(self._store, self._pool, start, end, str(files[-1]) if files else "the pool's store")

    def _pool_in_files(self) -> PoolId:
        keys = self._store.metric_keys(MetricType.SYSTEM, "")
        pools = sorted({PoolId(*match.groups()) for key in keys if (match := _POOL_KEY.fullmatch(key))}, key=str)
        named = [pool for pool in pools if (pool.cluster, pool.pool) == (self._inputs.cluster, self._inputs.pool)]
        if len(chosen := named if self._inputs.cluster else pools) != 1:
            found = ", ".join(f"--cluster {pool.cluster} --pool {pool.pool}" for pool in pools)
            example = "cpus_allocated|cluster=C,pool=P.kubernetes"
            raise ConfigError(
                f"name one of the pools in the metrics: {found}" if pools else f"no metric is like {example}"
            )
        return chosen[0]

    def _scenario(self, pool_file: Path | None, trace: Trace) -> Scenario:
        settings = load_simulation(self._pool, pool_file, self._service_file, self._inputs.overrides or ())
        self.notes += settings.warnings
        groups = tuple(self._machines(group, trace) for group in self._groups(settings))
        if len({group.name for group in groups}) < len(groups):
            raise ConfigError(f"{pool_file}: simulation.groups: each group needs a name of its own")
        if trace.jobs is not None:
            trace = without_oversized(trace, [group.size for group in groups])
        elif lacking := [name for name in trace.resources if not any(group.size[name] for group in groups)]:
            if lacking == trace.resources:
                raise ConfigError(
                    f"the demand is for {' and '.join(lacking)}, and the nodes have none; add it to --node"
                )
            self.notes.append(f"the nodes have no {' or '.join(lacking)}, so that demand is ignored; add it to --node")
            kept = Resources(*(0 if name in lacking else math.inf for name in RESOURCES))
            trace = msgspec.structs.replace(trace, values=[value.capped(kept) for value in trace.values])
        trace = trace.between(self._start, self._end)
        replayed = functools.partial(self._replayed, settings.period_seconds)
        signals = [build_signals(each, replayed) for each in (settings.signal, settings.default_signal) if each]
        return Scenario(
            name=settings.name,
            trace=trace,
            groups=groups,
            policy=settings.policy,
            period_seconds=settings.period_seconds,
            signal=signals[0] if settings.signal else None,
            default_signal=signals[-1],
            pool=self._pool,
            samples=self._recorded_metrics(signals, trace),
            seed=self._inputs.seed,
        )

    def _replayed(self, period: float, signal: SignalSettings) -> SignalSource:
        key = f"{self._pool.pool},{recording_name(signal.label)}"
        if key not in self._store.metric_keys(MetricType.APP, key):
            raise ConfigError(
                f"signal {signal.label} asks the outside world, so a simulation needs its recording, the application "
                f"metric {key}; any daemon makes one, even a dry run, so simulate from that pool's metrics"
            )
        return SignalSource(signal.label, ReplayedSignal(signal.label, period))

    def _recorded_metrics(self, signals: list[SignalSet], trace: Trace) -> list[Sample]:
        """Application metrics, and the pool's own from before the start; after it, the simulation makes those."""
        wanted = [
            (s, metric)
            for each in signals
            for s in each.sources
            for metric in (*s.required_metrics, *s.signal.own_metrics())
        ]
        samples = []
        for source, metric in wanted:
            app = metric.type is MetricType.APP
            prefix = f"{source.app or self._pool.pool}," if app else pool_key(metric.name, self._pool)
            span = trace.times[0] - 60 * metric.minute_range, trace.times[-1] if app else trace.times[0] - 1
            for key in self._store.metric_keys(metric.type, prefix, *span) if app else [prefix]:
                samples += [Sample(metric.type, key, *point) for point in self._store.series(metric.type, key, *span)]
        return samples

    def _groups(self, settings: SimulationSettings) -> list[schema.SimulatedGroup]:
        if self._inputs.nodes:
            return [_node(text, number) for number, text in enumerate(self._inputs.nodes, 1)]
        if settings.groups:
            return list(settings.groups)
        if size := self._recorded_node:
            return [schema.SimulatedGroup(cpus=size.cpus, mem=size.mem, disk=size.disk, gpus=round(size.gpus))]
        raise ConfigError("nothing tells what a node is; pass --node cpus=8,mem=65536, or set simulation.groups")

    def _spot_prices(self, group: schema.SimulatedGroup) -> Prices | None:
        if group.spot_prices:
            self._price_files.append(Path(group.spot_prices))
            return read_spot_prices(Path(group.spot_prices), group.instance_type, group.zone)
        if group.price is not None or not (group.instance_type and group.zone):
            return None
        points = self._store.series(MetricType.METADATA, spot_price_key(group.instance_type, group.zone), 0, math.inf)
        if recorded := {float(time): value for time, value in points if isinstance(value, int | float)}:
            return Prices(recorded)
        self.notes.append(f"`clusterman collect` has recorded no spot price of {group.instance_type} in {group.zone}")
        return None

    def _machines(self, group: schema.SimulatedGroup, trace: Trace) -> Machines:
        if not (group.cpus or group.mem or group.disk or group.gpus):
            raise ConfigError(f"the nodes of {group.name} have no resources; give them cpus, mem, disk or gpus")
        prices = self._spot_prices(group)
        if prices:
            if prices.times[0] > trace.times[0] or prices.times[-1] < trace.times[-1] - 86400:
                known = f"{moment(prices.times[0])} to {moment(prices.times[-1])}"
                self.notes.append(f"the spot prices of {group.name} run from {known}; outside that, the nearest holds")
        else:
            prices = Prices({0: 1 if group.price is None else group.price})
            self.notes += ["no price is given, so a node-hour costs 1"] if group.price is None else []
        mean, stdev = self._inputs.join_delay or (group.join_seconds, group.join_stdev_seconds)
        if not (0 <= mean < 1e9 and 0 <= stdev < 1e9):
            raise ConfigError("--join-delay-params: takes a mean and a standard deviation in seconds, such as 300 30")
        return Machines(
            name=group.name,
            size=Resources(group.cpus, group.mem, group.disk, group.gpus),
            prices=prices,
            pods=group.pods,
            weight=group.weight,
            priority=group.priority,
            max_size=group.max_size,
            hourly_billing=group.billing == "hour",
            join_seconds=mean,
            join_stdev_seconds=stdev,
            interruptions_per_day=group.interruptions_per_day,
            launch_failure_share=group.launch_failure_share,
        )


def _completed(inputs: Inputs) -> Inputs:
    if inputs.more_files:
        if not inputs.metrics_files:
            raise ConfigError(f"{inputs.more_files[0]} needs a flag before it, such as --demand")
        return dataclasses.replace(inputs, metrics_files=[*inputs.metrics_files, *inputs.more_files])
    if not (inputs.cluster or inputs.demand or inputs.pods or inputs.prometheus or inputs.metrics_files):
        return dataclasses.replace(inputs, cluster=os.environ.get("CMAN_CLUSTER"))
    return inputs


def _node(text: str, number: int) -> schema.SimulatedGroup:
    pairs = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError(f"--node: {text!r:.60} should be like cpus=8,mem=65536,price=0.38")
    findings = Findings()
    given = {"name": f"group-{number}", **{key.strip().lower(): value.strip() for key, _, value in pairs}}
    values = Checker("--node", findings).document(given, schema.SimulatedGroup)
    findings.raise_errors()
    return msgspec.convert(values, schema.SimulatedGroup)


def _queries(texts: list[str]) -> dict[str, str]:
    queries = {name.strip(): query for name, _, query in (text.partition("=") for text in texts)}
    if not queries or not all(name in RESOURCES and query for name, query in queries.items()):
        raise ConfigError(f"--prometheus needs --query RESOURCE=EXPRESSION, for any of {', '.join(RESOURCES)}")
    return queries
