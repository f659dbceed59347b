"""Raising the targets until the pool has the resources, or the weight, that the goal asks for."""

import bisect
from collections.abc import Callable, Iterable, Mapping

from clusterman.core.resources import TOLERANCE, Resources
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import weight_of
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet
from clusterman.planner.splits import split_by_share, split_owed_first

_Split = Callable[[int], dict[str, int]]


def add_resources(
    ledger: Ledger, limits: GrowthLimits, need: Resources, shares: Mapping[str, float] | None = None
) -> Unmet:
    """Add the least weight that brings each resource up to the need, counting each group at its own size."""
    sizes, targets, unmet = ledger.pool.sizes, ledger.targets, Unmet.NOTHING
    # Devices first: their nodes bring cpus and memory too.
    for name in reversed(targets.resources.short_of(need)):
        missing = need[name] * (1 - TOLERANCE) - targets.resources[name]
        if missing <= 0:
            continue
        per_weight = {group: size[name] for group, size in sizes.items() if size[name] > 0}
        split = _evenly(ledger, limits, per_weight) if shares is None else _by_share(ledger, limits, per_weight, shares)
        high = min(int(missing / min(per_weight.values())) + 1, limits.pool_room(targets) + 1)
        low = min(int(missing / max(per_weight.values())), high)
        while low < high:
            middle = (low + high) // 2
            gain = sum(per_weight[group] * weight for group, weight in split(middle).items())
            low, high = (low, middle) if gain >= missing else (middle + 1, high)
        unmet |= _add(ledger, limits, split, low)
    return unmet


def add_weight(ledger: Ledger, limits: GrowthLimits, total: int) -> Unmet:
    """Bring the sum of the targets up to `total`."""
    missing = total - ledger.targets.total
    return _add(ledger, limits, _evenly(ledger, limits, ledger.pool.groups), missing) if missing > 0 else Unmet.NOTHING


def _add(ledger: Ledger, limits: GrowthLimits, split: _Split, weight: int) -> Unmet:
    targets = ledger.targets
    allowed = min(weight, limits.pool_room(targets))
    if cost := limits.cost:
        exempt = limits.exempt_from_cost(targets)
        allowed = bisect.bisect(
            range(1, allowed + 1), False, key=lambda n: n > exempt and not cost.affords(targets.by_group, split(n))
        )
    added = split(allowed)
    for group, amount in added.items():
        targets.add(group, amount)
    if sum(added.values()) >= weight:
        return Unmet.NOTHING
    priced_out = (targets.room(group) and not limits.group_room(targets, group) for group in targets.by_group)
    if cost and limits.pool_room(targets) and any(priced_out):
        return Unmet.SETPOINT | Unmet.BECAUSE_OF_COST
    return Unmet.SETPOINT


def _evenly(ledger: Ledger, limits: GrowthLimits, groups: Iterable[str]) -> _Split:
    """Healthy groups before failing ones, then by priority, and evenly within a priority."""
    targets, owed = ledger.targets, _owed(ledger)
    tiers: dict[tuple[bool, int], dict[str, int]] = {}
    for name in groups:
        group = ledger.pool.groups[name]
        tiers.setdefault((group.last_resort, -group.cloud.priority), {})[name] = limits.group_room(targets, name)

    def split(weight: int) -> dict[str, int]:
        added: dict[str, int] = {}
        for _, rooms in sorted(tiers.items()):
            added |= split_owed_first(targets.by_group, rooms, owed, weight - sum(added.values()))
        return added

    return split


def _by_share(ledger: Ledger, limits: GrowthLimits, groups: Iterable[str], shares: Mapping[str, float]) -> _Split:
    rooms = {group: limits.group_room(ledger.targets, group) for group in groups}
    return lambda weight: split_by_share(shares, rooms, weight)


def _owed(ledger: Ledger) -> dict[str, int]:
    """A recycled node's pods may fit only in its own group, so its replacement is launched there."""
    marks, owed = ledger.pool.memory.recycling.marks, {}
    for name, group in ledger.pool.groups.items() if marks else ():
        marked = weight_of(m for m in group.members if (mark := marks.get(m.instance.id)) and mark.in_kind)
        if marked and (weight := min(marked, group.displaced) + group.target - ledger.targets[name]) > 0:
            owed[name] = weight
    return owed
