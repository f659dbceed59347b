"""Adds prices to Auto Scaling groups and fleets, where AWS chooses the type, the zone and the market of a launch."""

from collections.abc import Sequence

from msgspec import Struct, structs

from clusterman.aws.listing import with_doubt
from clusterman.aws.lookups import Lookups
from clusterman.aws.price_book import Price, PriceBook
from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.offerings import Market


class PurchaseOptions(Struct, frozen=True):
    """Whether a group uses spot instances, on-demand instances or both."""

    spot_instances: frozenset[str] = frozenset()
    launches_spot: bool = False
    launches_on_demand: bool = True

    def market_of(self, instance: Instance) -> Market | None:
        if instance.id in self.spot_instances:
            return Market.SPOT
        if instance.launched is not None or not self.launches_spot:
            return Market.ON_DEMAND
        return None  # EC2 has not described it yet, or it is ending


class GroupPrices:
    def __init__(self, book: PriceBook, lookups: Lookups) -> None:
        self._book, self._lookups = book, lookups

    def priced(self, groups: Sequence[tuple[Group, PurchaseOptions]], *, refresh: bool) -> tuple[Group, ...]:
        """Without `refresh`, nothing is loaded, so that no action waits for a price."""
        if refresh:
            on_demand, spot = set[str](), set[str]()
            for group, purchase in groups:
                on_demand.update(_names(group.types if purchase.launches_on_demand else ()))
                spot.update(_names(group.types if purchase.launches_spot else ()))
                for instance in group.alive:
                    (spot if instance.id in purchase.spot_instances else on_demand).add(instance.type)
            self._book.load(on_demand - {""}, spot - {""})
        return tuple(self._priced(group, purchase) for group, purchase in groups)

    def _priced(self, group: Group, purchase: PurchaseOptions) -> Group:
        prices: dict[tuple[str, str, Market], Price | None] = {}

        def priced_instance(instance: Instance) -> Instance:
            if (market := purchase.market_of(instance)) is None:
                return instance
            if (key := (instance.type, instance.zone, market)) not in prices:
                prices[key] = self._book.instance_price(self._lookups.instance_type(instance.type), *key[1:])
            amount, estimated = _split(prices[key])
            return structs.replace(instance, market=market, price=amount, estimated_price=estimated)

        def priced_type(kind: InstanceType) -> InstanceType:
            amount, estimated = _split(self._highest_price(kind, group.zones, purchase))
            return structs.replace(kind, price=amount, estimated_price=estimated)

        instances, types = tuple(map(priced_instance, group.instances)), tuple(map(priced_type, group.types))
        estimated = any(i.estimated_price for i in instances) or any(kind.estimated_price for kind in types)
        group = structs.replace(group, instances=instances, types=types, estimated_prices=estimated)
        return with_doubt(group, self._book.spot.error if purchase.launches_spot or purchase.spot_instances else None)

    def _highest_price(self, kind: InstanceType, zones: Sequence[str], purchase: PurchaseOptions) -> Price | None:
        prices = [self._book.price(kind, "", Market.ON_DEMAND)] if purchase.launches_on_demand else []
        if purchase.launches_spot:
            # A zone without a spot price does not offer the type, unless no zone has one.
            offered = [zone for zone in self._book.spot_prices(kind) if not zones or zone in zones]
            prices += [self._book.price(kind, zone, Market.SPOT) for zone in offered or [""]]
        known = [price for price in prices if price is not None]
        if not known or len(known) < len(prices):
            return None
        source = next((price for price in known if price.estimated), max(known)).source
        return Price(max(known).amount, source)


def _names(types: Sequence[InstanceType]) -> list[str]:
    return [kind.name for kind in types]


def _split(price: Price | None) -> tuple[float | None, bool]:
    return (price.amount, price.estimated) if price else (None, False)
