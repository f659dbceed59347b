"""How much growth `max_hourly_cost` and the cluster's limits leave."""

import math
from collections.abc import Iterable, Mapping, Sequence

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.offerings import Offering
from clusterman.core.policy import HOURLY_COST
from clusterman.core.resources import TOLERANCE, Resources
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.state import PoolState


class CostLimit:
    """The hourly cost, cpus or GPUs of the targets, which leave out stale and draining instances.

    An estimated price counts as unknown, so that a guess does not block growth.
    """

    def __init__(self, pool: PoolState, limit: float, name: str = HOURLY_COST, *, of_cluster: bool = False) -> None:
        """In a limit `of_cluster`, a node counts until it is gone, since its drain may be cancelled."""
        self.name, self.of_cluster, self._groups = name, of_cluster, pool.groups
        self._sizes: dict[tuple[str, str], float] = {}
        rates = {group: self._rate_of(group_state) for group, group_state in pool.groups.items()}
        self.unpriced = [group for group, rate in rates.items() if rate is None]
        self._rates = {group: rate or 0.0 for group, rate in rates.items()}
        self._direct = {group for group, state in pool.groups.items() if state.cloud.direct}
        self._launched = 0.0  # what this plan has added in those
        self._staying: dict[str, tuple[int, float]] = {}
        self.outgoing = 0.0
        for group, group_state in pool.groups.items():
            staying = [(instance, number) for instance, number, outgoing in group_state.alike if not outgoing]
            self._staying[group] = sum(each.weight * number for each, number in staying), self._total(group, staying)
            if of_cluster:
                self.outgoing += self._total(group, ((each, n) for each, n, outgoing in group_state.alike if outgoing))
        self.limit = limit - self.outgoing

    def of_node(self, group: str, instance_type: str, price: float | None) -> float:
        if self.name == HOURLY_COST:
            return price or 0
        if (key := (group, instance_type)) not in self._sizes:
            self._sizes[key] = Resources.of(self._groups[group].counted_in_limits(instance_type))[self.name]
        return self._sizes[key]

    def _total(self, group: str, instances: Iterable[tuple[Instance, int]]) -> float:
        if self.name == HOURLY_COST:
            return math.fsum(_cost_of(each, self._groups[group].cloud, self._rates[group]) * n for each, n in instances)
        return math.fsum(self.of_node(group, each.type, None) * n for each, n in instances)

    def _rate_of(self, group: GroupState) -> float | None:
        if self.name == HOURLY_COST:
            return _rate(group)
        kinds = [(t.name, t.weight) for t in group.cloud.types] or [
            (t.instance_type, t.weight) for t in group.templates
        ]
        return max(self.of_node(group.id, name, None) / weight for name, weight in kinds)

    def cost(self, targets: Mapping[str, int]) -> float:
        return self._launched + sum(
            paid + (0 if g in self._direct else max(targets[g] - weight, 0) * self._rates[g])
            for g, (weight, paid) in self._staying.items()
        )

    def affords_launch(self, targets: Mapping[str, int], group: str, choice: Offering) -> bool:
        amount = self.of_node(group, choice.type, choice.price)
        unaffected = not amount and self.name != HOURLY_COST
        return unaffected or self.cost(targets) + amount <= self.limit * (1 + TOLERANCE)

    def add_launch(self, group: str, choices: Sequence[Offering]) -> None:
        self._launched += max(self.of_node(group, choice.type, choice.price) for choice in choices)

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


class CostLimits:
    """Several limits, all of which must hold."""

    def __init__(self, limits: Sequence[CostLimit]) -> None:
        self._limits = limits
        self._refused: CostLimit | None = None
        self.unpriced = list(dict.fromkeys(group for limit in limits for group in limit.unpriced))

    def affords_launch(self, targets: Mapping[str, int], group: str, choice: Offering) -> bool:
        refusing = next((limit for limit in self._limits if not limit.affords_launch(targets, group, choice)), None)
        self._refused = self._refused or refusing
        return refusing is None

    def add_launch(self, group: str, choices: Sequence[Offering]) -> None:
        for limit in self._limits:
            limit.add_launch(group, choices)

    def covers(self, targets: Mapping[str, int]) -> bool:
        return all(limit.covers(targets) for limit in self._limits)

    def affords(self, targets: Mapping[str, int], added: Mapping[str, int]) -> bool:
        return all(limit.affords(targets, added) for limit in self._limits)

    def room(self, targets: Mapping[str, int], group: str) -> float:
        return min(limit.room(targets, group) for limit in self._limits)

    def tightest(self, targets: Mapping[str, int]) -> CostLimit:
        """The one that has stopped the growth."""
        return self._refused or min(self._limits, key=lambda limit: sorted(limit.room(targets, g) for g in targets))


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
