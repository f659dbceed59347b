"""A pod trace: one row for each pod, with its arrival, its duration or end, and its requests."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from clusterman.core.resources import RESOURCES, Resources
from clusterman.core.wording import count
from clusterman.errors import ConfigError
from clusterman.traces.columns import Conventions, Field
from clusterman.traces.dates import LATEST_TIME, read_times
from clusterman.traces.demand import RESOURCE_FIELDS, Job, Trace
from clusterman.traces.numbers import read_amounts, read_durations
from clusterman.traces.table import Table
from clusterman.traces.units import DURATION_UNITS, TIME_UNITS

MAX_PODS: Final = 500_000
_FIELDS: Final = {
    "arrival": Field(
        ("arrival", "arrivaltime", "creationtime", "created", "start", "starttime", "timestamp", "time"), TIME_UNITS
    ),
    "duration": Field(("duration", "seconds"), DURATION_UNITS),
    "end": Field(("end", "endtime", "deletiontime"), TIME_UNITS),
    **RESOURCE_FIELDS,
}


def read_pods(path: Path, conventions: Conventions) -> Trace:
    table = Table(path, _FIELDS, conventions, MAX_PODS)
    if "duration" not in table.columns and "end" not in table.columns:
        raise table.missing("duration", "end")
    if not any(name in table.columns for name in RESOURCES):
        raise table.missing(*RESOURCES)
    notes = list(table.notes)
    requests = _read_requests(table, notes)
    spans = _read_spans(table)
    last = max(arrival + (seconds or 0) for arrival, seconds in spans)
    if unfinished := sum(seconds is None for _, seconds in spans):
        notes.append(f"the end is blank for {count(unfinished, 'pod')}, which will run until the trace ends")
    jobs = [
        Job(arrival, last - arrival if seconds is None else seconds, request)
        for (arrival, seconds), request in zip(spans, requests, strict=True)
    ]
    return trace_of_jobs(jobs, tuple(notes))


def _read_requests(table: Table, notes: list[str]) -> list[Resources]:
    columns = []
    for name in RESOURCES:
        amounts = read_amounts(table, name) if name in table.columns else [0.0] * len(table.lines)
        if blanks := sum(amount is None for amount in amounts):
            notes.append(f"{name} is blank for {count(blanks, 'pod')}, and taken as 0")
        columns.append([amount or 0.0 for amount in amounts])
    requests = list(map(Resources, *columns))
    for line, request in zip(table.lines, requests, strict=True):
        if request.gpus % 1:
            raise table.error_at(line, f"gpus is {request.gpus:g}; a pod must request whole GPUs")
    return requests


def _read_spans(table: Table) -> list[tuple[float, float | None]]:
    """Returns each pod's arrival and how long it runs, which is None if it was still running."""
    blank: list[float | None] = [None] * len(table.lines)
    durations = read_durations(table, "duration") if "duration" in table.columns else blank
    # A duration wins over an end, since the time from arrival to end may include waiting.
    if "end" in table.columns and None in durations:
        arrivals, ends = read_times(table, "arrival", "end")
    else:
        arrivals, ends = read_times(table, "arrival")[0], blank
    spans = []
    for line, arrival, seconds, end in zip(table.lines, arrivals, durations, ends, strict=True):
        if arrival is None:
            raise table.error_at(line, "has no arrival")
        if seconds is None and end is not None:
            seconds = end - arrival
        if seconds is not None and seconds < 0:
            raise table.error_at(line, "the pod ends before it arrives")
        if arrival + (seconds or 0) > LATEST_TIME:
            raise table.error_at(line, "the pod ends after the year 3000; see --unit duration=UNIT")
        spans.append((arrival, seconds))
    return spans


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
        raise ConfigError(
            "no pod of the trace fits any node; give --node every resource that the pods request, and check the units"
        )
    left_out = len(trace.jobs or ()) - len(jobs)
    return (
        trace_of_jobs(jobs, (*trace.notes, f"left out {count(left_out, 'pod')} that no node could hold"))
        if left_out
        else trace
    )
