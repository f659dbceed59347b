"""The price of a node and the types on offer, from a price file or the built-in estimates. AWS is never called."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Final

from msgspec import structs

from clusterman.aws.price_estimates import estimate_price
from clusterman.aws.type_shapes import ARCHITECTURE, type_from_name
from clusterman.core.groups import InstanceType
from clusterman.core.nodes import Node
from clusterman.core.resources import MEMORY, NVIDIA_GPU
from clusterman.operations.plan_prices import is_spot
from clusterman.planner.pool.inference import type_of

# About what m5.large was discounted by in us-east-1, over a month of recorded spot prices.
USUAL_SPOT_DISCOUNT: Final = 0.55
_SIZES: Final = ("large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge")
_FAMILIES: Final = tuple(kind + generation for kind in "cmr" for generation in ("6a", "6i", "7i", "6g", "7g"))
_GPU_FAMILIES: Final = ("g4dn", "g5", "g6", "g6e")
_VISIBLE_MEMORY: Final = 0.96  # what a kernel typically sees of the memory that EC2 lists


class Prices:
    """For an hour."""

    def __init__(self, listed: Mapping[str, float] | None = None, spot_discount: float = USUAL_SPOT_DISCOUNT) -> None:
        """With `listed`, no other type has a price."""
        self.listed, self.spot_discount = listed, spot_discount
        self._measured: dict[str, float | None] = {}  # from the first node of each type whose name tells no shape

    def of(self, node: Node) -> float | None:
        name = type_of(node)
        price = self.of_type(name)
        if price is None and self.listed is None:
            if name not in self._measured:
                self._measured[name] = estimate_price(_measured(name, node))
            price = self._measured[name]
        return self.in_market(price, spot=is_spot(node.labels)) if price else None

    def total(self, nodes: Iterable[Node]) -> float:
        """Of nodes that all have a price."""
        return round(math.fsum(self.of(node) or 0 for node in nodes), 6)

    def of_type(self, name: str) -> float | None:
        """On demand."""
        return _estimate(name) if self.listed is None else self.listed.get(name)

    def in_market(self, on_demand: float, *, spot: bool) -> float:
        return on_demand * (1 - self.spot_discount) if spot else on_demand

    def on_offer(self, architecture: str) -> list[InstanceType]:
        """With their on-demand prices."""
        return [kind for kind in self._types if kind.labels[ARCHITECTURE] == architecture]

    @cached_property
    def shapeless(self) -> list[str]:
        """The listed types that cannot be offered, because their names do not tell their shapes."""
        return sorted(name for name in self.listed or () if type_from_name(name) is None)

    @cached_property
    def _types(self) -> list[InstanceType]:
        usual = [f"{family}.{size}" for family in _FAMILIES for size in _SIZES]
        usual += [f"{family}.{size}" for family in _GPU_FAMILIES for size in _SIZES[1:]]
        shapes = filter(None, map(type_from_name, usual if self.listed is None else sorted(self.listed)))
        return [structs.replace(kind, price=self.of_type(kind.name)) for kind in shapes]


@cache
def _estimate(name: str) -> float | None:
    kind = type_from_name(name)
    return estimate_price(kind) if kind else None


def _measured(name: str, node: Node) -> InstanceType:
    resources = {NVIDIA_GPU: node.capacity.get(NVIDIA_GPU, 0)}
    if MEMORY in node.capacity:
        resources[MEMORY] = round(node.capacity[MEMORY] / _VISIBLE_MEMORY)
    return InstanceType(name, resources=resources)
