"""Raising the targets until the pool has the resources, or the weight, that the goal asks for."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping

from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU, RESOURCES, TOLERANCE, Resources, round_up
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import weight_of
from clusterman.planner.pool.offers import price_band
from clusterman.planner.scale_up.direct import cheapest_nodes, cheapest_supply, try_launch
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet
from clusterman.planner.splits import split_by_share, split_owed_first

_Split = Callable[[int], dict[str, int]]
_SIZED = (CPU, MEMORY, NVIDIA_GPU, AMD_GPU)


def add_resources(
    ledger: Ledger, limits: GrowthLimits, need: Resources, shares: Mapping[str, float] | None = None
) -> Unmet:
    """Add the cheapest nodes, or with no prices the least weight, that bring each resource up to the need."""
    groups = [name for name, group in ledger.pool.groups.items() if not group.cloud.direct]
    if len(groups) == len(ledger.pool.groups):
        return _add_to_groups(ledger, limits, groups, need, shares)
    unmet = Unmet.NOTHING
    for names in _in_order(ledger, _missing(ledger, need), shares):
        if not ledger.pool.groups[names[0]].cloud.direct:
            unmet |= _add_to_groups(ledger, limits, names, need, shares)
        elif ledger.targets.resources.short_of(need):
            offers = cheapest_supply(ledger, names[0], _missing(ledger, need), limits.pool_room(ledger.targets))
            unmet |= Unmet.SETPOINT | _launch_all(ledger, limits, offers)
    return (
        unmet
        if any(ledger.pool.typical_size[name] for name in ledger.targets.resources.short_of(need))
        else Unmet.NOTHING
    )


def _missing(ledger: Ledger, need: Resources) -> Resources:
    supply = ledger.targets.resources
    return Resources(**{name: need[name] - supply[name] for name in supply.short_of(need)})


def _in_order(ledger: Ledger, missing: Resources, shares: Mapping[str, float] | None) -> list[list[str]]:
    """Groups by priority, and then by what it would cost to add the missing resources in each alone."""
    ranked: dict[tuple[object, ...], list[str]] = {}
    for name, group in ledger.pool.groups.items() if missing != Resources() else ():
        if group.cannot_grow or not (shares is None or shares.get(name)):
            continue
        if not group.cloud.direct:
            cost = _cost_band(ledger, name, missing)
        elif len(ledger.pool.groups) > 1:
            cost = price_band(sum(offer.price for offer in cheapest_supply(ledger, name, missing, math.inf)) or 1e12)
        else:
            cost = 0
        ranked.setdefault((group.last_resort, -group.cloud.priority, cost, name * group.cloud.direct), []).append(name)
    return [names for _, names in sorted(ranked.items())]


def _cost_band(ledger: Ledger, group: str, missing: Resources) -> int:
    """Of the whole nodes that would supply what is missing. With nothing missing, of one unit of weight."""
    if not ledger.pool.offers.priced:
        return 0
    offer, size = ledger.pool.offers.of(group)[0], ledger.pool.sizes[group]
    weights = [missing[name] / size[name] for name in RESOURCES if missing[name] > 0 and size[name] > 0]
    if not weights:
        return price_band(offer.price / offer.template.weight)
    return price_band(offer.price * round_up(max(weights) / offer.template.weight))


def _launch_all(ledger: Ledger, limits: GrowthLimits, offers: list[Offer]) -> Unmet:
    unmet = Unmet.NOTHING
    # Another type must bring about as much, or the next cycle would add more.
    rooms = {o: {n: o.samples[0].free.get(n, 0) * 19 // 20 for n in _SIZED} for o in set(offers)}
    choices = {offer: ledger.pool.offers.choices(offer, room, ()) for offer, room in rooms.items()}
    for offer in offers:
        unmet |= try_launch(ledger, limits, offer, choices[offer]) or Unmet.NOTHING
    return unmet


def _add_to_groups(
    ledger: Ledger, limits: GrowthLimits, groups: list[str], need: Resources, shares: Mapping[str, float] | None
) -> Unmet:
    """Each group counts at its own size."""
    sizes, targets, unmet = {group: ledger.pool.sizes[group] for group in groups}, ledger.targets, Unmet.NOTHING
    # Devices first: their nodes bring cpus and memory too.
    for name in reversed(targets.resources.short_of(need)):
        missing = need[name] * (1 - TOLERANCE) - targets.resources[name]
        if missing <= 0:
            continue
        per_weight = {group: size[name] for group, size in sizes.items() if size[name] > 0}
        if not per_weight:
            continue
        if shares is None:
            split = _evenly(ledger, limits, per_weight, _missing(ledger, need))
        else:
            split = _by_share(ledger, limits, per_weight, shares)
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
    targets, groups, unmet = ledger.targets, ledger.pool.groups, Unmet.NOTHING
    ranked = sorted(groups.values(), key=lambda group: (group.last_resort, -group.cloud.priority))
    for direct, run in itertools.groupby(ranked, lambda group: group.cloud.direct and group.id):
        if (missing := total - targets.total) <= 0:
            break
        if direct:
            unmet |= Unmet.SETPOINT | _launch_all(ledger, limits, cheapest_nodes(ledger, str(direct), missing))
        else:
            unmet |= _add(ledger, limits, _evenly(ledger, limits, [group.id for group in run], Resources()), missing)
    return unmet if targets.total < total else Unmet.NOTHING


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


def _evenly(ledger: Ledger, limits: GrowthLimits, groups: Iterable[str], missing: Resources) -> _Split:
    """Healthy groups before failing ones, then by priority, then by price, and evenly among equals."""
    targets, owed = ledger.targets, _owed(ledger)
    tiers: dict[tuple[bool, int, int], dict[str, int]] = {}
    for name in groups:
        group = ledger.pool.groups[name]
        cost = _cost_band(ledger, name, missing)
        tiers.setdefault((group.last_resort, -group.cloud.priority, cost), {})[name] = limits.group_room(targets, name)

    def split(weight: int) -> dict[str, int]:
        added: dict[str, int] = {}
        for _, same_priority in itertools.groupby(sorted(tiers.items()), lambda tier: tier[0][:2]):
            by_price = [rooms for _, rooms in same_priority]
            added |= split_owed_first(targets.by_group, by_price, owed, weight - sum(added.values()))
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
