"""Raising the targets: first for pods that need a node, then for the setpoint, within the pool's limits."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from clusterman.core.plan import Reason
from clusterman.core.resources import Resources
from clusterman.core.snapshot import Reading
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.purchases import Purchase
from clusterman.planner.scale_up.for_pods import grow_for_pods, grow_for_stale_nodes
from clusterman.planner.scale_up.for_setpoint import add_resources, add_weight
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet
from clusterman.planner.scale_up.notes import growth_notes, limit_reached
from clusterman.planner.sizing import need_for


class Growth(Struct, frozen=True, kw_only=True):
    added: int  # weight, since this period began
    afforded: int | None  # as in Memory
    launches: bool = False
    awaited: Mapping[str, int] = {}  # unlaunched weight that pods are waiting for, by group
    # Set when pods wait because the pool is at max_capacity: what the pool needs without them.
    running_need: Resources | None = None
    unbought: Sequence[Purchase] = ()
    limit: Reason | None = None  # what stopped the growth


def grow(ledger: Ledger, reading: Reading, *, growth_only: bool = False) -> Growth:
    pool, targets, goal, policy = ledger.pool, ledger.targets, ledger.goal, ledger.pool.policy
    start, start_total = dict(targets.by_group), targets.total
    added = pool.memory.added if growth_only else 0
    step = math.inf if policy.max_weight_to_add is None else max(policy.max_weight_to_add - added, 0)

    least = _set_aside_failed_launches(ledger)
    cannot_cancel = sum(least.values()) - targets.total
    ceiling = policy.ceiling - sum(group.uncounted_capacity for group in pool.snapshot.groups)
    limits = GrowthLimits(pool, step, min(ceiling, start_total + step) - cannot_cancel)

    awaited, unmet, unbought = grow_for_pods(ledger, limits, start)
    grow_for_stale_nodes(ledger, limits)
    # Growth for pending pods is of no use in groups that cannot hold them, so it follows their shares.
    shares = pool.demand.shares if reading.follows_pods else None
    unmet |= add_resources(ledger, limits, goal.need, shares)
    running_need = None if shares is None else _running_need(ledger, reading)
    if running_need is not None and not goal.holds:
        unmet |= add_resources(ledger, limits, running_need)
    unmet |= add_weight(ledger, limits, min(goal.at_least, policy.min_capacity) if goal.holds else goal.at_least)

    may_shrink_by = 0 if ledger.doubt or growth_only else ledger.budgets.weight_left
    _restore_failed_launches(ledger, start, least, max(start_total - may_shrink_by, goal.at_least))
    ledger.budgets.spend_weight(max(start_total - targets.total, 0))

    launches = any(targets[group] > before for group, before in start.items())
    limit = limit_reached(pool, targets, limits, unmet)
    for reason in (*growth_notes(pool, targets, limits, start), *([limit] if limit else [])):
        ledger.note(reason)
    crowded_out = Unmet.PODS in unmet and targets.total >= policy.ceiling and not launches
    return Growth(
        added=added + max(targets.total - start_total, 0),
        afforded=_afforded(ledger, limits),
        launches=launches,
        awaited=awaited,
        running_need=running_need if crowded_out else None,
        unbought=unbought,
        limit=limit,
    )


def _set_aside_failed_launches(ledger: Ledger) -> dict[str, int]:
    """Take what failing groups have not launched out of the targets, so that other groups are asked for it.

    Returns the lowest target that each group can really be set to.
    """
    least = {}
    for name, group in ledger.pool.groups.items():
        cloud = group.cloud
        lowerable = 0 if cloud.cannot_shrink else max(cloud.desired - cloud.min_size, 0)
        least[name] = ledger.targets[name] - min(group.stuck, lowerable)
        ledger.targets.lower(name, group.stuck)
    return least


def _restore_failed_launches(ledger: Ledger, start: Mapping[str, int], least: Mapping[str, int], total: int) -> None:
    """Give back to the failing groups what no other group took over, as far as is needed to keep `total`.

    Only the goal moves weight to another group. Moving it just to keep a total would add it again in every cycle
    in which the failing group could not be lowered.
    """
    targets = ledger.targets
    for group, target in least.items():
        targets.add(group, max(target - targets[group], 0))
    for group, target in start.items():
        targets.add(group, max(min(target - targets[group], total - targets.total), 0))


def _running_need(ledger: Ledger, reading: Reading) -> Resources:
    pool = ledger.pool
    asked = reading.request.stated(pool.policy.excluded_resources)
    return need_for(pool, {name: min(amount, pool.allocated[name]) for name, amount in asked.items()})


def _afforded(ledger: Ledger, limits: GrowthLimits) -> int | None:
    """A group that replaces one instance twice must not raise the weight that is exempt from the cost limit."""
    if limits.cost is None:
        return None
    total, before = ledger.targets.total, ledger.pool.memory.afforded
    return total if before is None or limits.cost.covers(ledger.targets.by_group) else min(total, before)
