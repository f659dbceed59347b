"""Giving up capacity that was requested and has not launched. Removing it disturbs nothing."""

from collections.abc import Mapping

from clusterman.planner.ledger import Ledger
from clusterman.planner.splits import split_evenly


def cancel_launches(ledger: Ledger, awaited: Mapping[str, int]) -> None:
    """`awaited` is the weight, by group, that pending pods are waiting for."""
    groups = ledger.pool.groups
    if ledger.doubt or not any(g.unfilled for g in groups.values()) or any(g.stuck for g in groups.values()):
        return
    spare = {}
    for name, group in groups.items():
        least = max(
            group.cloud.fulfilled + awaited.get(name, 0), group.cloud.min_size + ledger.budgets.decrements(name)
        )
        if (weight := ledger.targets.desired(name) - least) > 0 and not (group.cloud.cannot_shrink or group.surge):
            spare[name] = min(weight, ledger.targets[name])
    for priority in sorted({groups[name].cloud.priority for name in spare}):
        _cancel_most(
            ledger, {name: weight for name, weight in spare.items() if groups[name].cloud.priority == priority}
        )


def _cancel_most(ledger: Ledger, spare: Mapping[str, int]) -> None:
    """Find the largest cut that still meets the goal, taken from the largest groups first."""
    before = ledger.targets
    largest_first = {group: -before[group] for group in spare}
    low, high = 0, min(sum(spare.values()), ledger.budgets.weight_left, max(before.total - ledger.goal.at_least, 0))
    best = None
    while low < high:
        middle, trial = (low + high + 1) // 2, ledger.fork()
        for group, weight in split_evenly(largest_first, spare, middle).items():
            trial.cancel_launches(group, weight)
        after = trial.targets
        if after.total >= ledger.pool.policy.ceiling or ledger.surplus.covers(before.resources, after.resources):
            low, best = middle, trial
        else:
            high = middle - 1
    if best:
        ledger.commit(best)
