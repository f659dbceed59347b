"""The status page at `/`, which shows a pool's state and the last day of its decisions."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Final, NamedTuple

from clusterman.core.plan import REPLACEMENT_NOTES, Action, GroupChange, Outcome, Result
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Pause, in_force
from clusterman.core.wording import count, duration, money, some
from clusterman.daemon.recent import (
    DAY,
    MAX_CYCLES,
    MAX_ROWS,
    PROBLEMS,
    Cycle,
    Recent,
    decision_of,
    open_drains,
    standing_failures,
    without_repeats,
)
from clusterman.errors import StorageError
from clusterman.history import records_backwards
from clusterman.pages.chart import Chart, time_axis, value_axis
from clusterman.pages.rendering import render
from clusterman.ports import Store

_MAX_DECISIONS: Final = 30
_FAILURE_SHOWN_SECONDS: Final = 300
_PODS_ON_THEIR_WAY: Final = (
    ReasonCode.POD_HAS_ROOM,
    ReasonCode.POD_AWAITS_NODE,
    ReasonCode.POD_NEEDS_NODE,
    ReasonCode.POD_IGNORED,
)


class Live(NamedTuple):
    """What only the running process knows."""

    problems: Sequence[str] = ()
    notes: Sequence[str] = ()


class _Table(NamedTuple):
    rows: list[tuple[str, ...]]
    hidden: int = 0


class Page:
    """The daemon hands it each record, so it stays current while the store fails.

    The store adds what other processes recorded. It is read only when the page is requested.
    """

    def __init__(self, pool: PoolId, store: Store, *, dry_run: bool, live: Callable[[], Live] = Live) -> None:
        self._pool, self._store, self._dry_run, self._live = pool, store, dry_run, live
        self._lock = threading.Lock()  # never held while the store is read, because the main loop takes it
        self._reading = threading.Lock()
        self._recent, self._read_to = Recent(), 0.0
        self._pause: tuple[float, Pause | None] = 0.0, None  # when it was read, and what was read
        self._store_error = ""

    def add(self, record: Record) -> None:
        with self._lock:
            self._start_again_if_ahead(record.timestamp)
            self._recent.add(record)

    def render(self) -> str:
        with self._lock:
            self._start_again_if_ahead(time.time())
        if self._reading.acquire(blocking=False):
            try:
                self._read_store(time.time())
                self._store_error = ""
            except StorageError as failure:
                self._store_error = str(failure)
            finally:
                self._reading.release()
        with self._lock:
            now, latest, observed = time.time(), self._recent.latest, self._recent.observed
            cycles = self._recent.cycles(now)
        live, failures = self._live(), standing_failures(cycles, now - _FAILURE_SHOWN_SECONDS)
        problems = [*live.problems, self._store_error]
        problems += [reason.message for reason in latest.reasons if reason.code in PROBLEMS] if latest else []
        problems += [f"{outcome.message} ({duration(now - outcome.time)} ago)" for outcome in failures]
        notes = [*["Dry run: nothing is changed."] * self._dry_run, self._pause_note(observed, now), *live.notes]
        if observed and observed is not latest:
            notes.append(f"The pool was last read {duration(now - observed.timestamp)} ago. The figures are from then.")
        history = [cycle.decision for cycle in cycles if cycle.decision and latest and cycle.time != latest.timestamp]
        decisions = without_repeats([*history, decision_of(latest)]) if latest else []
        return render(
            "status.html",
            title=f"{self._pool.cluster}/{self._pool.pool}",
            age=latest and duration(now - latest.timestamp),
            problems=_table((problem,) for problem in dict.fromkeys(problems) if problem),
            notes=[note for note in notes if note],
            chart=_chart(cycles, now),
            state=_state(observed, cycles, failures, now) if observed else None,
            decisions=decisions[:_MAX_DECISIONS],
            hidden_decisions=max(len(decisions) - _MAX_DECISIONS, 0),
        )

    def _start_again_if_ahead(self, now: float) -> None:
        """Otherwise records from a time when the clock was ahead would stay the latest."""
        if (latest := self._recent.latest) and latest.timestamp > now + _FAILURE_SHOWN_SECONDS:
            self._recent, self._read_to, self._pause = Recent(), 0.0, (0.0, None)

    def _read_store(self, now: float) -> None:
        self._pause = now, self._store.pause(now)
        records = records_backwards(self._store, max(self._read_to, now - DAY), now)
        read_to = self._read_to
        for record in islice((record for record in records if record.dry_run == self._dry_run), MAX_CYCLES):
            read_to = max(read_to, math.nextafter(record.timestamp, math.inf))
            with self._lock:
                self._recent.add(record)
        self._read_to = read_to

    def _pause_note(self, observed: Record | None, now: float) -> str:
        read_at, pause = self._pause
        if self._store_error and observed and observed.timestamp > read_at:
            return next((reason.message for reason in observed.reasons if reason.code == ReasonCode.PAUSED), "")
        return f"the pool is {pause}" if in_force(pause, now) else ""


def _table(rows: Iterable[tuple[str, ...]]) -> _Table:
    listed = list(rows)
    return _Table(listed[:MAX_ROWS], max(len(listed) - MAX_ROWS, 0))


def _state(record: Record, cycles: Sequence[Cycle], failures: Sequence[Outcome], now: float) -> dict[str, object]:
    drains = [
        (
            drain.name,
            drain.group,
            drain.cause or "it began before the recorded history",
            "not started" if record.dry_run else duration(now - drain.since) + ", waiting" * drain.waits,
            f"{drain.pods:,}",
        )
        for drain in open_drains([c for c in cycles if c.time == record.timestamp] if record.dry_run else cycles)
    ]
    later = [o for cycle in cycles for o in cycle.outcomes if o.time >= record.timestamp and o.result is Result.DONE]
    resizes = {o.subject: o for o in (*failures, *later) if o.action is Action.RESIZE}
    pending = sorted(record.pending, key=lambda report: report.reason.code in _PODS_ON_THEIR_WAY)
    replaced = []
    if replacement := record.replacement:
        replaced += [(f"old: {old.node}", old.type, money(old.price)) for old in replacement.old]
        replaced += [(f"new: {new.place}", new.type, money(new.price)) for new in replacement.new]
    return {
        "tiles": list(_tiles(record, len(drains))),
        "dry_run": record.dry_run,
        "groups": _Table([_group(record, group, resizes.get(group.id)) for group in record.groups]),
        "drains": _table(drains),
        "replacement": next((reason.message for reason in record.reasons if reason.code in REPLACEMENT_NOTES), ""),
        "replaced": _table(replaced),
        "expensive": _table((n.node, n.cost(record.estimated_prices), n.message) for n in record.expensive),
        "due": _table((node.node, node.message) for node in record.disruption.nodes),
        "pending": _table((some(report.pods, 3, report.count), report.reason.message) for report in pending),
    }


def _tiles(record: Record, drains: int) -> Iterator[tuple[str, str, str]]:
    yield "Joined capacity", f"{record.joined_capacity or 0:,}", f"the target is {record.applied_target:,}"
    if record.hourly_cost is not None:
        remarks = ["estimated"] * record.estimated_prices
        if record.unpriced_instances:
            remarks.append(f"without {count(record.unpriced_instances, 'instance')} of unknown price")
        yield "Hourly cost", money(record.hourly_cost), ", ".join(remarks)
    stuck = sum(report.count for report in record.pending if report.reason.code not in _PODS_ON_THEIR_WAY)
    total = sum(report.count for report in record.pending)
    yield "Pending pods", f"{total:,}", f"{stuck:,} with no node on the way" if stuck else ""
    yield "Planned removals" if record.dry_run else "Removals under way", f"{drains:,}", ""


def _group(record: Record, group: GroupChange, resize: Outcome | None) -> tuple[str, ...]:
    """The desired capacity is the cloud's own, so a planned one is shown only once the cloud has accepted it."""
    desired, change = group.current_desired, ""
    if resize and not resize.failed:
        desired, change = group.desired, f"changed from {group.current_desired:,}"
    elif resize:
        change = resize.message
    elif group.desired != group.current_desired and not group.direct:
        change = f"{'would be set' if record.dry_run else 'not yet set'} to {group.desired:,}"
    return group.id, f"{group.target:,}", "launches directly" if group.direct else f"{desired:,}", change


def _chart(cycles: Sequence[Cycle], now: float) -> Chart | None:
    points = [(cycle.time, cycle.point) for cycle in cycles if cycle.point]
    if not points:
        return None
    highest = max(1, *(value for _, point in points for value in point if not math.isnan(value)))
    chart = Chart(
        "Demand, target and capacity, in weight",
        time_axis(points[0][0], max(now, points[0][0] + 1)),
        value_axis(0, highest * 1.2),
        legend=[("demand", "requested"), ("target", "target"), ("capacity", "joined capacity")],
        height=190,
    )
    chart.steps("capacity", [(time, point.capacity) for time, point in points], filled=True)
    chart.steps("target", [(time, point.target) for time, point in points])
    chart.steps("demand", [(time, point.demand) for time, point in points if not math.isnan(point.demand)])
    return chart
