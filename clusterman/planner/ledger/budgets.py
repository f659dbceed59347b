"""What a plan may still remove: weight, tasks, and evictions under each PodDisruptionBudget."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from clusterman.core.filler import is_expendable
from clusterman.core.pods import Pod
from clusterman.core.policy import DISRUPTIONS, DrainMode
from clusterman.core.reasons import ReasonCode
from clusterman.core.tolerating import may_end_with
from clusterman.core.wording import count
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.cluster.usage import disrupts
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState


class Budgets:
    """Each `over_` method says why a removal would exceed a budget, and changes nothing."""

    def __init__(self, pool: PoolState) -> None:
        self._policy, self._index = pool.policy, pool.budgets
        self._weight_left, self._tasks_left = pool.policy.max_weight_to_remove, pool.policy.max_tasks_to_kill
        self._evictions: Counter[str] = Counter()  # by PodDisruptionBudget
        self._ending: Counter[str] = Counter()  # pods that may end with their instances, by PodDisruptionBudget
        self._decrements: Counter[str] = Counter()  # weight, by group
        neighbours = pool.snapshot.neighbours
        self._elsewhere = neighbours.evictions if neighbours else {}
        self.drains_left = math.inf  # of nodes with tasks, under the cluster's limit
        if neighbours and (most := pool.policy.cluster_limits.max_disruptions) is not None:
            under_way = sum(map(disrupts, pool.in_state(State.DRAINING)))
            self.drains_left = max(most - neighbours.taken.get(DISRUPTIONS, 0) - under_way, 0)

    def copy(self) -> "Budgets":
        other = copy.copy(self)
        other._evictions, other._decrements = self._evictions.copy(), self._decrements.copy()
        other._ending = self._ending.copy()
        return other

    @property
    def weight_left(self) -> int:
        return self._weight_left

    @property
    def tasks_left(self) -> float:
        return self._tasks_left

    @property
    def evictions(self) -> Mapping[str, int]:
        return self._evictions

    def decrements(self, group: str) -> int:
        """The weight by which the chosen removals will lower the group's desired capacity."""
        return self._decrements[group]

    def over_weight(self, member: Member) -> Blocker | None:
        weight, limit = member.instance.weight, self._policy.max_weight_to_remove
        if member.interrupted_and_empty:
            return None
        if weight > limit:
            message = f"it weighs {weight}, more than max_weight_to_remove ({limit}) ever allows"
            return Blocker(ReasonCode.TOO_HEAVY, message)
        if weight > self._weight_left:
            message = f"max_weight_to_remove ({limit}) is used up for now"
            return Blocker(ReasonCode.WEIGHT_BUDGET, message, Scope.MOMENT)
        return None

    def over_cluster(self, member: Member) -> Blocker | None:
        if self.drains_left >= 1 or not _starts_disruption(member):
            return None
        message = f"cluster_limits.max_disruptions ({self._policy.cluster_limits.max_disruptions}) is used up for now"
        return Blocker(ReasonCode.CLUSTER_DISRUPTIONS, message, Scope.MOMENT)

    def over_tasks(self, member: Member, evicted: Sequence[Pod]) -> Blocker | None:
        limit = self._policy.max_tasks_to_kill
        tasks = self._tasks(member, evicted)
        # The pods of an interrupted node are lost whatever the budget says.
        if tasks <= self._tasks_left or member.interrupted:
            return None
        allowance = f"is {limit:g}" if self._tasks_left == limit else f"({limit:g}) has {self._tasks_left:g} left"
        message = f"it runs {count(tasks, 'task')}, and max_tasks_to_kill {allowance}"
        return Blocker(ReasonCode.TASK_BUDGET, message)

    def over_disruptions(self, member: Member, evicted: Sequence[Pod], *, in_turn: bool = False) -> Blocker | None:
        """Pods that are evicted `in_turn` with those of other nodes do not compete with them for a budget."""
        needed: dict[str, int] = {}
        allowed = {}
        for pod in (*evicted, *self._filler(member)):
            covering = self._index.limiting(pod)
            if len(covering) > 1:
                names = " and ".join(budget.key for budget in covering)
                message = f"pod {pod.key} cannot be evicted: it is under both {names}"
                return Blocker(ReasonCode.DISRUPTION_BUDGET, message)
            for budget in covering:
                key = budget.key
                needed[key] = needed.get(key, 0) + 1
                spent = self._elsewhere.get(key, 0) + (0 if in_turn else self._evictions.get(key, 0))
                allowed[key] = max(budget.allowed - spent, 0)
        evicting = in_turn or member.is_evicted_under(self._policy)
        if evicting and member.state is State.DRAINING:
            return None  # its own evictions have used the budget, and the API server paces the rest
        for key, evictions in sorted(needed.items()):
            # A drain evicts as the budget allows, so one at a time is enough.
            if allowed[key] < (1 if evicting else evictions):
                message = f"disruption budget {key} allows {count(allowed[key], 'more eviction')}"
                return Blocker(ReasonCode.DISRUPTION_BUDGET, message if evicting else f"{message}, not {evictions}")
        for key, (pods, left) in sorted(self.ending_with(member).items()):
            if pods > left and not member.interrupted:
                message = f"{key} allows {left} more, and {count(pods, 'pod')} could come back and end with the node"
                return Blocker(ReasonCode.DISRUPTION_BUDGET, message)
        return None

    def ending_with(self, member: Member) -> dict[str, tuple[int, int]]:
        """By PodDisruptionBudget: the member's pods that may end with it, and how many more may do so.

        Their replacements can land on a draining node and become ready, so the API server does not pace them.
        """
        node, found = member.node, dict[str, tuple[int, int]]()
        for pod in node.load.tasks if node and self._policy.draining.mode is not DrainMode.WAIT else ():
            if node and not pod.terminating and may_end_with(node, pod):
                for budget in self._index.limiting(pod):
                    left = budget.allowed - self._elsewhere.get(budget.key, 0) - self._ending[budget.key]
                    found[budget.key] = found.get(budget.key, (0, 0))[0] + 1, max(left, 0)
        return found

    def charge(self, member: Member, evicted: Sequence[Pod]) -> None:
        self._weight_left -= 0 if member.interrupted_and_empty else member.instance.weight
        self._ending.update({key: pods for key, (pods, _) in self.ending_with(member).items()})
        self.drains_left -= _starts_disruption(member)
        self._tasks_left -= 0 if member.interrupted else self._tasks(member, evicted)
        for pod in (*evicted, *self._filler(member)):
            for budget in self._index.limiting(pod):
                self._evictions[budget.key] += 1

    def spend_weight(self, weight: int) -> None:
        self._weight_left -= weight

    def count_decrement(self, member: Member) -> None:
        self._decrements[member.group] += member.instance.weight

    def _tasks(self, member: Member, evicted: Sequence[Pod]) -> int:
        return len(evicted) + sum(not is_expendable(pod) for pod in self._filler(member))

    def _filler(self, member: Member) -> list[Pod]:
        """The filler that is evicted with its tasks."""
        if member.node is None or self._policy.draining.mode is DrainMode.WAIT:
            return []
        return [pod for pod in member.node.load.filler if not pod.terminating]


def _starts_disruption(member: Member) -> bool:
    return member.state is not State.DRAINING and disrupts(member)
