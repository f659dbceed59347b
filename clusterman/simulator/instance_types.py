"""Simulated instance types, and an Auto Scaling group that describes its type as the AWS adapter does."""

from dataclasses import dataclass

from msgspec import Struct, structs

from clusterman.core.groups import Group, InstanceType
from clusterman.core.resources import CPU, MEMORY, Amounts, is_extended
from clusterman.core.selectors import Labels
from clusterman.simulator.cloud import SimulatedGroup


class SimulatedType(Struct, frozen=True):
    name: str
    allocatable: Amounts  # what its nodes really offer
    price: float | None = None  # on demand, for an hour
    spot_price: float | None = None  # at the start, in every zone
    catalogue: Amounts | None = None  # its published resources, if they differ from `allocatable`
    predicted: Amounts | None = None  # the adapter's prediction of `allocatable`, if that is wrong
    architecture: str = "amd64"

    @property
    def labels(self) -> Labels:
        return {"node.kubernetes.io/instance-type": self.name, "kubernetes.io/arch": self.architecture}

    @property
    def resources(self) -> Amounts:
        listed = {name: n for name, n in self.allocatable.items() if name in (CPU, MEMORY) or is_extended(name)}
        return self.catalogue or listed

    def describe(self) -> InstanceType:
        return InstanceType(self.name, 1, self.resources, self.labels, self.price, self.predicted or self.allocatable)


@dataclass(kw_only=True)
class TypedGroup(SimulatedGroup):
    """An Auto Scaling group whose size, price and node labels come from `kind`."""

    kind: SimulatedType

    def __post_init__(self) -> None:
        self.instance_type, self.allocatable, self.price = self.kind.name, self.kind.allocatable, self.kind.price

    def _describe(self) -> Group:
        kind = structs.replace(self.kind.describe(), weight=self.weight, price=self.price)
        return structs.replace(super()._describe(), types=(kind,))
