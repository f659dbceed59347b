"""A cycle's inputs, other than the policy and the memory."""

from typing import TypeVar

from msgspec import Struct

from clusterman.core.groups import Group
from clusterman.core.neighbours import Neighbours
from clusterman.core.nodes import Cluster
from clusterman.core.plan import Reason, Share
from clusterman.core.resources import Request, Resources
from clusterman.core.wording import moment


class Pause(Struct, frozen=True):
    since: float
    until: float | None = None  # inclusive; None is for ever
    author: str = ""
    reason: str = ""

    def __str__(self) -> str:
        by, until = f" by {self.author}" if self.author else "", self.until
        end = "it is enabled" if until is None else moment(until)
        return f"paused{by} until {end}" + (f": {self.reason}" if self.reason else "")


class Offset(Struct, frozen=True):
    weight: float
    since: float
    until: float | None = None


_Temporary = TypeVar("_Temporary", Pause, Offset)


class Snapshot(Struct, frozen=True):
    now: float
    groups: tuple[Group, ...]
    cluster: Cluster
    pause: Pause | None = None
    offset: float = 0.0
    history: Resources | None = None  # resources per weight when the pool last had nodes
    pool_id: str = ""  # with the cluster's name, which keeps the tokens of its launches apart from all others
    neighbours: Neighbours | None = None  # None for a pool that runs alone


class Reading(Struct, frozen=True):
    """What the signals said this cycle, and any cause found along the way to doubt it."""

    signal: str
    request: Request
    doubts: tuple[Reason, ...] = ()
    # Whatever exceeds the allocated resources is asked for for the pending pods.
    follows_pods: bool = False
    shares: tuple[Share, ...] = ()
    notes: tuple[Reason, ...] = ()
    min_capacity: int | None = None
    max_capacity: int | None = None
    target: int | None = None  # set by an operator, in place of the request
    # The most that a forecast or a schedule expects to ask for within consolidation's payback time.
    outlook: Request = Request()
    outlook_min_capacity: int = 0


def in_force(setting: _Temporary | None, now: float) -> _Temporary | None:
    return setting if setting is not None and (setting.until is None or now <= setting.until) else None
