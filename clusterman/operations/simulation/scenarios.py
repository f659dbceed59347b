"""Builds one scenario for each pool file in a request."""

import functools
import itertools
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
from clusterman.operations.simulation.groups import build_group, check_direct_groups, configured_groups, recorded_groups
from clusterman.operations.simulation.history import History, load_history
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.signals import SignalSet, SignalSource
from clusterman.signals.recorded import ReplayedSignal, recording_name
from clusterman.simulator.recorded import NAME as RECORDED_NAME
from clusterman.simulator.recorded import Recording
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
    recording: Recording | None = None  # what really ran, if the demand is that of a real pool


def load_scenarios(request: SimulationRequest, *, keep_oversized: bool = False) -> Scenarios:
    """With `keep_oversized`, pods that fit on none of the nodes stay in the demand, for other pools."""
    history = load_history(request, time.time())
    pool_files: Sequence[Path | None] = request.pool_configs or [history.pool_file]
    files = [request.demand, request.pods, history.service_file, *pool_files, *request.metrics_files]
    scenarios, notes, own_groups = [], list[str](), True
    for pool_file in pool_files:
        settings = load_simulation(history.pool, pool_file, history.service_file, request.overrides)
        notes += settings.warnings
        configured = configured_groups(request, settings)
        files += [Path(group.spot_prices) for group in configured if group.spot_prices]
        groups = tuple(build_group(group, request, history, notes) for group in configured)
        if len({group.name for group in groups}) < len(groups):
            raise ConfigError(f"{pool_file}: simulation.groups: each group needs a unique name")
        check_direct_groups(groups)
        own_groups &= not groups
        groups = groups or recorded_groups(request, history, notes)
        if not history.is_recorded:
            notes += check_scale(history.trace, [group.size for group in groups], request.conventions.units)
        trace = history.trace if keep_oversized and request.pods else _demand_for(groups, history.trace, notes)
        trace = trace.between(history.start, history.end)
        if trace.jobs is None and settings.policy.consolidation.enabled:
            notes.append("consolidation moves pods, and this demand has only totals; use --pods to simulate it")
        scenario = _scenario(settings, history, trace, groups, request.seed)
        if history.is_recorded and history.real_pool and not configured:
            scenario = structs.replace(scenario, real_sizes=history.real_pool.sizes(groups))
        scenarios.append(scenario)
    scenarios = _with_distinct_names(scenarios, pool_files)
    recording = _recording(history, scenarios[0], own_groups, notes)
    notes = list(dict.fromkeys([*(note for each in scenarios for note in each.trace.notes), *notes]))
    return Scenarios(scenarios, notes, [path for path in files if path], recording)


def _with_distinct_names(scenarios: list[Scenario], pool_files: Sequence[Path | None]) -> list[Scenario]:
    """Files with one name are told apart by as much of their paths as that takes."""
    paths, names = [path.absolute().parts if path else () for path in pool_files], [RECORDED_NAME]
    for scenario, parts in zip(scenarios, paths, strict=True):
        name = scenario.name
        if rivals := [p for s, p in zip(scenarios, paths, strict=True) if s.name == name and p != parts]:
            length = next(n for n in itertools.count(1) if all(parts[-n:] != rival[-n:] for rival in rivals))
            name = "/".join(parts[-length:])
        numbered = (f"{name} ({number})" for number in itertools.count(2))
        names.append(next(each for each in itertools.chain([name], numbered) if each not in names))
    return [structs.replace(scenario, name=name) for scenario, name in zip(scenarios, names[1:], strict=True)]


def _recording(history: History, scenario: Scenario, own_groups: bool, notes: list[str]) -> Recording | None:
    real = history.real_pool if history.is_recorded else None
    if real is None:
        return None
    if real.has_groups:
        recording = real.recording(scenario.trace, notes)
    else:
        recording = real.recording_by_weight(scenario.trace, scenario.groups[0]) if own_groups else None
    if recording:
        notes.append(
            "the recorded demand is totals, which fill the nodes of any group perfectly; real pods leave gaps, "
            "and some need a certain group, so expect a smaller saving than is simulated"
        )
    return recording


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
