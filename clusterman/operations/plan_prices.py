"""Applies `on_demand_prices` to a pool that was read from files."""

from collections.abc import Mapping
from typing import Final, TypeVar

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.matching import NodeFinder
from clusterman.core.offerings import Market
from clusterman.core.selectors import Labels
from clusterman.core.snapshot import Snapshot

_Priced = TypeVar("_Priced", Instance, InstanceType)
CAPACITY_TYPE_LABELS: Final = (
    "eks.amazonaws.com/capacityType",
    "karpenter.sh/capacity-type",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
)


def is_spot(labels: Labels) -> bool:
    return any(labels.get(key, "").lower() == "spot" for key in CAPACITY_TYPE_LABELS)


def with_prices(snapshot: Snapshot, prices: Mapping[str, float], *, replace: bool) -> Snapshot:
    """Spot instances are left alone. Without `replace`, so is anything with a price that is not an estimate."""
    finder = NodeFinder(snapshot.cluster.nodes)

    def with_price(priced: _Priced, name: str) -> _Priced:
        if name in prices and (replace or priced.price is None or priced.estimated_price):
            return structs.replace(priced, price=prices[name], estimated_price=False)
        return priced

    def in_spot(instance: Instance) -> bool:
        return instance.market is Market.SPOT or is_spot(node.labels if (node := finder.find(instance)) else {})

    def priced(group: Group) -> Group:
        spot = {instance.id for instance in group.instances if in_spot(instance)}
        instances = tuple(i if i.id in spot else with_price(i, i.type) for i in group.instances)
        types = group.types if spot else tuple(with_price(kind, kind.name) for kind in group.types)
        estimated = any(i.estimated_price for i in instances) or any(kind.estimated_price for kind in types)
        estimated |= group.direct and group.estimated_prices  # its offerings keep their prices
        return structs.replace(group, instances=instances, types=types, estimated_prices=estimated)

    return structs.replace(snapshot, groups=tuple(map(priced, snapshot.groups)))
