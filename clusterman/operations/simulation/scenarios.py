"""Builds one scenario for each pool file in a request."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from clusterman.config.loading import load_simulation
from clusterman.config.settings import SignalSettings, SimulationSettings
from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.resources import RESOURCES, Resources
from clusterman.errors import ConfigError
from clusterman.operations.simulation.groups import build_group, check_direct_groups, configured_groups
from clusterman.operations.simulation.history import History, load_history
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.signals import SignalSet, SignalSource
from clusterman.signals.recorded import ReplayedSignal, recording_name
from clusterman.simulator.replay import NodeGroup, Scenario
from clusterman.traces.demand import Trace
from clusterman.traces.pods import without_oversized
from clusterman.traces.scale import check_scale
from clusterman.wiring.signals import build_signals


@dataclass(frozen=True)
class Scenarios:
    all: list[Scenario]
    notes: list[str]  # what was assumed or left out
    input_files: list[Path]


def load_scenarios(request: SimulationRequest) -> Scenarios:
    history = load_history(request, time.time())
    pool_files: Sequence[Path | None] = request.pool_configs or [history.pool_file]
    files = [request.demand, request.pods, history.service_file, *pool_files, *request.metrics_files]
    scenarios, notes = [], list[str]()
    for pool_file in pool_files:
        settings = load_simulation(history.pool, pool_file, history.service_file, request.overrides)
        notes += settings.warnings
        configured = configured_groups(request, settings, history)
        files += [Path(group.spot_prices) for group in configured if group.spot_prices]
        groups = tuple(build_group(group, request, history, notes) for group in configured)
        if len({group.name for group in groups}) < len(groups):
            raise ConfigError(f"{pool_file}: simulation.groups: each group needs a unique name")
        check_direct_groups(groups)
        if not history.is_recorded:
            notes += check_scale(history.trace, [group.size for group in groups], request.conventions.units)
        trace = _demand_for(groups, history.trace, notes).between(history.start, history.end)
        if trace.jobs is None and settings.policy.consolidation.enabled:
            notes.append("consolidation moves pods, and this demand has only totals; use --pods to simulate it")
        scenarios.append(_scenario(settings, history, trace, groups, request.seed))
    notes = list(dict.fromkeys([*(note for each in scenarios for note in each.trace.notes), *notes]))
    return Scenarios(scenarios, notes, [path for path in files if path])


def _demand_for(groups: Sequence[NodeGroup], trace: Trace, notes: list[str]) -> Trace:
    """Leaves out the demand that these groups could never serve."""
    if trace.jobs is not None:
        return without_oversized(trace, [group.size for group in groups])
    lacking = [name for name in trace.resources if not any(group.size[name] for group in groups)]
    if not lacking:
        return trace
    if lacking == trace.resources:
        raise ConfigError(f"the demand is for {' and '.join(lacking)}, and the nodes have none; add it to --node")
    notes.append(f"the nodes have no {' or '.join(lacking)}, so that demand is ignored; add it to --node")
    kept = Resources(*(0 if name in lacking else math.inf for name in RESOURCES))
    return structs.replace(trace, values=[value.capped(kept) for value in trace.values])


def _scenario(
    settings: SimulationSettings, history: History, trace: Trace, groups: tuple[NodeGroup, ...], seed: int
) -> Scenario:
    replayed = functools.partial(_replayed_signal, history, settings.period_seconds)
    signals = [build_signals(each, replayed) for each in (settings.signal, settings.default_signal) if each]
    return Scenario(
        name=settings.name,
        trace=trace,
        groups=groups,
        policy=settings.policy,
        period_seconds=settings.period_seconds,
        signal=signals[0] if settings.signal else None,
        default_signal=signals[-1],
        pool=history.pool,
        samples=_metrics_for(signals, history, trace),
        seed=seed,
    )


def _replayed_signal(history: History, period: float, signal: SignalSettings) -> SignalSource:
    key = f"{history.pool.pool},{recording_name(signal.label)}"
    if key not in history.store.metric_keys(MetricType.APP, key):
        raise ConfigError(
            f"signal {signal.label} queries an external service, so a simulation needs its recording, the application "
            f"metric {key}. Every daemon records it, even in a dry run; simulate from that pool's metrics"
        )
    return SignalSource(signal.label, ReplayedSignal(signal.label, period))


def _metrics_for(signals: Sequence[SignalSet], history: History, trace: Trace) -> list[Sample]:
    """Returns the recorded metrics that the signals read.

    The pool's own metrics stop before the start, because from then on the simulation writes them.
    """
    store, pool, samples = history.store, history.pool, []
    for source in (source for each in signals for source in each.sources):
        for metric in (*source.required_metrics, *source.signal.own_metrics()):
            start = trace.times[0] - 60 * metric.minute_range
            if metric.type is MetricType.APP:
                end = trace.times[-1]
                keys = store.metric_keys(metric.type, f"{source.app or pool.pool},", start, end)
            else:
                end, keys = trace.times[0] - 1, [pool_key(metric.name, pool)]
            for key in keys:
                samples += [Sample(metric.type, key, *point) for point in store.series(metric.type, key, start, end)]
    return samples
