"""How far the targets may rise in one cycle."""

from enum import Flag, auto

from clusterman.planner.ledger.targets import Targets
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cluster_limits import cluster_limits
from clusterman.planner.scale_up.cost_limit import CostLimit, CostLimits


class Unmet(Flag):
    """What a growth step could not add."""

    NOTHING = 0
    PODS = auto()
    SETPOINT = auto()
    BECAUSE_OF_COST = auto()


class GrowthLimits:
    def __init__(self, pool: PoolState, step: float, most_total: float) -> None:
        """`step` is what max_weight_to_add has left, and `most_total` the highest sum of targets that is allowed."""
        self.step, self.most_total = step, most_total
        limit = pool.policy.max_hourly_cost
        each = [*([] if limit is None else [CostLimit(pool, limit)]), *cluster_limits(pool)]
        self.cost = CostLimits(each) if each else None
        # min_capacity holds at any price, and so does the replacement of a stale instance.
        replaced, afforded = pool.target + sum(g.displaced for g in pool.groups.values()), pool.memory.afforded
        self._exempt_total = max(pool.policy.min_capacity, replaced if afforded is None else min(replaced, afforded))

    def exempt_from_cost(self, targets: Targets) -> int:
        """The weight that may be added whatever it costs."""
        return self._exempt_total - targets.total

    def pool_room(self, targets: Targets) -> int:
        return int(max(min(self.most_total - targets.total, sum(map(targets.room, targets.by_group))), 0))

    def group_room(self, targets: Targets, group: str) -> int:
        """Within the group's maximum size and the cost limit."""
        room = targets.room(group)
        if self.cost is None:
            return room
        return int(min(room, max(self.cost.room(targets.by_group, group), self.exempt_from_cost(targets))))
