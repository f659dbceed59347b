"""Repairs a pool's memory after a store outage, or after the clock was wrong."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct, structs

from clusterman.core.memory import GroupMemory, Memory, Recycling
from clusterman.core.policy import Policy
from clusterman.core.record import MANUAL, Record

_S = TypeVar("_S", bound=Struct)
_Peaks = tuple[tuple[float, float], ...]


def merged(one: Memory, other: Memory) -> Memory:
    """Combines two memories, each of which may know something that the other does not.

    The newer one says what the pool looked like. Whatever restricts removals is taken from both.
    """
    older, newer = sorted((one, other), key=lambda memory: memory.observed_at or 0)
    missed_marks = bool(older.recycling.marks.keys() - newer.recycling.marks.keys())
    groups = {**older.groups, **newer.groups}
    for name in older.groups.keys() & newer.groups.keys():
        groups[name] = _merged_group(older.groups[name], newer.groups[name], missed_marks=missed_marks)
    return structs.replace(
        _filled(newer, older, Memory()),
        joined=older.joined | newer.joined,
        absences={
            instance: structs.replace(absence, had_joined=True, saw_launch=False)
            if instance in older.joined
            else structs.replace(older.absences.get(instance, absence), since=absence.since)
            for instance, absence in newer.absences.items()
        },
        starting=newer.starting - (older.joined - older.starting),
        leaving=older.leaving | newer.leaving,
        ended=_latest(older.ended, newer.ended),
        drain_backoffs=_latest(older.drain_backoffs, newer.drain_backoffs),
        drains={**older.drains, **newer.drains},
        evicted={**older.evicted, **newer.evicted},
        refusals={**older.refusals, **newer.refusals},
        peaks=falling((*older.peaks, *newer.peaks)),
        added=newer.added,
        # A process that could not read the store took the times from the nodes, with a clock that may be wrong.
        unhealthy={
            instance: min(record, older.unhealthy[instance], key=lambda each: each.seconds - each.excused)
            for instance, record in newer.unhealthy.items()
            if instance in older.unhealthy
        },
        launches=newer.launches.merged_with(older.launches),
        groups=groups,
        trials={**newer.trials, **{pod: trial for pod, trial in older.trials.items() if trial.futile_at}},
        rejections=tuple({each.uid: each for each in (*newer.rejections, *older.rejections)}.values()),
        recycling=Recycling(
            marks={**older.recycling.marks, **newer.recycling.marks},
            campaigns={**older.recycling.campaigns, **newer.recycling.campaigns},
            passed_over={**older.recycling.passed_over, **newer.recycling.passed_over},
        ),
    )


def replayed(memory: Memory, records: Iterable[Record], policy: Policy) -> Memory:
    """Adds what these cycles learned, according to their records. The records are in order, oldest first."""
    for record in records:
        known = memory.ended.keys() | {i for i, until in memory.drain_backoffs.items() if until > record.timestamp}
        memory = memory.after([outcome for outcome in record.outcomes if outcome.subject not in known], policy)
        groups = dict(memory.groups)
        for change in record.groups:
            if change.shield:
                group = groups.get(change.id, GroupMemory())
                protected = tuple(sorted({*group.shielded, *change.shield}))
                groups[change.id] = structs.replace(group, shielded=protected, shielded_at=record.timestamp)
        peaks = memory.peaks
        if policy.scale_down_delay_seconds and record.wanted_target is not None and record.signal != MANUAL:
            peaks = falling((*peaks, (record.timestamp, record.wanted_target)))
        memory = structs.replace(memory, groups=groups, peaks=peaks)
    return memory


def rewound(memory: Memory, now: float) -> Memory:
    """If the memory was written by a clock that was ahead, returns it as if it had been written now."""
    written = memory.observed_at
    if written is None or written <= now:
        return memory

    def deadline(until: float) -> float:
        return min(until, now + max(until - written, 0))

    def past(value: _S, field: str) -> _S:
        return structs.replace(value, **{field: now}) if (getattr(value, field) or 0) > now else value

    memory = memory.with_times(past=lambda time: min(time, now), future=deadline)
    return structs.replace(
        memory,
        peaks=falling(memory.peaks),
        trials={pod: past(trial, "refused_through") for pod, trial in memory.trials.items()},
        rejections=tuple(past(rejection, "time") for rejection in memory.rejections),
    )


def falling(peaks: Iterable[tuple[float, float]]) -> _Peaks:
    """Returns the peaks that are higher than every later one, oldest first."""
    kept: list[tuple[float, float]] = []
    for peak in sorted(peaks, reverse=True):
        if not kept or peak[1] > kept[-1][1]:
            kept.append(peak)
    return tuple(reversed(kept))


def _merged_group(older: GroupMemory, newer: GroupMemory, *, missed_marks: bool) -> GroupMemory:
    return structs.replace(
        _filled(newer, older, GroupMemory()),
        templates=newer.templates or (older.templates if newer.recipe in (older.recipe, "") else ()),
        unfilled_since=newer.unfilled_since,
        fulfilled=newer.fulfilled,
        desired=newer.desired,
        backoff=max(filter(None, (older.backoff, newer.backoff)), key=lambda backoff: backoff.until, default=None),
        shielded=tuple(sorted({*older.shielded, *newer.shielded})),
        unavailable={**older.unavailable, **newer.unavailable},
        shielded_at=max(older.shielded_at, newer.shielded_at),
        # A target that counted the marked nodes would make them look newly stale, and they would be replaced twice.
        target=older.target if missed_marks or newer.target is None else newer.target,
    )


def _filled(newer: _S, older: _S, empty: _S) -> _S:
    """Returns `newer`, with `older`'s value for each field that it has not set."""
    unset = (name for name in newer.__struct_fields__ if getattr(newer, name) == getattr(empty, name))
    return structs.replace(newer, **{name: getattr(older, name) for name in unset})


def _latest(one: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    return {key: max(one.get(key, 0), other.get(key, 0)) for key in (*one, *other)}
