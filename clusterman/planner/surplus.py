"""How much the pool has beyond its goal, as removals are taken off it."""

from clusterman.core.resources import RESOURCES, TOLERANCE, Resources
from clusterman.planner.pool.group_state import node_size
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.sizing import Goal
from clusterman.planner.targets import Targets


class Surplus:
    """Counted twice: in the targets, which include what is on its way, and in the nodes that take pods today."""

    def __init__(self, survey: PoolState, targets: Targets, goal: Goal) -> None:
        self._survey, self._targets, self.goal = survey, targets, goal
        self.excess = {group: supply.excess for group, supply in survey.groups.items()}
        self.weight, self._supply = 0, Resources()
        self._serving_weight, self._serving = survey.serving_weight, survey.total

    def recount(self) -> None:
        """What a failing group owes is no capacity to spare."""
        groups = self._survey.groups
        coming = {
            g: min(t, groups[g].target - groups[g].stuck) if groups[g].stuck else t for g, t in self._targets.of.items()
        }
        self.weight, self._supply = sum(coming.values()), self._survey.supply_at(coming)

    def overshoot(self, member: Member) -> int:
        """Weight that the group runs beyond its desired capacity, because its last instance was larger than the gap.

        Desiring it launches nothing, and lets the member go with an ordinary decrement.
        """
        excess, group = self.excess[member.group], self._survey.groups[member.group].group
        applies = excess < member.instance.weight and not member.stale and member.state is not State.DRAINING
        return excess if applies and group.fulfilled <= group.max_size else 0

    def absorb_overshoot(self, group: str) -> None:
        over, self.excess[group] = self.excess[group], 0
        self._targets.of[group] += over
        self.weight, self._supply = self.weight + over, self._supply + self._survey.sizes[group] * over

    def _size(self, member: Member) -> Resources:
        if member.node and member.state is State.SERVING:
            return node_size(member.node, self._survey.policy)
        return self._survey.sizes[member.group] * member.instance.weight

    def discount(self, member: Member, *, serving: bool = True) -> None:
        weight, size = member.instance.weight, self._size(member)
        if weight <= self.excess[member.group]:
            self.excess[member.group] -= weight
        elif not member.stale:
            self.weight, self._supply = self.weight - weight, self._supply - size
        if serving and member.state is State.SERVING:
            self._serving_weight, self._serving = self._serving_weight - weight, self._serving - size

    def covers(self, before: Resources, after: Resources) -> bool:
        """Whether a cut leaves enough of every resource that it touches."""
        need = self.goal.need
        return all(
            after[name] >= need[name] * (1 - TOLERANCE) or after[name] >= before[name] or not need[name]
            for name in RESOURCES
        )

    def _can_lose(self, member: Member, weight: int, supply: Resources) -> bool:
        left = weight - member.instance.weight
        return left >= self.goal.at_least and (
            left >= self._survey.policy.ceiling or self.covers(supply, supply - self._size(member))
        )

    def includes(self, member: Member) -> bool:
        """Whether the target can do without it."""
        over = self.overshoot(member)
        supply = self._supply + self._survey.sizes[member.group] * over if over else self._supply
        return self._targets.of[member.group] + over >= member.instance.weight and self._can_lose(
            member, self.weight + over, supply
        )

    def can_spare_now(self, member: Member) -> bool:
        """Whether the nodes that take pods today can do without it."""
        if member.state is not State.SERVING:
            return True
        return (self.goal.has_request or not member.stale) and self._can_lose(
            member, self._serving_weight, self._serving
        )

    def may_exist(self) -> bool:
        """False only if nothing can be surplus, which spares a steady pool the sorting of its nodes."""
        if any(self.excess.values()) or self.weight > self._survey.policy.ceiling:
            return True
        supply = self._supply
        return self.weight > self.goal.at_least and any(
            self.covers(supply, supply - least)
            for group in self._survey.groups.values()
            for least in group.node_sizes(self._survey.sizes[group.id])
        )
