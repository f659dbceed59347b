"""The reasons that explain how the pool grew, and what stopped it from growing further."""

from collections.abc import Iterator, Mapping

from clusterman.core.plan import Reason
from clusterman.core.policy import HOURLY_COST
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import spell
from clusterman.core.wording import figure, money, some
from clusterman.planner.ledger.targets import Targets
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cost_limit import CostLimit
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet


def growth_notes(pool: PoolState, targets: Targets, limits: GrowthLimits, start: Mapping[str, int]) -> Iterator[Reason]:
    grown = [group for group, before in start.items() if targets[group] > before]
    for name, group in pool.groups.items():
        if grown and group.stuck and (moved := start[name] - targets[name]) > 0:
            message = f"{moved} that {name} has not launched is requested from other groups"
            yield Reason(ReasonCode.SHORTFALL_MOVED, message)
    if limits.cost and (unpriced := [group for group in limits.cost.unpriced if group in grown]):
        hint = "add its instance types to on_demand_prices"
        yield Reason(ReasonCode.PRICE_UNKNOWN, f"max_hourly_cost cannot limit {some(unpriced)}; {hint}")


def limit_reached(pool: PoolState, targets: Targets, limits: GrowthLimits, unmet: Unmet) -> Reason | None:
    policy, groups = pool.policy, pool.groups.values()
    blocked = any(report.reason.code == ReasonCode.POD_BLOCKED for report in pool.demand.reports)
    if not (blocked or unmet & (Unmet.PODS | Unmet.SETPOINT)):
        return None
    if limits.cost and Unmet.BECAUSE_OF_COST in unmet and targets.total < policy.ceiling:
        return _spending_note(pool, targets, limits.cost.tightest(targets.by_group))
    if targets.total >= policy.ceiling or (Unmet.PODS in unmet and limits.most_total >= policy.ceiling):
        return Reason(ReasonCode.MAX_CAPACITY, f"more is needed, but max_capacity is {policy.max_capacity}")
    if targets.total >= limits.most_total:
        return Reason(ReasonCode.STEP_LIMIT, f"max_weight_to_add allows {limits.step:g} more for now")
    if all(group.cannot_grow for group in groups):
        causes = "; ".join(f"{group.id}: {group.cannot_grow}" for group in groups)
        return Reason(ReasonCode.NO_GROUP_CAN_GROW, f"more is needed, but no group can grow ({causes})")
    if full := [group for group in groups if not group.cannot_grow and not targets.room(group.id)]:
        sizes = ", ".join(f"{group.id} is at its MaxSize of {group.cloud.max_size}" for group in full)
        return Reason(ReasonCode.MAX_CAPACITY, f"more is needed, but {sizes}")
    if reached := [limit for group in groups for limit in _resource_limits_reached(group, targets)]:
        return Reason(ReasonCode.MAX_CAPACITY, f"more is needed, but {', '.join(reached)}")
    return None


def _spending_note(pool: PoolState, targets: Targets, limit: CostLimit) -> Reason:
    used = limit.cost(targets.by_group)
    if not limit.of_cluster:
        message = f"the target costs {money(used)} an hour, and max_hourly_cost is {limit.limit:g}"
        return Reason(ReasonCode.MAX_HOURLY_COST, f"more is needed, but {message}")
    if pool.snapshot.neighbours and (uncounted := pool.snapshot.neighbours.uncounted):
        message = f"growth waits until the nodes of {some(uncounted)} have been counted for cluster_limits"
        return Reason(ReasonCode.POOLS_STARTING, message)
    most, spelt = pool.policy.cluster_limits.amounts[limit.name], money if limit.name == HOURLY_COST else figure
    message = (
        f"cluster_limits.max_{limit.name} is {most:g}, of which this pool has {spelt(used + limit.outgoing)} "
        f"and other pools have or wait for {spelt(most - limit.limit - limit.outgoing)}"
    )
    return Reason(ReasonCode.CLUSTER_LIMIT, f"more is needed, but {message}")


def _resource_limits_reached(group: GroupState, targets: Targets) -> Iterator[str]:
    """Those of a direct group that leave no room for even its smallest type with that resource."""
    for name, left in targets.limits_left(group.id).items():
        sizes = [amount for kind in group.cloud.types if (amount := kind.resources.get(name, 0))]
        if sizes and left < min(sizes):
            yield f"{group.id} is at its limit of {spell(name, group.cloud.limits[name])}"
