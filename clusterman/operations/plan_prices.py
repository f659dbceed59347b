"""Applies `on_demand_prices` to a pool that was read from files."""

from collections.abc import Mapping
from typing import Final

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.matching import NodeFinder
from clusterman.core.snapshot import Snapshot

_CAPACITY_TYPE_LABELS: Final = (
    "eks.amazonaws.com/capacityType",
    "karpenter.sh/capacity-type",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
)


def with_prices(snapshot: Snapshot, prices: Mapping[str, float], *, replace: bool) -> Snapshot:
    """Nodes that are labelled as spot are left alone. Without `replace`, so is anything that already has a price."""
    finder = NodeFinder(snapshot.cluster.nodes)

    def price_of(name: str, known: float | None) -> float | None:
        return prices.get(name, known) if replace or known is None else known

    def is_spot(instance: Instance) -> bool:
        node = finder.find(instance)
        return node is not None and any(node.labels.get(key, "").lower() == "spot" for key in _CAPACITY_TYPE_LABELS)

    def priced_type(kind: InstanceType) -> InstanceType:
        return structs.replace(kind, price=price_of(kind.name, kind.price))

    def priced(group: Group) -> Group:
        spot = {instance.id for instance in group.instances if is_spot(instance)}
        instances = (
            i if i.id in spot else structs.replace(i, price=price_of(i.type, i.price)) for i in group.instances
        )
        types = group.types if spot else tuple(map(priced_type, group.types))
        return structs.replace(group, instances=tuple(instances), types=types)

    return structs.replace(snapshot, groups=tuple(map(priced, snapshot.groups)))
