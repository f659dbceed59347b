"""How much the pool has beyond its goal, as removals are taken off it."""

import copy

from msgspec import structs

from clusterman.core.resources import RESOURCES, TOLERANCE, Resources
from clusterman.planner.ledger.targets import Targets
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.sizing import Goal


class Surplus:
    """Counted twice: in the targets, which include upcoming nodes, and in the nodes that take pods today."""

    def __init__(self, pool: PoolState, targets: Targets, goal: Goal) -> None:
        self._pool, self._targets, self._goal = pool, targets, goal
        self._excess = {name: group.excess for name, group in pool.groups.items()}
        self._weight, self._resources = 0, Resources()
        self._serving_weight, self._serving = pool.serving_weight, pool.total

    def copy(self, targets: Targets) -> "Surplus":
        other = copy.copy(self)
        other._targets, other._excess = targets, dict(self._excess)
        return other

    @property
    def goal(self) -> Goal:
        return self._goal

    @property
    def weight(self) -> int:
        """Of the targets at the last `recount`, less what has been discounted since."""
        return self._weight

    @property
    def any_excess(self) -> bool:
        return any(self._excess.values())

    def is_excess(self, member: Member) -> bool:
        """Whether its group would still have its desired capacity without it."""
        return member.instance.weight <= self._excess[member.group]

    def overshoot(self, member: Member) -> int:
        """Weight that the group runs above its desired capacity, because its last instance was larger than the gap.

        Raising the desired capacity by that much launches nothing, and lets the member go with a normal decrement.
        """
        excess, cloud = self._excess[member.group], self._pool.groups[member.group].cloud
        applies = excess < member.instance.weight and not member.stale and member.state is not State.DRAINING
        return excess if applies and cloud.fulfilled <= cloud.max_size else 0

    def covers(self, before: Resources, after: Resources) -> bool:
        """Whether a cut leaves enough of every resource that it touches."""
        need = self._goal.need
        return all(
            after[name] >= need[name] * (1 - TOLERANCE) or after[name] >= before[name] or not need[name]
            for name in RESOURCES
        )

    def includes(self, member: Member) -> bool:
        """Whether the target can do without it."""
        over = self.overshoot(member)
        resources = self._resources + self._pool.sizes[member.group] * over if over else self._resources
        in_target = self._targets[member.group] + over >= member.instance.weight
        return in_target and self._can_lose(member, self._weight + over, resources)

    def can_spare_now(self, member: Member) -> bool:
        """Whether the nodes that take pods today can do without it."""
        if member.state is not State.SERVING:
            return True
        knows_need = self._goal.has_request or not member.stale
        return knows_need and self._can_lose(member, self._serving_weight, self._serving)

    def may_exist(self) -> bool:
        """False only if nothing can be surplus. A steady pool then skips the sorting of its nodes."""
        if self.any_excess or self._weight > self._pool.policy.ceiling:
            return True
        pool = self._pool
        return self._weight > self._goal.at_least and (
            bool(pool.unusable)
            or any(
                self.covers(self._resources, self._resources - size)
                for group in pool.groups.values()
                for size in group.node_sizes(pool.sizes[group.id])
            )
        )

    def recount(self) -> None:
        """Start again from the targets. Weight that a failing group has not launched is not capacity to spare."""
        expected = {
            name: min(self._targets[name], group.target - group.stuck) if group.stuck else self._targets[name]
            for name, group in self._pool.groups.items()
        }
        self._weight, self._resources = sum(expected.values()), self._targets.resources_at(expected)

    def lower_goal(self, need: Resources) -> None:
        self._goal = structs.replace(self._goal, need=need, at_least=self._pool.policy.min_capacity)

    def keep_also(self, need: Resources) -> None:
        self._goal = structs.replace(self._goal, need=self._goal.need + need)

    def absorb_overshoot(self, group: str) -> None:
        over, self._excess[group] = self._excess[group], 0
        self._targets.add(group, over)
        self._weight, self._resources = self._weight + over, self._resources + self._pool.sizes[group] * over

    def use_excess(self, member: Member) -> None:
        self._excess[member.group] -= member.instance.weight

    def discount(self, member: Member, *, serving: bool = True) -> None:
        """Count the member as gone: from the targets and, if `serving`, from the nodes that take pods."""
        weight, size = member.instance.weight, self._pool.size_of(member)
        usable = self._pool.usable_size_of(member)
        if self.is_excess(member):
            self.use_excess(member)
        elif not member.stale:
            self._weight, self._resources = self._weight - weight, self._resources - usable
        if serving and member.state is State.SERVING:
            self._serving_weight, self._serving = self._serving_weight - weight, self._serving - size

    def _can_lose(self, member: Member, weight: int, resources: Resources) -> bool:
        left = weight - member.instance.weight
        return left >= self._goal.at_least and (
            left >= self._pool.policy.ceiling or self.covers(resources, resources - self._pool.usable_size_of(member))
        )
