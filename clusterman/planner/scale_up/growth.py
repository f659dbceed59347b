"""Raising the targets: first for pods that need a node, then for the setpoint, within the pool's limits."""

import bisect
from collections import Counter
from collections.abc import Callable, Mapping

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import TOLERANCE, Resources
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, money, some
from clusterman.planner.pool.group_state import weight_of
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cost_limit import CostLimit
from clusterman.planner.sizing import Goal, need_for
from clusterman.planner.targets import Targets, split_by_share, split_owed_first

_Split = Callable[[int], dict[str, int]]


class Growth:
    def __init__(self, survey: PoolState, targets: Targets, step: float) -> None:
        """`step` is the most weight that may be added."""
        self._survey, self._targets = survey, targets
        self._start = dict(targets.of)
        self._limit = min(survey.policy.ceiling, targets.total + step)
        self._step = step
        limit = survey.policy.max_hourly_cost
        self._purse = None if limit is None else CostLimit(survey, limit)
        # The floor holds at any price, and so does a swap.
        swapped, afforded = survey.target + sum(s.displaced for s in survey.groups.values()), survey.memory.afforded
        self._unpriced_to = max(survey.policy.min_capacity, swapped if afforded is None else min(swapped, afforded))
        self._frustrated = self._pods_wait = self._too_dear = False
        # When pods wait for room under max_capacity: what the pool needs without them.
        self.crowded_out: Resources | None = None
        self.reasons: list[Reason] = []
        self.awaited: Counter[str] = Counter()  # unfilled or new weight that pods are waiting for

    def reach(self, goal: Goal, reading: Reading, keep: int) -> None:
        """Grow to the goal, with what failing groups owe asked of other groups first.

        What they owe and nobody takes over is given up, down to a total of `keep`.
        """
        survey, targets = self._survey, self._targets
        least = {}
        for group, supply in survey.groups.items():
            lowerable = 0 if supply.group.cannot_shrink else max(supply.group.desired - supply.group.min_size, 0)
            least[group] = targets.of[group] - min(supply.stuck, lowerable)
            targets.of[group] -= supply.stuck
            self._limit -= least[group] - targets.of[group]

        self._buy_for_pods()
        shares = survey.demand.shares if reading.follows_pods else None
        running_need = Resources()
        if shares is not None:
            # Growth on the pods' account is no use in groups that cannot hold them.
            self._supply(goal.need, shares)
            asked = reading.request.stated(survey.policy.excluded_resources)
            running_need = need_for(
                survey, {name: min(amount, survey.allocated[name]) for name, amount in asked.items()}
            )
            self._supply(Resources() if goal.holds else running_need, None)
        else:
            self._supply(goal.need, None)
        missing = (min(goal.at_least, survey.policy.min_capacity) if goal.holds else goal.at_least) - targets.total
        if missing > 0:
            self._add(self._even(list(survey.groups)), missing)

        # Only the goal moves weight elsewhere. Moving it to keep a total would add it anew in every cycle
        # in which the failing group could not be lowered.
        keep = max(keep, goal.at_least)
        for group in least:
            targets.of[group] = max(targets.of[group], least[group])
        for group, start in self._start.items():
            targets.of[group] += max(min(start - targets.of[group], keep - targets.total), 0)
        if shares is not None and self._pods_wait and targets.total >= survey.policy.ceiling:
            self.crowded_out = running_need
        self._explain()

    @property
    def launches(self) -> bool:
        return any(self._targets.of[group] > start for group, start in self._start.items())

    @property
    def given_up(self) -> int:
        """Weight that failing groups owed and that is no longer wanted."""
        return max(sum(self._start.values()) - self._targets.total, 0)

    @property
    def afforded(self) -> int | None:
        """A group that replaces an instance a second time must not earn the pool more swaps."""
        if self._purse is None:
            return None
        total, before = self._targets.total, self._survey.memory.afforded
        return total if before is None or self._purse.covers(self._targets.of) else min(total, before)

    def _allowance(self) -> int:
        return int(max(min(self._limit - self._targets.total, sum(map(self._targets.room, self._targets.of))), 0))

    def _room(self, group: str) -> int:
        room = self._targets.room(group)
        if self._purse is None:
            return room
        return int(min(room, max(self._purse.room(self._targets.of, group), self._unpriced_to - self._targets.total)))

    def _buy_for_pods(self) -> None:
        survey, targets = self._survey, self._targets
        bought: Counter[str] = Counter()
        refused = False
        for purchase in survey.demand.purchases:
            if refused and purchase.follows:
                continue
            group = purchase.group
            wanted = survey.groups[group].committed + self.awaited[group] + purchase.weight
            missing = targets.short_of_desired(group, wanted)
            added = min(missing, self._allowance(), targets.room(group))
            if added > self._room(group):
                added, self._too_dear = self._room(group) // purchase.weight * purchase.weight, True
            at_worst = missing + purchase.worst_weight - purchase.weight if purchase.worst_weight else 0
            if at_worst and targets.total + at_worst > survey.policy.ceiling:
                added = 0  # nodes in the other zones would only be removed again
            targets.of[group] += added
            refused = added < missing
            self._pods_wait |= refused
            if added or not missing:
                self.awaited[group] += purchase.weight
                bought[group] += purchase.nodes * (targets.of[group] > self._start[group] and added > 0)
        for group, nodes in sorted(bought.items()):
            if nodes:
                self.reasons.append(
                    Reason(ReasonCode.PODS_NEED_NODES, f"pending pods need {count(nodes, 'new node')} in {group}")
                )

    def _supply(self, need: Resources, shares: Mapping[str, float] | None) -> None:
        """Add the least weight that brings each resource up to the need, counting each group at its own size."""
        sizes, targets = self._survey.sizes, self._targets
        # Devices first: their nodes bring cpus and memory too.
        for name in reversed(targets.supply.short_of(need)):
            missing = need[name] * (1 - TOLERANCE) - targets.supply[name]
            if missing <= 0:
                continue
            groups = [group for group, size in sizes.items() if size[name] > 0]
            split = self._even(groups) if shares is None else self._shared(groups, shares)
            enough = int(missing / min(sizes[group][name] for group in groups)) + 1
            low, high = int(missing / max(sizes[group][name] for group in groups)), enough
            high = min(high, self._allowance() + 1)
            low = min(low, high)
            while low < high:
                middle = (low + high) // 2
                gain = sum(sizes[group][name] * weight for group, weight in split(middle).items())
                low, high = (low, middle) if gain >= missing else (middle + 1, high)
            self._add(split, low)

    def _add(self, split: _Split, weight: int) -> None:
        allowed = min(weight, self._allowance())
        if purse := self._purse:
            targets, free = self._targets.of, self._unpriced_to - self._targets.total
            allowed = bisect.bisect(
                range(1, allowed + 1), False, key=lambda n: n > free and not purse.affords(targets, split(n))
            )
        added = split(allowed)
        self._frustrated |= sum(added.values()) < weight
        for group, amount in added.items():
            self._targets.of[group] += amount
        if purse and sum(added.values()) < weight and self._allowance():
            self._too_dear |= any(self._targets.room(group) and not self._room(group) for group in self._targets.of)

    def _even(self, groups: list[str]) -> _Split:
        targets, tiers = self._targets, dict[tuple[bool, int], dict[str, int]]()
        for group in groups:
            supply = self._survey.groups[group]
            tiers.setdefault((supply.last_resort, -supply.group.priority), {})[group] = self._room(group)
        owed = self._owed()

        def split(weight: int) -> dict[str, int]:
            added: dict[str, int] = {}
            for _, rooms in sorted(tiers.items()):
                added |= split_owed_first(targets.of, rooms, owed, weight - sum(added.values()))
            return added

        return split

    def _owed(self) -> dict[str, int]:
        """A recycled node's pods may fit nowhere but in its own group, so its replacement is bought there."""
        marks, owed = self._survey.memory.recycling.marks, {}
        for group, supply in self._survey.groups.items() if marks else ():
            marked = weight_of(m for m in supply.members if (mark := marks.get(m.instance.id)) and mark.in_kind)
            if (weight := min(marked, supply.displaced) + supply.target - self._targets.of[group]) > 0 and marked:
                owed[group] = weight
        return owed

    def _shared(self, groups: list[str], shares: Mapping[str, float]) -> _Split:
        rooms = {group: self._room(group) for group in groups}
        return lambda weight: split_by_share(shares, rooms, weight)

    def _explain(self) -> None:
        survey, targets, policy = self._survey, self._targets, self._survey.policy
        for group, supply in survey.groups.items():
            if supply.stuck and targets.of[group] < self._start[group] and self.launches:
                moved = self._start[group] - targets.of[group]
                self.reasons.append(
                    Reason(ReasonCode.SHORTFALL_MOVED, f"{moved} that {group} has not launched is asked elsewhere")
                )
        if self._purse and (unpriced := [g for g in self._purse.unpriced if targets.of[g] > self._start[g]]):
            cure = "add its instance types to on_demand_prices"
            self.reasons.append(
                Reason(ReasonCode.PRICE_UNKNOWN, f"max_hourly_cost cannot limit {some(unpriced)}; {cure}")
            )
        blocked = any(report.reason.code == ReasonCode.POD_BLOCKED for report in survey.demand.reports)
        if not (self._frustrated or self._pods_wait or blocked):
            return
        if self._purse and self._too_dear and targets.total < policy.ceiling:
            spent = f"the target costs {money(self._purse.cost(targets.of))} an hour"
            self.reasons.append(
                Reason(
                    ReasonCode.MAX_HOURLY_COST,
                    f"more is needed, but {spent}, and max_hourly_cost is {self._purse.limit:g}",
                )
            )
        elif targets.total >= policy.ceiling or (self._pods_wait and self._limit >= policy.ceiling):
            self.reasons.append(
                Reason(ReasonCode.MAX_CAPACITY, f"more is needed, but max_capacity is {policy.max_capacity}")
            )
        elif targets.total >= self._limit:
            self.reasons.append(Reason(ReasonCode.STEP_LIMIT, f"max_weight_to_add allows {self._step:g} more for now"))
        elif all(supply.cannot_grow for supply in survey.groups.values()):
            causes = "; ".join(f"{group}: {supply.cannot_grow}" for group, supply in survey.groups.items())
            self.reasons.append(
                Reason(ReasonCode.NO_GROUP_CAN_GROW, f"more is needed, but no group can grow ({causes})")
            )
        elif full := [group for group, s in survey.groups.items() if not s.cannot_grow and not targets.room(group)]:
            limits = ", ".join(f"{group} is at its MaxSize of {survey.groups[group].group.max_size}" for group in full)
            self.reasons.append(Reason(ReasonCode.MAX_CAPACITY, f"more is needed, but {limits}"))
