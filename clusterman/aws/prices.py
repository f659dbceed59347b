"""What instances cost for an hour: spot prices from EC2, and on-demand prices from the config."""

import logging
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Final

from msgspec import Struct, structs

from clusterman.aws.session import ONCE, Session, reading
from clusterman.core.groups import Group, Instance
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)

_VALID_SECONDS: Final = 300
_PRODUCTS: Final = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]


class PurchaseOptions(Struct, frozen=True):
    """How a group buys."""

    spot_instances: frozenset[str] = frozenset()
    launches_spot: bool = False
    launches_on_demand: bool = True


def spot_price_history(
    session: Session, types: Collection[str], start: float, end: float
) -> list[tuple[float, str, str, float]]:
    """Each change as (time, type, zone, price), oldest first. The one in force at `start` keeps its earlier time."""
    return _changes(session.client("ec2"), types, start, end)


def _changes(client: Any, types: Collection[str], start: float, end: float) -> list[tuple[float, str, str, float]]:
    if not types:
        return []  # no types would mean all of them
    with reading("read the spot prices"):
        pages = client.get_paginator("describe_spot_price_history").paginate(
            InstanceTypes=sorted(types),
            ProductDescriptions=_PRODUCTS,
            StartTime=datetime.fromtimestamp(start, UTC),
            EndTime=datetime.fromtimestamp(end, UTC),
        )
        entries = [entry for page in pages for entry in page.get("SpotPriceHistory", ())]
    try:
        return sorted(
            {
                (e["Timestamp"].timestamp(), e["InstanceType"], e["AvailabilityZone"], float(e["SpotPrice"]))
                for e in entries
            }
        )
    except (KeyError, ValueError) as error:
        raise ObservationError(f"could not read the spot prices: an entry is malformed ({error})") from error


class Prices:
    def __init__(self, session: Session, on_demand: Mapping[str, float], now: Callable[[], float] = time.time) -> None:
        self._session, self._on_demand, self._now = session, on_demand, now
        self._spot: dict[str, dict[str, float]] = {}  # by type and zone
        self._asked_at: dict[str, float] = {}

    def priced(self, groups: Sequence[tuple[Group, PurchaseOptions]], *, refresh: bool) -> tuple[Group, ...]:
        """Without `refresh` nothing is asked, so that no action waits for a price."""
        if refresh:
            wanted = {kind.name for group, market in groups if market.launches_spot for kind in group.types}
            wanted |= {i.type for group, market in groups for i in group.instances if i.id in market.spot_instances}
            self._refresh(wanted - {""})
        return tuple(self._price(group, market) for group, market in groups)

    def _refresh(self, types: set[str]) -> None:
        now = self._now()
        if all(0 <= now - self._asked_at.get(name, -math.inf) < _VALID_SECONDS for name in types):
            return
        found: dict[str, dict[str, float]] = {name: {} for name in types}
        try:
            # No retries: the cycle is waiting, and can do without.
            for _, name, zone, price in _changes(self._session.client("ec2", ONCE), types, now, now):
                found.setdefault(name, {})[zone] = price
        except ObservationError as error:
            logger.warning("%s", error)
        self._spot |= found
        self._asked_at |= dict.fromkeys(types, now)

    def _price(self, group: Group, market: PurchaseOptions) -> Group:
        def priced(instance: Instance) -> Instance:
            if instance.id in market.spot_instances:
                price = self._spot.get(instance.type, {}).get(instance.zone)
            elif instance.launched is None and market.launches_spot:
                price = None  # until EC2 describes it, it may be of either market
            else:
                price = self._on_demand.get(instance.type)
            return instance if price is None else structs.replace(instance, price=price)

        return structs.replace(
            group,
            instances=tuple(map(priced, group.instances)),
            types=tuple(structs.replace(t, price=self._dearest(t.name, group.zones, market)) for t in group.types),
        )

    def _dearest(self, name: str, zones: Sequence[str], market: PurchaseOptions) -> float | None:
        prices = [self._on_demand.get(name)] if market.launches_on_demand else []
        if market.launches_spot:
            offers = [price for zone, price in self._spot.get(name, {}).items() if not zones or zone in zones]
            prices.append(max(offers, default=None))
        known = [price for price in prices if price is not None]
        return max(known) if known and len(known) == len(prices) else None
