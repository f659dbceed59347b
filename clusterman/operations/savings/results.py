"""What `savings` finds. `Savings` is also its JSON, so no field may be renamed. Amounts are for an hour."""

from collections.abc import Mapping
from typing import Final, Literal

from msgspec import Struct

from clusterman.core.nodes import Node

HOURS_A_MONTH: Final = 730


class PoolSaving(Struct, frozen=True, kw_only=True):
    pool: str
    nodes: int
    hourly_cost: float
    achievable_nodes: int
    achievable_hourly_cost: float
    types: Mapping[str, int]  # the most costly first
    achievable_types: Mapping[str, int]


class Step(Struct, frozen=True, kw_only=True):
    """Each starts where the one before it ends."""

    step: Literal["pack", "change_types"]
    hourly_saving: float
    nodes: int  # after it
    pods_moved: int
    removed: Mapping[str, int]  # by type, net of those added, and the most costly first
    added: Mapping[str, int]


class Option(Struct, frozen=True, kw_only=True):
    """A further saving that needs a decision. Its pods are not placed, so it is no part of the achievable cost."""

    option: Literal["spot", "arm64"]
    hourly_saving: float
    pods: int


class Obstacle(Struct, frozen=True, kw_only=True):
    """One cause that keeps nodes as they are. A node can have several."""

    kind: str
    name: str
    cause: str
    remedy: str
    nodes: tuple[str, ...]
    hourly_cost: float  # of those nodes
    hourly_waste: float  # what they cost beyond what their pods need


class Unpriced(Struct, frozen=True):
    node: str
    type: str


class Savings(Struct, frozen=True, kw_only=True):
    """Unpriced nodes are in none of the costs and counts."""

    hourly_cost: float
    achievable_hourly_cost: float
    monthly_cost: float
    achievable_monthly_cost: float
    nodes: int
    achievable_nodes: int
    pods: int
    setpoint: float
    min_saving_per_eviction: float
    spot_discount: float
    estimated_prices: bool
    pools: tuple[PoolSaving, ...]
    steps: tuple[Step, ...]
    options: tuple[Option, ...]
    blockers: tuple[Obstacle, ...]
    unpriced: tuple[Unpriced, ...]
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]

    def costs_around(self, number: int) -> tuple[float, float]:
        """Before and after the step at this position."""
        before = self.hourly_cost - sum(step.hourly_saving for step in self.steps[:number])
        return before, before - self.steps[number].hourly_saving

    @property
    def hourly_saving(self) -> float:
        return self.hourly_cost - self.achievable_hourly_cost


class Findings(Struct, frozen=True):
    """With the nodes themselves, by pool. Each node in `after` has the pods that were placed on it."""

    savings: Savings
    before: Mapping[str, list[Node]]
    after: Mapping[str, list[Node]]
