"""Hourly instance prices: spot prices from EC2, and on-demand prices from the config."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.aws.listing import with_doubt
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.aws.spot_history import spot_price_history
from clusterman.core.groups import Group, Instance

_VALID_SECONDS: Final = 300


class PurchaseOptions(Struct, frozen=True):
    """Whether a group uses spot instances, on-demand instances or both."""

    spot_instances: frozenset[str] = frozenset()
    launches_spot: bool = False
    launches_on_demand: bool = True


class Prices:
    def __init__(
        self,
        session: Session,
        on_demand: Mapping[str, float],
        reads: Reads,
        now: Callable[[], float] = time.time,
        elapsed: Callable[[], float] = time.monotonic,
    ) -> None:
        self._session, self._on_demand, self._reads = session, on_demand, reads
        self._now, self._elapsed = now, elapsed
        self._spot: dict[str, dict[str, float]] = {}  # by type and zone
        self._read_at: dict[str, float] = {}

    def priced(self, groups: Sequence[tuple[Group, PurchaseOptions]], *, refresh: bool) -> tuple[Group, ...]:
        """Without `refresh`, only cached prices are used, so that no action waits for a price."""
        wanted = {kind.name for group, purchase in groups if purchase.launches_spot for kind in group.types}
        wanted |= {i.type for group, purchase in groups for i in group.instances if i.id in purchase.spot_instances}
        wanted.discard("")
        now, doubt = self._elapsed(), None
        if refresh and any(now - self._read_at.get(name, -math.inf) >= _VALID_SECONDS for name in wanted):
            doubt = self._reads.doubt_after("read the spot prices", lambda: self._refresh(wanted))
        return tuple(with_doubt(self._price(group, purchase), doubt) for group, purchase in groups)

    def _refresh(self, types: set[str]) -> None:
        now = self._now()
        found: dict[str, dict[str, float]] = {name: {} for name in types}
        for _, name, zone, price in spot_price_history(self._session, types, now, now):
            found.setdefault(name, {})[zone] = price
        self._spot |= found
        self._read_at |= dict.fromkeys(types, self._elapsed())

    def _price(self, group: Group, purchase: PurchaseOptions) -> Group:
        def priced(instance: Instance) -> Instance:
            if instance.id in purchase.spot_instances:
                price = self._spot.get(instance.type, {}).get(instance.zone)
            elif instance.launched is None and purchase.launches_spot:
                price = None  # until EC2 describes it, it may be spot or on-demand
            else:
                price = self._on_demand.get(instance.type)
            return instance if price is None else structs.replace(instance, price=price)

        return structs.replace(
            group,
            instances=tuple(map(priced, group.instances)),
            types=tuple(
                structs.replace(t, price=self._highest_price(t.name, group.zones, purchase)) for t in group.types
            ),
        )

    def _highest_price(self, name: str, zones: Sequence[str], purchase: PurchaseOptions) -> float | None:
        prices = [self._on_demand.get(name)] if purchase.launches_on_demand else []
        if purchase.launches_spot:
            in_zones = [price for zone, price in self._spot.get(name, {}).items() if not zones or zone in zones]
            prices.append(max(in_zones, default=None))
        known = [price for price in prices if price is not None]
        return max(known) if known and len(known) == len(prices) else None
