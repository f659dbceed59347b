"""Capacity that follows a schedule."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

from clusterman.core.resources import RESOURCES, Request
from clusterman.signals.base import Limits, Outlook, Signal, SignalContext

_HOUR = 3600


class Window(Struct, frozen=True, kw_only=True):
    name: str
    start: str  # cron
    end: str | None = None  # cron
    minutes: float | None = None  # elapsed, in place of `end`
    request: Request = Request()
    min_capacity: int | None = None
    max_capacity: int | None = None
    forbid_removals: bool = False


class ScheduleSignal(Signal):
    def __init__(self, windows: Sequence[Window], time_zone: str, lead_seconds: float) -> None:
        self._windows, self._zone, self._lead = windows, ZoneInfo(time_zone), lead_seconds
        self._next: dict[tuple[Window, float], tuple[float, float, float]] = {}

    def evaluate(self, context: SignalContext) -> Request:
        """Returns the largest request of the open windows. A resource that only closed windows name is zero."""
        return self._largest([window for window in self._windows if self._is_open(window, context.now, self._lead)])

    def outlook(self, context: SignalContext) -> Outlook:
        soon = [w for w in self._windows if self._is_open(w, context.now, self._lead + context.horizon_seconds)]
        return Outlook(self._largest(soon), max((window.min_capacity or 0 for window in soon), default=0))

    def _largest(self, windows: Sequence[Window]) -> Request:
        named = {name for window in self._windows for name in window.request.stated()}
        asked = [window.request.stated() for window in windows]
        return Request(
            **{name: max((each.get(name, 0) for each in asked), default=0) for name in RESOURCES if name in named}
        )

    def limits(self, now: float) -> Limits | None:
        # Nodes need time to join, so a minimum begins early. A maximum or a ban on removals begins on time.
        minimums = [w for w in self._windows if w.min_capacity is not None and self._is_open(w, now, self._lead)]
        bans = [
            w for w in self._windows if (w.max_capacity is not None or w.forbid_removals) and self._is_open(w, now, 0)
        ]
        if not minimums and not bans:
            return None
        terms = [f"{w.name} sets a minimum of {w.min_capacity}" for w in minimums]
        terms += [f"{w.name} sets a maximum of {w.max_capacity}" for w in bans if w.max_capacity is not None]
        terms += [f"{w.name} forbids removals" for w in bans if w.forbid_removals]
        return Limits(
            why="the window " + "; ".join(terms),
            min_capacity=max((w.min_capacity or 0 for w in minimums), default=None),
            max_capacity=min((w.max_capacity for w in bans if w.max_capacity is not None), default=None),
            forbid_removals=any(w.forbid_removals for w in bans),
        )

    def _is_open(self, window: Window, now: float, lead: float) -> bool:
        # The cache holds when the entry was computed, when the window opens, and when it closes.
        known = self._next.get((window, lead))
        if known is None or not known[0] <= now < known[2]:
            known = self._next[window, lead] = (now, *self._occurrence(window, now))
        return known[1] - lead <= now

    def _occurrence(self, window: Window, now: float) -> tuple[float, float]:
        """Returns the start and end of the occurrence that is open now, or else of the next one."""
        for start in (self._when(window.start, now + 1, reverse=True), self._when(window.start, now)):
            end = start + 60 * (window.minutes or 0) if window.end is None else self._when(window.end, start)
            if window.end and self._clocks_jump_at(start) and self._when(window.end, start - 1) == start:
                end = start + _HOUR  # both edges fell in the skipped hour
            if now < end:
                break
        return start, end

    def _clocks_jump_at(self, time: float) -> bool:
        before, after = (datetime.fromtimestamp(moment, self._zone).utcoffset() for moment in (time - 1, time))
        return before != after

    def _when(self, cron: str, after: float, *, reverse: bool = False) -> float:
        # Compared as timestamps: local times repeat when the clocks go back.
        origin = datetime.fromtimestamp(int(after) + (2 * _HOUR if reverse else -2 * _HOUR), self._zone)
        times = (time.timestamp() for time in CronSim(cron, origin, reverse=reverse))
        return next(time for time in times if (time < int(after) if reverse else time > after))
