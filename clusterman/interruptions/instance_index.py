"""Finds the pool and group of the instance that a notice names."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from clusterman.actions.context import ActionContext
from clusterman.core.groups import Instance
from clusterman.core.notices import Notice
from clusterman.core.policy import DrainPolicy
from clusterman.core.record import PoolId
from clusterman.errors import ClustermanError, ObservationError
from clusterman.ports import Store

# Messages for other pools are delivered again every second. Do not list the instances for each one.
_RELIST_SECONDS: Final = 2
_OUTDATED_SECONDS: Final = 30
_REMEMBER_SECONDS: Final = 3600


@dataclass(frozen=True, eq=False)
class ServedPool:
    id: PoolId
    context: ActionContext
    store: Store
    draining: DrainPolicy
    spot_warnings: bool = True
    hooks: tuple[str, ...] = ()  # the lifecycle hooks that we complete; empty means all


@dataclass(frozen=True)
class Location:
    pool: ServedPool
    group: str
    instance: Instance | None  # None if the instance no longer exists
    doubt: str | None = None  # why the instance's tags or address may be missing


class _Listing:
    def __init__(self, pool: ServedPool) -> None:
        self.pool, self.time = pool, -math.inf  # elapsed time
        self.error: ClustermanError | None = None
        self._locations: dict[str, tuple[Location, float]] = {}
        self._groups: set[str] = set()
        self._outdated: str | None = None

    def refresh(self) -> None:
        context = self.pool.context
        now = context.elapsed()
        try:
            groups = context.observe_groups()
        except ClustermanError as error:
            self.time, self.error = context.elapsed(), error
            return
        # A duplicate message may arrive after its instance is terminated, and we must still delete it.
        self._locations = {
            instance: (Location(self.pool, location.group, None), seen)
            for instance, (location, seen) in self._locations.items()
            if now - seen < _REMEMBER_SECONDS
        } | {
            i.id: (Location(self.pool, group.id, i, group.doubt if group.outdated else None), now)
            for group in groups
            for i in group.instances
        }
        self._outdated = next((group.doubt for group in groups if group.outdated), None)
        self._groups, self.time, self.error = {group.id for group in groups}, now, None

    def find(self, notice: Notice) -> Location | None:
        if known := self._locations.get(notice.instance_id):
            return known[0]
        return Location(self.pool, notice.group, None) if notice.group in self._groups else None

    def doubt(self, received: float) -> str | None:
        """Returns why this listing may lack an instance that exists, or None."""
        if self.error:
            return str(self.error)
        return "the message is newer than the list of instances" if self.time < received else self._outdated

    def needs_refresh(self, notice: Notice, received: float) -> bool:
        location, age = self.find(notice), self.pool.context.elapsed() - self.time
        unsure = not (location and location.instance) and self.doubt(received)
        return age >= (_RELIST_SECONDS if unsure else _OUTDATED_SECONDS)


class InstanceIndex:
    def __init__(self, pools: Sequence[ServedPool]) -> None:
        self._listings = [_Listing(pool) for pool in pools]
        self._lock = threading.Lock()

    def refresh(self) -> list[ClustermanError]:
        """Lists the instances of every pool again. Returns the errors."""
        for listing in self._listings:
            with self._lock:
                listing.refresh()
        return [listing.error for listing in self._listings if listing.error]

    def locate(self, notice: Notice, received: float) -> Location | None:
        """Returns None if the instance is in none of our pools. Raises ObservationError if that is not known yet.

        `received` is when the message first arrived, in elapsed time. Its own time comes from another clock.
        """
        with self._lock:
            listings = [listing for listing in self._listings if listing.find(notice)] or self._listings
            for listing in listings:
                if listing.needs_refresh(notice, received):
                    listing.refresh()
                if (location := listing.find(notice)) and (location.instance or not listing.doubt(received)):
                    return location
            if doubt := next(filter(None, (listing.doubt(received) for listing in listings)), None):
                raise ObservationError(doubt)
            return None
