"""When, and how many at once, nodes may be replaced by choice. Also what a decision reports about that."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from msgspec import Struct

from clusterman.core.wording import moment


class Disruption(StrEnum):
    """The causes that a window can name."""

    REPAIR = "repair"
    DRIFT = "drift"
    RECYCLING = "recycling"  # by uptime, or by a migration
    CONSOLIDATION = "consolidation"
    SCALE_DOWN = "scale_down"  # of nodes that run tasks


class NodeLimit(Struct, frozen=True):
    """A number of nodes, or a share of the pool."""

    nodes: int = 0
    percent: float = 0.0

    def of(self, pool_size: int) -> int:
        return self.nodes or math.ceil(round(self.percent * pool_size / 100, 9))

    def __str__(self) -> str:
        return f"{self.percent:g}%" if self.percent else str(self.nodes)


class Window(Struct, frozen=True, kw_only=True):
    causes: tuple[Disruption, ...]
    days: tuple[int, ...] = tuple(range(7))  # on which it opens; Monday is 0
    # In minutes from the local midnight. The end is later than the start, and may be on the next day.
    start: int = 0
    end: int = 1440

    def around(self, now: float, zone: str) -> Iterator[tuple[float, float]]:
        """Its starts and ends, from yesterday on. Two weeks, because a change of the clocks can skip one."""
        today = datetime.fromtimestamp(now, UTC if zone == "UTC" else ZoneInfo(zone))
        for offset in range(-1, 15):
            day = today.replace(hour=0, minute=0, second=0, microsecond=0, fold=0) + timedelta(days=offset)
            if day.weekday() in self.days:
                start, end = ((day + timedelta(minutes=edge)).timestamp() for edge in (self.start, self.end))
                if start < end:
                    yield start, end


class DisruptionPolicy(Struct, frozen=True, kw_only=True):
    max_nodes: NodeLimit | None = None
    windows: tuple[Window, ...] = ()
    time_zone: str = "UTC"

    def closed_until(self, cause: Disruption, now: float) -> float | None:
        """None if the cause is allowed now. A cause that no window names is always allowed."""
        opens = min(
            (
                next(start for start, end in window.around(now, self.time_zone) if now < end)
                for window in self.windows
                if cause in window.causes
            ),
            default=now,
        )
        return opens if opens > now else None

    def why_closed(self, cause: Disruption, now: float) -> str | None:
        until = self.closed_until(cause, now)
        return None if until is None else f"the next window for {cause} opens at {moment(until)}"


class DueNode(Struct, frozen=True):
    """A node that is unhealthy, has drifted, or is due for recycling."""

    instance_id: str
    node: str
    cause: str  # a Disruption
    replacing: bool
    code: str  # a ReasonCode
    message: str


class DisruptionReport(Struct, frozen=True, omit_defaults=True):
    due: Mapping[str, int] = {}  # nodes, by cause
    nodes: tuple[DueNode, ...] = ()  # the first few
    replacing: int = 0  # the nodes that count against `max_nodes`
    max_nodes: int | None = None
    closed_until: Mapping[str, float] = {}  # by cause
    failing_zones: tuple[str, ...] = ()
