"""A pod trace: one row for each pod, with its arrival, its duration or end, and its requests."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from clusterman.core.resources import MB, Resources
from clusterman.core.wording import count
from clusterman.errors import ConfigError
from clusterman.traces.demand import LATEST_TIME, Job, Trace
from clusterman.traces.table import Conventions, Table

_COLUMNS: Final = {
    "arrival": ("arrival", "arrivaltime", "creationtime", "created", "start", "starttime", "timestamp", "time"),
    "duration": ("duration", "durationseconds", "seconds"),
    "end": ("end", "endtime", "deletiontime"),
    "cpus": ("cpus", "cpu"),
    "cpu_milli": ("cpumilli",),
    "mem": ("mem", "memory", "memmb"),
    "memory_mib": ("memorymib",),
    "disk": ("disk",),
    "gpus": ("gpus", "gpu", "numgpu"),
}


def read_pods(path: Path, conventions: Conventions) -> Trace:
    table = Table(path, _COLUMNS, conventions)
    if "duration" not in table and "end" not in table:
        raise ConfigError(f"{path}: needs a column called duration (in seconds) or end")

    if not any(name in table for name in list(_COLUMNS)[3:]):
        raise ConfigError(f"{path}: needs a column of requests, called one of {', '.join(list(_COLUMNS)[3:])}")

    def amounts(*columns: tuple[str, float]) -> list[float]:
        name, unit = next((column for column in columns if column[0] in table), ("", 0))
        return [(number or 0) * unit for number in table.numbers(name)] if name else [0.0] * len(table.lines)

    cpus, mem = amounts(("cpus", 1), ("cpu_milli", 0.001)), amounts(("mem", 1), ("memory_mib", 2**20 / MB))
    requests = map(Resources, cpus, mem, amounts(("disk", 1)), amounts(("gpus", 1)))
    lengths = table.numbers("duration") if "duration" in table else table.times("end")
    jobs = []
    for line, arrival, length, request in zip(table.lines, table.times("arrival"), lengths, requests, strict=True):
        if arrival is None or length is None:
            raise table.error_at(line, "needs an arrival, and a duration or an end")
        seconds = length if "duration" in table else length - arrival
        if seconds < 0 or arrival + seconds > LATEST_TIME:
            raise table.error_at(
                line, "the pod ends before it arrives" if seconds < 0 else "the pod ends after the year 3000"
            )
        if request.gpus % 1:
            raise table.error_at(line, f"gpus is {request.gpus:g}; a pod asks for whole GPUs")
        jobs.append(Job(arrival, seconds, request))
    blanks = {name: table.numbers(name).count(None) for name in list(_COLUMNS)[3:] if name in table}
    return trace_of_jobs(
        jobs,
        table.notes
        + tuple(f"{name} is blank for {count(n, 'pod')}, and taken as 0" for name, n in blanks.items() if n),
    )


def trace_of_jobs(jobs: Sequence[Job], notes: tuple[str, ...] = ()) -> Trace:
    changes: defaultdict[float, Resources] = defaultdict(Resources)
    ordered = sorted(
        jobs, key=lambda job: (job.arrival, job.seconds, job.requests.cpus, job.requests.mem, job.requests.gpus)
    )
    for job in ordered:
        changes[job.arrival] += job.requests
        changes[job.arrival + job.seconds] -= job.requests
    times, values, level = sorted(changes), [], Resources()
    for time in times:
        level += changes[time]
        values.append(
            Resources(*(max(round(amount, 4), 0.0) for amount in (level.cpus, level.mem, level.disk, level.gpus)))
        )
    return Trace(times, values, notes, tuple(ordered))


def without_oversized(trace: Trace, sizes: Sequence[Resources]) -> Trace:
    """Leaves out the pods that fit on no node, because they would count as unmet with any settings."""
    jobs = [job for job in trace.jobs or () if any(not size.short_of(job.requests) for size in sizes)]
    if not jobs:
        raise ConfigError("no pod of the trace fits any node; give --node every resource that the pods request")
    left_out = len(trace.jobs or ()) - len(jobs)
    return (
        trace_of_jobs(jobs, (*trace.notes, f"left out {count(left_out, 'pod')} that no node could hold"))
        if left_out
        else trace
    )
