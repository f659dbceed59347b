"""The page at `/`: a day of the pool's decisions. It has no script, and every name in it is escaped."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from html import escape
from typing import Final, NamedTuple

from clusterman.core.plan import ALERTS
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, PoolId, Record
from clusterman.core.wording import duration, figure, moment, some
from clusterman.errors import StorageError
from clusterman.history import records_backwards
from clusterman.ports import Store

_DAY: Final = 86400
_MOST_POINTS: Final = 5000
_MOST_DECISIONS: Final = 30
_WIDTH, _HEIGHT, _LEFT, _BOTTOM = 1000, 260, 48, 236
_STYLE: Final = """
body { font: 15px/1.4 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 1000px; margin: 24px auto;
  padding: 0 16px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 16px; margin: 24px 0 4px } p { margin: 4px 0; color: #566270 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { padding: 4px 16px 4px 0; text-align: left; vertical-align: top; border-bottom: 1px solid #e3e7eb }
th, time { overflow-wrap: normal } time { white-space: nowrap } ul { margin: 0; padding-left: 18px; color: #566270 }
svg { display: block; width: 100% } text { font-size: 12px; fill: #566270 } line { stroke: #e3e7eb }
.bad { color: #c21f2a } .note { color: #8a5a00 } span { margin-right: 18px }
.demand { color: #14508c; stroke: #14508c; fill: none; stroke-width: 2 }
.target { color: #c2570c; stroke: #c2570c; fill: none; stroke-width: 2; stroke-dasharray: 6 3 }
.capacity { color: #2b7a4b; fill: #cfe5d6 }
"""


class _Point(NamedTuple):
    time: float
    demand: float
    target: float
    capacity: float


class Page:
    """Reads the store only when somebody looks, and then only what is new."""

    def __init__(self, pool: PoolId, store: Store, *, dry_run: bool) -> None:
        self._pool, self._store, self._dry_run = pool, store, dry_run
        self._lock = threading.Lock()
        self._points: deque[_Point] = deque(maxlen=_MOST_POINTS)
        self._decisions: deque[Record] = deque(maxlen=_MOST_DECISIONS)
        self._latest: Record | None = None
        self._read_to = 0.0

    def render(self) -> str:
        now, title = time.time(), escape(f"{self._pool.cluster}/{self._pool.pool}")
        with self._lock:
            trouble = ""
            try:
                self._catch_up(now)
            except StorageError as error:
                trouble = f'<p class="bad">{escape(str(error))}</p>'
            body = self._body(self._latest, now) if self._latest else "<p>No decision is recorded yet.</p>"
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="30">'
            f'<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>'
            f"<style>{_STYLE}</style><h1>{title}</h1>{trouble}{body}</html>"
        )

    def _catch_up(self, now: float) -> None:
        points, decisions, latest = list[_Point](), list[Record](), None
        for record in records_backwards(self._store, max(self._read_to, now - _DAY), now):
            if record.dry_run != self._dry_run:
                continue
            latest = latest or record
            if record.eventful and len(decisions) < _MOST_DECISIONS:
                decisions.append(record)
            if record.applied_target is not None:
                demand = max(
                    (row.requested / row.per_weight for row in record.usage if row.per_weight), default=math.nan
                )
                points.append(_Point(record.timestamp, demand, record.applied_target, record.joined_capacity or 0))
            if len(points) == _MOST_POINTS:
                break
        if latest:
            self._latest, self._read_to = latest, math.nextafter(latest.timestamp, math.inf)
        self._points.extend(reversed(points))
        self._decisions.extend(reversed(decisions))

    def _body(self, latest: Record, now: float) -> str:
        notes = ["Dry run: nothing is changed."] * latest.dry_run
        notes += [reason.message for reason in latest.reasons if reason.code == ReasonCode.PAUSED]
        groups = [(escape(g.id), f"{g.current_target:,}", f"{g.target:,}", f"{g.desired:,}") for g in latest.groups]
        pending = [
            (escape(some(report.pods, 3, report.count)), escape(report.reason.message))
            for report in latest.pending[:20]
        ]
        decisions = [latest, *(record for record in reversed(self._decisions) if record is not latest)]
        return "".join(
            [
                f"<p>The latest decision was {duration(now - latest.timestamp)} ago. Times are UTC.</p>",
                *(f'<p class="note">{escape(note)}</p>' for note in notes),
                "<h2>Demand, target and capacity, in weight</h2>",
                '<p><span class="demand">━ requested</span><span class="target">╍ target</span>'
                '<span class="capacity">█ joined capacity</span></p>',
                _chart([point for point in self._points if point.time >= now - _DAY], now),
                _table("Groups", ("Group", "Target before", "Target", "Desired capacity"), groups),
                _table("Pending pods", ("Pods", "Fate"), pending),
                _table(
                    "The latest decision, and those that changed something", ("Time", "Decision"), map(_row, decisions)
                ),
            ]
        )


def _row(record: Record) -> tuple[str, str]:
    details = [(reason.message, reason.code in ALERTS | FAILURES) for reason in record.reasons]
    details += [(outcome.message, outcome.failed) for outcome in record.outcomes]
    items = "".join(f'<li class="{"bad" * bad}">{escape(message)}</li>' for message, bad in details[:20])
    return f"<time>{escape(record.time)}</time>", f"{escape(record.headline)}<ul>{items}</ul>"


def _table(heading: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    head = "".join(f"<th>{title}</th>" for title in titles)
    return f"<h2>{heading}</h2><table><tr>{head}</tr>{body}</table>" if body else ""


def _chart(points: Sequence[_Point], now: float) -> str:
    if not points:
        return ""
    start, span = points[0].time, max(now - points[0].time, 1)
    highest = max(1, *(value for point in points for value in point[1:] if not math.isnan(value)))
    step: int = next(s for power in range(30) for n in (1, 2, 5) if (s := n * 10**power) * 5 >= highest * 1.02)
    top = step * math.ceil(highest * 1.02 / step)

    def x(moment: float) -> float:
        return round(_LEFT + (moment - start) / span * (_WIDTH - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - value / top * (_BOTTOM - 10), 1)

    def steps(name: str) -> str:
        """Each value holds until the next."""
        known = [(x(point.time), y(value)) for point in points if not math.isnan(value := getattr(point, name))]
        moves = "".join(f"H{across}V{down}" for across, down in known)
        return f"M{known[0][0]},{known[0][1]}{moves}H{_WIDTH}" if known else "M0,0"

    parts = [f'<path class="capacity" d="{steps("capacity")}V{_BOTTOM}H{_LEFT}Z"/>']
    for level in range(0, top + 1, step):
        parts.append(f'<line x1="{_LEFT}" x2="{_WIDTH}" y1="{y(level)}" y2="{y(level)}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{figure(level)}</text>')
    for fifth, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        when = start + span * fifth / 4
        label = moment(when)[11 : 19 if span < 1800 else 16]
        parts.append(f'<text x="{x(when)}" y="{_HEIGHT - 6}" text-anchor="{anchor}">{label}</text>')
    parts += [f'<path class="{name}" d="{steps(name)}"/>' for name in ("target", "demand")]
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Demand, target and capacity"'
    return f"<svg {frame}>{''.join(parts)}</svg>"
