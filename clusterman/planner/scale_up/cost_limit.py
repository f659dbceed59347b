"""How much growth `max_hourly_cost` leaves."""

import math
from collections.abc import Mapping

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.resources import TOLERANCE
from clusterman.planner.pool.group_state import GroupState, weight_of
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState


class CostLimit:
    """The hourly cost of the targets, which leave out stale and draining instances.

    An estimated price counts as unknown, so that a guess does not block growth.
    """

    def __init__(self, pool: PoolState, limit: float) -> None:
        self.limit = limit
        rates = {group: _rate(group_state) for group, group_state in pool.groups.items()}
        self.unpriced = [group for group, rate in rates.items() if rate is None]
        self._rates = {group: rate or 0.0 for group, rate in rates.items()}
        self._direct = {group for group, state in pool.groups.items() if state.cloud.direct}
        self._launched = 0.0  # what this plan has added in those
        self._staying: dict[str, tuple[int, float]] = {}
        for group, group_state in pool.groups.items():
            members = [m for m in group_state.members if not m.stale and m.state is not State.DRAINING]
            prices = (_cost_of(m.instance, group_state.cloud, self._rates[group]) for m in members)
            self._staying[group] = weight_of(members), math.fsum(prices)

    def cost(self, targets: Mapping[str, int]) -> float:
        return self._launched + sum(
            paid + (0 if g in self._direct else max(targets[g] - weight, 0) * self._rates[g])
            for g, (weight, paid) in self._staying.items()
        )

    def affords_launch(self, targets: Mapping[str, int], price: float | None) -> bool:
        return self.cost(targets) + (price or 0) <= self.limit * (1 + TOLERANCE)

    def add_launch(self, price: float) -> None:
        self._launched += price

    def covers(self, targets: Mapping[str, int]) -> bool:
        return self.cost(targets) <= self.limit * (1 + TOLERANCE)

    def affords(self, targets: Mapping[str, int], added: Mapping[str, int]) -> bool:
        after = self.cost({group: target + added.get(group, 0) for group, target in targets.items()})
        return after <= max(self.limit, self.cost(targets)) * (1 + TOLERANCE)

    def room(self, targets: Mapping[str, int], group: str) -> float:
        """The weight that the group could add, if no other did."""
        left = max(self.limit * (1 + TOLERANCE) - self.cost(targets), 0)
        running = max(self._staying[group][0] - targets[group], 0)
        return running + left // self._rates[group] if self._rates[group] else math.inf


def _counts(priced: Instance | InstanceType, group: Group) -> bool:
    """A direct group chooses by its estimates, and may launch any size, so a rough limit is better than none."""
    return group.direct or not priced.estimated_price


def _cost_of(instance: Instance, group: Group, rate: float) -> float:
    return instance.price if instance.price is not None and _counts(instance, group) else instance.weight * rate


def _rate(group_state: GroupState) -> float | None:
    """The most that a new unit of weight may cost."""
    group = group_state.cloud
    for priced in (group.types, group.alive):
        if rates := [each.price / each.weight for each in priced if each.price is not None and _counts(each, group)]:
            return max(rates)
    return None
