"""Hourly instance prices: spot prices from EC2, and on-demand prices from the config."""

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
    """Whether a group uses spot instances, on-demand instances or both."""

    spot_instances: frozenset[str] = frozenset()
    launches_spot: bool = False
    launches_on_demand: bool = True


def spot_price_history(
    session: Session, types: Collection[str], start: float, end: float
) -> list[tuple[float, str, str, float]]:
    """Returns each change as (time, type, zone, price), oldest first. The first may be from before `start`."""
    return _changes(session.client("ec2"), types, start, end)


def _changes(client: Any, types: Collection[str], start: float, end: float) -> list[tuple[float, str, str, float]]:
    if not types:
        return []  # AWS treats an empty list as all types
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
        self._read_at: dict[str, float] = {}

    def priced(self, groups: Sequence[tuple[Group, PurchaseOptions]], *, refresh: bool) -> tuple[Group, ...]:
        """Without `refresh`, only cached prices are used, so that no action waits for a price."""
        if refresh:
            wanted = {kind.name for group, purchase in groups if purchase.launches_spot for kind in group.types}
            wanted |= {i.type for group, purchase in groups for i in group.instances if i.id in purchase.spot_instances}
            self._refresh(wanted - {""})
        return tuple(self._price(group, purchase) for group, purchase in groups)

    def _refresh(self, types: set[str]) -> None:
        now = self._now()
        if all(0 <= now - self._read_at.get(name, -math.inf) < _VALID_SECONDS for name in types):
            return
        found: dict[str, dict[str, float]] = {name: {} for name in types}
        try:
            # No retries: the cycle is waiting, and prices are optional.
            for _, name, zone, price in _changes(self._session.client("ec2", ONCE), types, now, now):
                found.setdefault(name, {})[zone] = price
        except ObservationError as error:
            logger.warning("%s", error)
        self._spot |= found
        self._read_at |= dict.fromkeys(types, now)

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
