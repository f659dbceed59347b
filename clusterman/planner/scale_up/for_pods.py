"""Raising the targets for the new nodes that pending pods need."""

from collections import Counter
from collections.abc import Mapping

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count
from clusterman.planner.ledger import Ledger
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet


def grow_for_pods(ledger: Ledger, limits: GrowthLimits, start: Mapping[str, int]) -> tuple[Counter[str], Unmet]:
    """`start` has the targets before any growth. Returns the unlaunched weight, by group, that pods wait for."""
    pool, targets = ledger.pool, ledger.targets
    awaited: Counter[str] = Counter()
    new_nodes: Counter[str] = Counter()
    unmet, refused = Unmet.PODS if pool.demand.over_limit else Unmet.NOTHING, False
    for purchase in pool.demand.purchases:
        if refused and purchase.follows:
            continue
        group = purchase.group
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
        if added or not missing:
            awaited[group] += purchase.weight
        if added and targets[group] > start[group]:
            new_nodes[group] += purchase.nodes
    for group, nodes in sorted(new_nodes.items()):
        ledger.note(Reason(ReasonCode.PODS_NEED_NODES, f"pending pods need {count(nodes, 'new node')} in {group}"))
    return awaited, unmet
