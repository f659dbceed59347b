"""Demand over time. Each sample lasts until the next."""

import bisect
import itertools
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct, structs

from clusterman.core.metrics import MetricType, pool_key
from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.wording import count, duration, moment
from clusterman.errors import ConfigError
from clusterman.ports import Store
from clusterman.traces.table import Conventions, Table

LATEST_TIME: Final = 2**35
_COLUMNS: Final = {
    "time": ("timestamp", "time", "datetime", "date", "ts", "timestamputc", "timeutc"),
    "cpus": ("cpus", "cpu", "cores", "vcpus"),
    "mem": ("mem", "memory", "memmb", "memorymb"),
    "disk": ("disk", "diskmb"),
    "gpus": ("gpus", "gpu"),
}


class Job(Struct, frozen=True):
    arrival: float
    seconds: float
    requests: Resources


class Trace(Struct, frozen=True):
    times: list[float]
    values: list[Resources]
    notes: tuple[str, ...] = ()
    jobs: tuple[Job, ...] | None = None  # for a pod trace, whose `values` are what would run if no pod waited

    def at(self, time: float) -> Resources:
        return self.values[max(bisect.bisect_right(self.times, time) - 1, 0)]

    @property
    def resources(self) -> list[str]:
        return [name for name in RESOURCES if any(value[name] for value in self.values)]

    def between(self, start: float | None, end: float | None) -> "Trace":
        first = self.times[0] if start is None else max(start, self.times[0])
        last = self.times[-1] if end is None else min(end, self.times[-1])
        if first >= last:
            span = f"{moment(self.times[0])} to {moment(self.times[-1])}"
            raise ConfigError(f"there is no demand in that span of time: the samples run from {span}")
        times = [first, *(time for time in self.times if first < time < last), last]
        jobs = self.jobs and tuple(
            Job(max(job.arrival, first), job.seconds - max(first - job.arrival, 0), job.requests)
            for job in self.jobs
            if job.arrival < last and job.arrival + job.seconds >= first
        )
        return Trace(times, [self.at(time) for time in times], self.notes, jobs)


def trace_of(series: Mapping[str, Mapping[float, float]], origin: str) -> Trace:
    """Builds a trace from each resource's samples, which may be in any order."""
    times = sorted({time for samples in series.values() for time in samples})
    if len(times) < 2:
        raise ConfigError(f"{origin}: has {count(len(times), 'sample')} of demand; a simulation needs at least two")
    if not 0 <= times[0] <= times[-1] < LATEST_TIME:
        raise ConfigError(f"{origin}: has times outside the years 1970 to 3000")
    held = {name: samples[min(samples)] for name, samples in series.items() if samples}
    values, notes = [], []
    for time in times:
        for name in held:
            held[name] = series[name].get(time, held[name])
        values.append(Resources(**held))
    steps = [later - earlier for earlier, later in itertools.pairwise(times)]
    usual = statistics.median(steps)
    if gaps := [(step, time) for step, time in zip(steps, times, strict=False) if step > 1.75 * usual]:
        longest, after = max(gaps)
        notes.append(f"the demand has {count(len(gaps), 'gap')}, the longest {duration(longest)} after {moment(after)}")
    notes += [
        f"{name} is missing at {count(len(times) - len(s), 'time')}"
        for name, s in series.items()
        if 0 < len(s) < len(times)
    ]
    return Trace(times, values, tuple(f"{note}; the previous sample is used" for note in notes))


def read_demand(path: Path, conventions: Conventions) -> Trace:
    table = Table(path, _COLUMNS, conventions)
    times = table.times("time")
    series: dict[str, dict[float, float]] = {}
    for name in filter(table.__contains__, RESOURCES):
        samples, lines = series.setdefault(name, {}), dict[float, int]()
        for line, time, value in zip(table.lines, times, table.numbers(name), strict=True):
            if value is None:
                continue
            if time is None:
                raise table.error_at(line, "has no time")
            if samples.setdefault(time, value) != value:
                raise table.error_at(
                    line, f"{name} is {value:g}, but {samples[time]:g} at the same time on line {lines[time]}"
                )
            lines.setdefault(time, line)
    trace = trace_of(series, str(path))
    return structs.replace(trace, notes=table.notes + trace.notes)


def recorded_demand(store: Store, pool: PoolId, start: float, end: float, origin: str) -> Trace:
    """Returns what was allocated, plus what was pending."""
    series = {}
    for name in RESOURCES:
        allocated, pending = (
            _numbers(store, MetricType.SYSTEM, f"{name}_{state}", pool, start, end)
            for state in ("allocated", "pending")
        )
        series[name] = {time: value + pending.get(time, 0) for time, value in allocated.items()}
    if not any(series.values()):
        raise ConfigError(
            f"{origin}: has no {pool_key('cpus_allocated', pool)} in that time; check the pool and --start-time"
        )
    return trace_of(series, origin)


def recorded_node(store: Store, pool: PoolId, start: float, end: float) -> Resources | None:
    """Returns the resources per unit of weight, at the last time when the pool had nodes."""
    weights = _numbers(store, MetricType.METADATA, "non_orphan_fulfilled_capacity", pool, start, end)
    time = max((time for time, weight in weights.items() if weight), default=None)
    if time is None:
        return None
    totals = (
        _numbers(store, MetricType.METADATA, f"{name}_total", pool, time, time).get(time, 0) for name in RESOURCES
    )
    return Resources(*totals) * (1 / weights[time])


def _numbers(store: Store, kind: MetricType, name: str, pool: PoolId, start: float, end: float) -> dict[float, float]:
    points = store.series(kind, pool_key(name, pool), start, end)
    return {time: value for time, value in points if isinstance(value, int | float)}
