"""A pool's `repair` and `disruption` sections."""

import re
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from clusterman.config import schema
from clusterman.config.time_zones import time_zone_error
from clusterman.core.disruption import Disruption, DisruptionPolicy, NodeLimit, Window
from clusterman.core.health import READY
from clusterman.core.policy import BadCondition, RepairPolicy

_DAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_RANGE: Final = r"\s*(?:-|\N{EN DASH}|\N{EM DASH}|\bto\b)\s*"
_TIME: Final = r"([0-9]{1,2}):([0-5][0-9])"
_DAY: Final = 1440
_MOST_ENTRIES: Final = 100


def repair_of(section: schema.Repair) -> RepairPolicy:
    """The section must have no `disruption_errors`."""
    conditions = tuple(
        BadCondition(
            each.type, _status(each), section.after_seconds if each.after_seconds is None else each.after_seconds
        )
        for each in section.conditions
    )
    return RepairPolicy(
        enabled=section.enabled,
        after_seconds=section.after_seconds,
        conditions=conditions,
        max_unhealthy=node_limit(section.max_unhealthy) or NodeLimit(),
        dead_after_seconds=section.dead_after_seconds,
    )


def disruption_of(section: schema.Disruption) -> DisruptionPolicy:
    """The section must have no `disruption_errors`."""
    windows = []
    for each in section.windows:
        start, end = _minutes(each.hours) or (0, 0)
        windows.append(Window(causes=tuple(map(Disruption, each.causes)), days=_days(each.days), start=start, end=end))
    most = None if section.max_nodes is None else node_limit(section.max_nodes)
    return DisruptionPolicy(max_nodes=most, windows=tuple(windows), time_zone=section.time_zone)


def repair_keys_of(policy: RepairPolicy) -> dict[str, Any]:
    conditions = [msgspec.structs.asdict(each) for each in policy.conditions]
    return {**msgspec.structs.asdict(policy), "conditions": conditions, "max_unhealthy": str(policy.max_unhealthy)}


def disruption_keys_of(policy: DisruptionPolicy) -> dict[str, Any]:
    windows = [
        {
            "causes": [str(cause) for cause in window.causes],
            "days": [_DAYS[day] for day in window.days],
            "hours": "-".join(f"{edge // 60 % 24:02}:{edge % 60:02}" for edge in (window.start, window.end))
            if window.end - window.start < _DAY
            else "00:00-24:00",
        }
        for window in policy.windows
    ]
    limit = {} if policy.max_nodes is None else {"max_nodes": str(policy.max_nodes)}
    return {**limit, "windows": windows, "time_zone": policy.time_zone}


def disruption_errors(repair: schema.Repair, disruption: schema.Disruption) -> Iterator[tuple[str, str]]:
    """Yields each wrong key, and its message."""

    def wrong(value: object, expected: str) -> str:
        return f"{value!r:.60} is not allowed; it must be {expected}"

    for key, limit in (("repair.max_unhealthy", repair.max_unhealthy), ("disruption.max_nodes", disruption.max_nodes)):
        if limit is not None and node_limit(limit) is None:
            yield key, wrong(limit, "a whole number of nodes, or a share such as 10%")
    for key, entries in (("repair.conditions", repair.conditions), ("disruption.windows", disruption.windows)):
        if len(entries) > _MOST_ENTRIES:
            yield key, f"has {len(entries):,} entries; the limit is {_MOST_ENTRIES}"
    for n, condition in enumerate(repair.conditions[:_MOST_ENTRIES]):
        if condition.type.lower() == READY.lower():
            yield f"repair.conditions[{n}].type", "Ready is always watched; set its time in repair.after_seconds"
        elif _status(condition) not in ("True", "False", "Unknown"):
            yield f"repair.conditions[{n}].status", wrong(condition.status, "True, False or Unknown")
    if message := time_zone_error(disruption.time_zone):
        yield "disruption.time_zone", message
    for n, window in enumerate(disruption.windows[:_MOST_ENTRIES]):
        if not _days(window.days):
            yield f"disruption.windows[{n}].days", wrong(window.days, "days of the week, such as Mon-Fri or [Sat, Sun]")
        if _minutes(window.hours) is None:
            expected = "two different times on a 24-hour clock, such as 22:00-06:00; leave it out for the whole day"
            yield f"disruption.windows[{n}].hours", wrong(window.hours, expected)


def node_limit(value: int | str) -> NodeLimit | None:
    text = str(value).replace(" ", "")
    if re.fullmatch(r"[0-9]{1,9}", text):
        return NodeLimit(nodes=int(text))
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text) and float(text[:-1]) <= 100:
        return NodeLimit(percent=float(text[:-1]))
    return None


def _status(condition: schema.BadCondition) -> str:
    return str(condition.status).strip().capitalize()


def _days(value: str | list[str]) -> tuple[int, ...]:
    """Empty if any part is wrong. A range may run over the weekend."""
    days: set[int] = set()
    for part in (value if isinstance(value, str) else ",".join(value)).lower().split(","):
        names = re.split(_RANGE, " ".join(part.split()))
        ends = [n for name in names for n, day in enumerate(_DAYS) if len(name) >= 3 and day.startswith(name)]
        if len(ends) != len(names) or len(ends) > 2:
            return ()
        days.update((ends[0] + n) % 7 for n in range((ends[-1] - ends[0]) % 7 + 1))
    return tuple(sorted(days))


def _minutes(hours: str) -> tuple[int, int] | None:
    if not (match := re.fullmatch(_TIME + _RANGE + _TIME, hours.strip())):
        return None
    start, end = int(match[1]) * 60 + int(match[2]), int(match[3]) * 60 + int(match[4])
    if start >= _DAY or end > _DAY or start == end:
        return None
    return start, end if start < end else end + _DAY
