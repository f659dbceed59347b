"""The status page at `/`, which shows the last day of the pool's decisions."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Final, NamedTuple

from clusterman.core.plan import ALERTS, REPLACEMENT_NOTES
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, PoolId, Record
from clusterman.core.wording import duration, hourly, money, some
from clusterman.errors import StorageError
from clusterman.history import records_backwards
from clusterman.pages.chart import Chart, time_axis, value_axis
from clusterman.pages.rendering import render
from clusterman.ports import Store

_DAY: Final = 86400
_MAX_POINTS: Final = 5000
_MAX_DECISIONS: Final = 30
_MAX_ROWS: Final = 20


class _Point(NamedTuple):
    time: float
    demand: float
    target: float
    capacity: float


class _Decision(NamedTuple):
    time: str
    headline: str
    details: list[tuple[str, bool]]  # each message, and whether it reports a problem


class Page:
    """Reads the store only when the page is requested, and then only the new records."""

    def __init__(self, pool: PoolId, store: Store, *, dry_run: bool) -> None:
        self._pool, self._store, self._dry_run = pool, store, dry_run
        self._lock = threading.Lock()
        self._points: deque[_Point] = deque(maxlen=_MAX_POINTS)
        self._decisions: deque[Record] = deque(maxlen=_MAX_DECISIONS)
        self._latest: Record | None = None
        self._read_to = 0.0

    def render(self) -> str:
        now, error = time.time(), ""
        with self._lock:
            try:
                self._read_new_records(now)
            except StorageError as failure:
                error = str(failure)
            content = self._content(self._latest, now) if self._latest else {"decisions": []}
        return render("status.html", title=f"{self._pool.cluster}/{self._pool.pool}", error=error, **content)

    def _read_new_records(self, now: float) -> None:
        if self._latest and self._latest.timestamp > now:
            # The clock was ahead, so start again.
            self._latest, self._read_to = None, 0.0
            self._points.clear()
            self._decisions.clear()
        points, decisions, latest = list[_Point](), list[Record](), None
        for record in records_backwards(self._store, max(self._read_to, now - _DAY), now):
            if record.dry_run != self._dry_run:
                continue
            latest = latest or record
            if record.eventful and len(decisions) < _MAX_DECISIONS:
                decisions.append(record)
            if record.applied_target is not None:
                demand = max(
                    (row.requested / row.per_weight for row in record.usage if row.per_weight), default=math.nan
                )
                points.append(_Point(record.timestamp, demand, record.applied_target, record.joined_capacity or 0))
            if len(points) == _MAX_POINTS:
                break
        if latest:
            self._latest, self._read_to = latest, math.nextafter(latest.timestamp, math.inf)
        self._points.extend(reversed(points))
        self._decisions.extend(reversed(decisions))

    def _content(self, latest: Record, now: float) -> dict[str, object]:
        notes = ["Dry run: nothing is changed."] if latest.dry_run else []
        notes += [reason.message for reason in latest.reasons if reason.code == ReasonCode.PAUSED]
        points = [point for point in self._points if point.time >= now - _DAY]
        earlier = [record for record in reversed(self._decisions) if record is not latest]
        return {
            "age": duration(now - latest.timestamp),
            "notes": notes,
            "chart": _chart(points, now) if points else None,
            "groups": [
                (g.id, f"{g.current_target:,}", f"{g.target:,}", "launches directly" if g.direct else f"{g.desired:,}")
                for g in latest.groups
            ],
            **_costs(latest),
            "pending": [(some(p.pods, 3, p.count), p.reason.message) for p in latest.pending[:_MAX_ROWS]],
            "decisions": [_decision(record) for record in (latest, *earlier)],
        }


def _costs(record: Record) -> dict[str, object]:
    cost, estimated, nodes = record.hourly_cost, record.estimated_prices, []
    if replacement := record.replacement:
        nodes += [(f"old: {old.node}", old.type, money(old.price)) for old in replacement.old[:_MAX_ROWS]]
        nodes += [(f"new: {new.place}", new.type, money(new.price)) for new in replacement.new[:_MAX_ROWS]]
    return {
        "cost": None if cost is None else hourly(cost, record.unpriced_instances, estimated),
        "replacement": next((reason.message for reason in record.reasons if reason.code in REPLACEMENT_NOTES), ""),
        "replaced": nodes,
        "expensive": [(node.node, node.cost(estimated), node.message) for node in record.expensive],
    }


def _decision(record: Record) -> _Decision:
    details = [(reason.message, reason.code in ALERTS | FAILURES) for reason in record.reasons]
    details += [(outcome.message, outcome.failed) for outcome in record.outcomes]
    return _Decision(record.time, record.headline, details[:_MAX_ROWS])


def _chart(points: Sequence[_Point], now: float) -> Chart:
    highest = max(1, *(value for point in points for value in point[1:] if not math.isnan(value)))
    chart = Chart(
        "Demand, target and capacity, in weight",
        time_axis(points[0].time, max(now, points[0].time + 1)),
        value_axis(0, highest * 1.2),
        legend=[("demand", "requested"), ("target", "target"), ("capacity", "joined capacity")],
    )
    chart.steps("capacity", [(point.time, point.capacity) for point in points], filled=True)
    chart.steps("target", [(point.time, point.target) for point in points])
    chart.steps("demand", [(point.time, point.demand) for point in points if not math.isnan(point.demand)])
    return chart
