"""Demand over time. Each sample lasts until the next."""

import bisect
import itertools
import operator
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct, structs

from clusterman.core.metrics import MetricType, pool_key
from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.wording import count, duration, moment, some
from clusterman.errors import ConfigError
from clusterman.ports import Store
from clusterman.traces.columns import Conventions, Field
from clusterman.traces.dates import LATEST_TIME, read_times
from clusterman.traces.numbers import read_amounts
from clusterman.traces.table import Table
from clusterman.traces.units import CPU_UNITS, GPU_UNITS, SIZE_UNITS, TIME_UNITS

MAX_SAMPLES: Final = 2_000_000
RESOURCE_FIELDS: Final = {
    "cpus": Field(("cpus", "cpu", "cores", "vcpus", "vcpu"), CPU_UNITS),
    "mem": Field(("mem", "memory"), SIZE_UNITS),
    "disk": Field(("disk",), SIZE_UNITS),
    "gpus": Field(("gpus", "gpu", "numgpu"), GPU_UNITS),
}
_FIELDS: Final = {
    "time": Field(("timestamp", "time", "datetime", "date", "ts", "timestamputc", "timeutc"), TIME_UNITS),
    **RESOURCE_FIELDS,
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
        return [name for name in RESOURCES if any(map(operator.attrgetter(name), self.values))]

    def between(self, start: float | None, end: float | None) -> "Trace":
        first = self.times[0] if start is None else max(start, self.times[0])
        last = self.times[-1] if end is None else min(end, self.times[-1])
        if first >= last:
            span = f"{moment(self.times[0])} to {moment(self.times[-1])}"
            raise ConfigError(f"there is no demand in that span of time: the samples run from {span}")
        inside = slice(bisect.bisect_right(self.times, first), bisect.bisect_left(self.times, last))
        values = [self.at(first), *self.values[inside], self.at(last)]
        jobs = self.jobs and tuple(
            Job(max(job.arrival, first), job.seconds - max(first - job.arrival, 0), job.requests)
            for job in self.jobs
            if job.arrival < last and job.arrival + job.seconds >= first
        )
        return Trace([first, *self.times[inside], last], values, self.notes, jobs)


def trace_of(series: Mapping[str, Mapping[float, float]], origin: str) -> Trace:
    """Builds a trace from each resource's samples, which may be in any order."""
    times = sorted(dict.fromkeys(itertools.chain.from_iterable(series.values())))
    if len(times) < 2:
        raise ConfigError(f"{origin}: has {count(len(times), 'sample')} of demand; a simulation needs at least two")
    if not 0 <= times[0] <= times[-1] < LATEST_TIME:
        raise ConfigError(f"{origin}: has times outside the years 1970 to 3000")
    values, notes = list(map(Resources, *(_at_each(times, series.get(name, {})) for name in RESOURCES))), []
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


def _at_each(times: list[float], samples: Mapping[float, float]) -> Iterator[float]:
    """A time with no sample takes the previous one, or the first one if there is none before it."""
    value = samples[min(samples)] if samples else 0.0
    for time in times:
        value = samples.get(time, value)
        yield value


def read_demand(path: Path, conventions: Conventions) -> Trace:
    series, notes = _read_series(path, conventions)
    trace = trace_of(series, str(path))
    return structs.replace(trace, notes=(*notes, *trace.notes))


def _read_series(path: Path, conventions: Conventions) -> tuple[dict[str, dict[float, float]], list[str]]:
    table = Table(path, _FIELDS, conventions, MAX_SAMPLES)
    (times,) = read_times(table, "time")
    table.columns["time"].cells.clear()  # the text takes more memory than everything that is built from it
    series: dict[str, dict[float, float]] = {}
    for name in (name for name in RESOURCES if name in table.columns):
        samples = series[name] = {}
        for line, time, value in zip(table.lines, times, read_amounts(table, name), strict=True):
            if value is None:
                continue
            if time is None:
                raise table.error_at(line, "has no time")
            if samples.setdefault(time, value) != value:
                cells = table.columns[name].cells
                other = next(n for n, t, cell in zip(table.lines, times, cells, strict=True) if t == time and cell)
                raise table.error_at(
                    line,
                    f"{name} is {value:g}, but {samples[time]:g} at the same time on line {other}; a file holds one "
                    "pool's total, and local times need their UTC offset when the clocks go back",
                )
    notes = [f"{name} is blank in every row, and is read as 0" for name, samples in series.items() if not samples]
    columns = [table.columns[name].cells for name in series]
    if blank := [str(line) for line, *cells in zip(table.lines, *columns, strict=True) if not any(cells)]:
        notes.append(f"left out {count(len(blank), 'row')} with no demand: line {some(blank)}")
    return series, [*table.notes, *notes]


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


def recorded_allocation(store: Store, pool: PoolId, start: float, end: float) -> Trace:
    """Returns what the running pods requested."""
    series = {name: _numbers(store, MetricType.SYSTEM, f"{name}_allocated", pool, start, end) for name in RESOURCES}
    return trace_of(series, "the pool's metrics")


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
