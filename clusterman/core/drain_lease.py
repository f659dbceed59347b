"""Who owns a drain. The owner is written in the drain taint's value, which every process can read.

`<since>` is a drain of the pool's autoscaler. `<since>.by<owner>.<renewed>` is leased to another process: a reader of
drain requests, or `clusterman manage`. Earlier releases read only the part before the first dot.
"""

import re
from typing import Final

from msgspec import Struct

from clusterman.core.nodes import DRAIN_TAINT, Node

LEASE_SECONDS: Final = 120
MAX_OWNER: Final = 9999  # a Mesos maintenance window has room for four digits
_VALUE: Final = re.compile(r"\d+\.by(\d{1,4})\.(\d{1,12})", re.ASCII)


class DrainLease(Struct, frozen=True):
    owner: int  # a random number that the process chose
    renewed: int

    def is_active(self, now: float) -> bool:
        # A time far in the future comes from a wrong clock, and must not keep the node tainted.
        return abs(now - self.renewed) < LEASE_SECONDS


def parse_lease(value: str) -> DrainLease | None:
    match = _VALUE.fullmatch(value)
    return DrainLease(int(match[1]), int(match[2])) if match else None


def lease_of(node: Node) -> DrainLease | None:
    return next((parse_lease(taint.value) for taint in node.taints if taint.key == DRAIN_TAINT), None)


def taint_value(since: int | str, lease: DrainLease | None) -> str:
    return f"{since}.by{lease.owner}.{lease.renewed}" if lease else str(since)


def leased_value(current: str | None, lease: DrainLease, since: float | None) -> str | None:
    """Returns the drain taint's value after `lease_drain`. None means that the node has no drain taint."""
    held = parse_lease(current) if current else None
    if current and held and held.owner == lease.owner:
        start = current.partition(".")[0]
    elif since is None or (held and held.is_active(lease.renewed)):
        return current
    else:
        start = str(int(since))
    return taint_value(start, lease)
