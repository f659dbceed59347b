"""Raising the targets for the new nodes that pending pods need."""

from collections import Counter
from collections.abc import Hashable, Mapping

from clusterman.core.offerings import Offering
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.rules import Rules
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.purchases import Purchase
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.direct import try_launch
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet


def grow_for_pods(
    ledger: Ledger, limits: GrowthLimits, start: Mapping[str, int]
) -> tuple[Counter[str], Unmet, list[Purchase]]:
    """`start` has the targets before any growth.

    Returns the unlaunched weight, by group, that pods wait for; and last, the purchases that a limit prevented.
    """
    pool, targets = ledger.pool, ledger.targets
    awaited: Counter[str] = Counter()
    new_nodes: Counter[str] = Counter()
    unmet, refused = Unmet.PODS if pool.demand.over_limit else Unmet.NOTHING, False
    choices, unbought = _choices(pool), list[Purchase]()
    for purchase in pool.demand.purchases:
        if refused and purchase.follows:
            unbought.append(purchase)
            continue
        group = purchase.group
        if purchase.offer:
            cause = try_launch(ledger, limits, purchase.offer, choices[purchase.offer])
            refused = cause is not None
            unmet |= Unmet.NOTHING if cause is None else cause | Unmet.PODS
            new_nodes[group] += not refused
            unbought += [purchase] * refused
            continue
        missing = targets.short_of_desired(group, pool.groups[group].committed + awaited[group] + purchase.weight)
        added = int(min(missing, max(limits.most_total - targets.total, 0), targets.room(group)))
        if added > (affordable := limits.group_room(targets, group)):
            added, unmet = affordable // purchase.weight * purchase.weight, unmet | Unmet.BECAUSE_OF_COST
        at_worst = missing + purchase.worst_weight - purchase.weight if purchase.worst_weight else 0
        if at_worst and targets.total + at_worst > pool.policy.ceiling:
            added = 0  # nodes in the other zones would only be removed again
        targets.add(group, added)
        if refused := added < missing:
            unmet |= Unmet.PODS
            unbought.append(purchase)
        if added or not missing:
            awaited[group] += purchase.weight
        if added and targets[group] > start[group]:
            new_nodes[group] += purchase.nodes
    for group, nodes in sorted((+new_nodes).items()):
        ledger.note(Reason(ReasonCode.PODS_NEED_NODES, f"pending pods need {count(nodes, 'new node')} in {group}"))
    return awaited, unmet, unbought


def grow_for_stale_nodes(ledger: Ledger, limits: GrowthLimits) -> None:
    """In a direct group, growth by totals alone could choose nodes that the stale nodes' pods cannot use."""
    pool, launched = ledger.pool, 0
    choices = _choices(pool) if pool.demand.replacements else {}
    for purchase in pool.demand.replacements:
        if purchase.offer:
            launched += try_launch(ledger, limits, purchase.offer, choices[purchase.offer]) is None
        elif purchase.weight <= min(
            limits.pool_room(ledger.targets), limits.group_room(ledger.targets, purchase.group)
        ):
            ledger.targets.add(purchase.group, purchase.weight)
            launched += purchase.nodes
    if launched:
        ledger.note(Reason(ReasonCode.PODS_NEED_NODES, f"the pods of stale nodes need {count(launched, 'new node')}"))


def _choices(pool: PoolState) -> dict[Offer, tuple[Offering, ...]]:
    """All nodes of one offer get the same choices, so that they can be launched with one request."""
    loads: dict[Offer, dict[str, int]] = {}
    filters: dict[Offer, dict[Hashable, Rules]] = {}
    for purchase in (*pool.demand.purchases, *pool.demand.replacements):
        if (offer := purchase.offer) and (bin := purchase.bin):
            load, empty = loads.setdefault(offer, {}), offer.samples[0].free
            load |= {
                name: max(load.get(name, 0), empty[name] - free) for name, free in bin.free.items() if name in empty
            }
            filters.setdefault(offer, {}).update(pool.demand.filters.get(bin.name, {}))
    return {offer: pool.offers.choices(offer, load, list(filters[offer].values())) for offer, load in loads.items()}
