"""Whose instance a notice is about."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from clusterman.actions.task import ActionContext
from clusterman.core.groups import Instance
from clusterman.core.notices import Notice
from clusterman.core.policy import DrainPolicy
from clusterman.core.record import PoolId
from clusterman.errors import ClustermanError, ObservationError
from clusterman.ports import Store

# Other pools' messages come round every second, and must not each cost a listing.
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
    hooks: tuple[str, ...] = ()  # those that are ours to complete, if not all


@dataclass(frozen=True)
class Place:
    pool: ServedPool
    group: str
    instance: Instance | None  # None once it has gone


class _Listing:
    def __init__(self, pool: ServedPool) -> None:
        self.pool, self.time = pool, -math.inf
        self.error: ClustermanError | None = None
        self._places: dict[str, tuple[Place, float]] = {}
        self._groups: set[str] = set()

    def renew(self) -> None:
        now = self.pool.context.clock.now()
        try:
            groups = self.pool.context.cloud.groups()
        except ClustermanError as error:
            self.time, self.error = self.pool.context.clock.now(), error
            return
        # A duplicate may arrive after its instance has gone, and is still ours to delete.
        self._places = {
            instance: (Place(self.pool, place.group, None), seen)
            for instance, (place, seen) in self._places.items()
            if now - seen < _REMEMBER_SECONDS
        } | {i.id: (Place(self.pool, group.id, i), now) for group in groups for i in group.instances}
        self._groups, self.time, self.error = {group.id for group in groups}, now, None

    def find(self, notice: Notice) -> Place | None:
        if known := self._places.get(notice.instance_id):
            return known[0]
        return Place(self.pool, notice.group, None) if notice.group in self._groups else None

    def doubt(self, sent: float) -> str | None:
        """Why an instance's absence from this listing proves nothing."""
        if self.error:
            return str(self.error)
        return "it is newer than the list of instances" if self.time < sent else None

    def needs_renewing(self, notice: Notice, sent: float) -> bool:
        place, age = self.find(notice), self.pool.context.clock.now() - self.time
        unsure = not (place and place.instance) and self.doubt(sent)
        return age >= (_RELIST_SECONDS if unsure else _OUTDATED_SECONDS)


class InstanceIndex:
    def __init__(self, pools: Sequence[ServedPool]) -> None:
        self._listings = [_Listing(pool) for pool in pools]
        self._lock = threading.Lock()

    def renew(self) -> list[ClustermanError]:
        """Gives what could not be listed."""
        for listing in self._listings:
            with self._lock:
                listing.renew()
        return [listing.error for listing in self._listings if listing.error]

    def place(self, notice: Notice, sent: float) -> Place | None:
        """None if it is in none of our pools. Raises ObservationError while that cannot be told."""
        with self._lock:
            listings = [listing for listing in self._listings if listing.find(notice)] or self._listings
            for listing in listings:
                if listing.needs_renewing(notice, sent):
                    listing.renew()
                if (place := listing.find(notice)) and (place.instance or not listing.doubt(sent)):
                    return place
            if doubt := next(filter(None, (listing.doubt(sent) for listing in listings)), None):
                raise ObservationError(doubt)
            return None
