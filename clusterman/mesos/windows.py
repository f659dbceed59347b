"""Stores our taints as maintenance windows. A window has no owner field, so ours are marked in fractions of a second.

Format 1: the start's microseconds are _MARK. The duration's nanoseconds are one digit for the taints in their order,
and eight for the seconds between the two. Both survive a tool that converts the schedule's numbers to doubles.
If the drain taint is the only one, those eight digits hold its lease, or zero: four for the owner, and four for the
time of its renewal, in tens of seconds.
"""

import math
from typing import Any, Final

from msgspec import Struct

from clusterman.core.drain_lease import DrainLease
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT
from clusterman.mesos import wire

_SECOND: Final = 10**9
_MARK: Final = 258_701
_DIGIT: Final = 10**8
_LEASE_TICKS: Final = 10**4
_TICK_SECONDS: Final = 10
_ORDERS: Final = {
    1: (DRAIN_TAINT,),
    2: (INTERRUPTED_TAINT,),
    3: (DRAIN_TAINT, INTERRUPTED_TAINT),
    4: (INTERRUPTED_TAINT, DRAIN_TAINT),
}
# A double is exact to the nanosecond up to 104 days.
_LONGEST_SECONDS: Final = 100 * 86_400


class Window(Struct, frozen=True):
    start: float
    end: float
    taints: dict[str, int]  # when each taint was set; empty if the window is not ours
    packed_lease: int = 0

    def lease(self, now: float) -> DrainLease | None:
        """The digits of the renewal time repeat every 28 hours, so this takes the time that is nearest to `now`."""
        owner, ticks = divmod(self.packed_lease, _LEASE_TICKS)
        turns = round((now / _TICK_SECONDS - ticks) / _LEASE_TICKS)
        return DrainLease(owner, (turns * _LEASE_TICKS + ticks) * _TICK_SECONDS) if owner else None


class Marks(Struct, frozen=True):
    """What to store in one of our windows. Without taints, the window is deleted."""

    taints: dict[str, int] = {}
    packed_lease: int = 0

    @classmethod
    def of(cls, taints: dict[str, int], packed_lease: int) -> "Marks":
        return cls(taints, packed_lease if list(taints) == [DRAIN_TAINT] else 0)


def pack_lease(lease: DrainLease) -> int:
    # Rounded up, so that others never see the lease expire before its owner does.
    return lease.owner * _LEASE_TICKS + math.ceil(lease.renewed / _TICK_SECONDS) % _LEASE_TICKS


def read_window(unavailability: wire.Unavailability) -> Window:
    start = int(unavailability.start.nanoseconds)
    if unavailability.duration is None:
        return Window(start / _SECOND, math.inf, {})
    duration = int(unavailability.duration.nanoseconds)
    since, fraction = divmod(start, _SECOND)
    order, gap = divmod(duration % _SECOND, _DIGIT)
    keys = _ORDERS.get(order, ()) if round(fraction / 1000) == _MARK else ()
    taints = dict(zip(keys, (since, since + gap), strict=False))
    return Window(start / _SECOND, (start + duration) / _SECOND, taints, gap if keys == (DRAIN_TAINT,) else 0)


def write_window(machine: wire.Machine, marks: Marks, seconds: float) -> dict[str, Any]:
    """Returns a window that lasts for `seconds` after the later taint."""
    taints = marks.taints
    keys = tuple(sorted(taints, key=taints.__getitem__))
    order = next(digit for digit, known in _ORDERS.items() if known == keys)
    since = taints[keys[0]]
    gap = min(taints[keys[-1]] - since, _DIGIT - 1)
    duration = math.ceil(min(gap + seconds, _LONGEST_SECONDS)) * _SECOND + order * _DIGIT + (marks.packed_lease or gap)
    return {
        "machine_ids": [{"hostname": machine.hostname, "ip": machine.ip}],
        "unavailability": {
            "start": {"nanoseconds": since * _SECOND + _MARK * 1000},
            "duration": {"nanoseconds": duration},
        },
    }
