"""Whether one node can go without harm: protections, the removal budget, disruption budgets and fit."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.nodes import DRAIN_TAINT, Node
from clusterman.core.plan import Reason
from clusterman.core.pods import DisruptionBudget, Pod
from clusterman.core.policy import DrainMode
from clusterman.core.protection import protection_of
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import SelectorIndex, Taint, matches, untolerated
from clusterman.core.wording import count, duration
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import BinList, PackingState
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState

_DRAINING = (Taint(DRAIN_TAINT),)


def _movers(node: Node) -> list[Pod]:
    return [pod for pod in node.load.tasks if not pod.replaced]


class Safety:
    """Clears removals one after another, each against what those before it have used up."""

    def __init__(self, survey: PoolState) -> None:
        self._survey, self._policy = survey, survey.policy
        self.weight_left = survey.policy.max_weight_to_remove
        self._tasks_left = survey.policy.max_tasks_to_kill
        self._disruptions: Counter[str] = Counter()
        self._emptied: list[Node] = []
        self._destinations: tuple[PackingState, dict[str, Bin], BinList] | None = None

    def forbids(self, member: Member) -> Reason | None:
        """What keeps this instance whatever else is removed."""
        survey, policy, instance, node = self._survey, self._policy, member.instance, member.node
        if instance.protection:
            return Reason(ReasonCode.PROTECTED, instance.protection)
        if cause := survey.groups[member.group].group.cannot_shrink:
            return Reason(ReasonCode.GROUP_BUSY, cause)
        if survey.memory.just_ended(instance.id, survey.now):
            return Reason(ReasonCode.ENDING, "its termination has been sent")
        if (until := survey.memory.drain_backoffs.get(instance.id, 0)) > survey.now:
            return Reason(
                ReasonCode.DRAIN_BACKOFF, f"its last removal did not finish; next try in {duration(until - survey.now)}"
            )
        if waiting := survey.demand.reserved.get(instance.id):
            if not waiting[0].uid:
                return Reason(ReasonCode.HEADROOM, "it holds room that the headroom signal asks for")
            return Reason(ReasonCode.AWAITED, f"pending pod {waiting[0].key} is expected on it")
        if node is None:
            return None
        if cause := protection_of(node, policy.draining.mode):
            return Reason(ReasonCode.PROTECTED, cause)
        by_address = node.instance_id is None and node.draining_since and not node.ready
        if by_address and (instance.launched or survey.now) > (node.draining_since or 0) + CLOCK_SLACK_SECONDS:
            return Reason(ReasonCode.PROTECTED, "the drain at its address began before it launched")
        if node.name in survey.finder.contested:
            return Reason(ReasonCode.PROTECTED, "another ready node claims the same instance")
        if (pool := node.labels.get(policy.node_label_key, policy.pool)) != policy.pool:
            return Reason(ReasonCode.PROTECTED, f"its label {policy.node_label_key} puts it in pool {pool}")
        if policy.min_node_age_seconds and member.age(survey.now) < policy.min_node_age_seconds:
            return Reason(
                ReasonCode.TOO_YOUNG, f"it is younger than min_node_age_seconds ({policy.min_node_age_seconds:g})"
            )
        return None

    def over_weight(self, member: Member) -> Reason | None:
        weight, limit = member.instance.weight, self._policy.max_weight_to_remove
        if member.vacated:
            return None
        if weight > limit:
            return Reason(
                ReasonCode.TOO_HEAVY, f"it weighs {weight}, more than max_weight_to_remove ({limit}) ever allows"
            )
        if weight > self.weight_left:
            return Reason(ReasonCode.WEIGHT_BUDGET, f"max_weight_to_remove ({limit}) is used up for now")
        return None

    def over_tasks(self, member: Member) -> Reason | None:
        tasks, limit = sum(not pod.terminating for pod in self._moving(member)), self._policy.max_tasks_to_kill
        # Those of an interrupted node are lost whatever the budget says.
        if tasks <= self._tasks_left or member.interrupted:
            return None
        allowance = f"is {limit:g}" if self._tasks_left == limit else f"({limit:g}) has {self._tasks_left:g} left"
        return Reason(ReasonCode.TASK_BUDGET, f"it runs {count(tasks, 'task')}, and max_tasks_to_kill {allowance}")

    def _evicts(self, member: Member) -> bool:
        draining = self._policy.draining
        return (draining.turned_on() if member.outgoing else draining).mode is DrainMode.EVICT

    def _moving(self, member: Member) -> list[Pod]:
        return _movers(member.node) if member.node and self._policy.draining.mode is not DrainMode.WAIT else []

    def clear(self, member: Member) -> Reason | None:
        """Charge the removal to every budget and rehouse its pods; or change nothing and say what prevents it."""
        if refusal := self.over_weight(member):
            return refusal
        node, moving = member.node, self._moving(member)
        evicted = [pod for pod in moving if not pod.terminating]
        if self._evicts(member) and (
            clinging := [pod.key for pod in evicted if not untolerated(_DRAINING, pod.needs.tolerations)]
        ):
            return Reason(
                ReasonCode.TOLERATES_DRAIN,
                f"pod {min(clinging)} tolerates the drain's taint, so it could come straight back",
            )
        if refusal := self.over_tasks(member):
            return refusal
        disruptions: Counter[str] = Counter()
        if evicted and (refusal := self._disruption_refusal(member, evicted, disruptions)):
            return refusal
        if node and (obstacle := self._rehouse(node, moving)):
            return Reason(ReasonCode.NO_ROOM, obstacle)
        self.weight_left -= 0 if member.vacated else member.instance.weight
        self._tasks_left -= 0 if member.interrupted else len(evicted)
        self._disruptions += disruptions
        return None

    def destinations(self, node: Node, others: Iterable[Node]) -> dict[str, str] | str:
        """The node that each of its tasks would fit on once `others` have gone too, or why one would not."""
        for other in others:
            self._rehouse(other, _movers(other))
        if obstacle := self._rehouse(node, _movers(node)):
            return obstacle
        moving = {pod.uid for pod in node.load.tasks}
        bins = self._destinations[1].values() if self._destinations else ()
        return {pod.key: bin.name for bin in bins if not bin.gone for pod in bin.placed if pod.uid in moving}

    @cached_property
    def _budgets(self) -> tuple[list[DisruptionBudget], dict[str, SelectorIndex]]:
        budgets = sorted(self._survey.snapshot.cluster.budgets, key=lambda budget: budget.key)
        by_namespace: dict[str, SelectorIndex] = {}
        for position, budget in enumerate(budgets):
            by_namespace.setdefault(budget.namespace, SelectorIndex()).add(budget.selector, position)
        return budgets, by_namespace

    def _disruption_refusal(self, member: Member, pods: list[Pod], disruptions: Counter[str]) -> Reason | None:
        budgets, by_namespace = self._budgets
        allowed = {}
        for pod in pods:
            index = by_namespace.get(pod.namespace)
            candidates = [budgets[position] for position in sorted(index.candidates(pod.labels))] if index else []
            covering = [budget for budget in candidates if matches(budget.selector, pod.labels)]
            if len(covering) > 1:
                names = " and ".join(budget.key for budget in covering)
                return Reason(
                    ReasonCode.DISRUPTION_BUDGET, f"pod {pod.key} cannot be evicted: it is under both {names}"
                )
            for budget in covering:
                disruptions[budget.key] += 1
                allowed[budget.key] = max(budget.allowed - self._disruptions[budget.key], 0)
        evicting = self._evicts(member)
        if evicting and member.state is State.DRAINING:
            return None  # its own evictions have used the budget, and the API server paces the rest
        for key, needed in sorted(disruptions.items()):
            # A stale node has to go some day, so its pods may leave one at a time.
            if allowed[key] < (1 if evicting and member.stale else needed):
                return Reason(
                    ReasonCode.DISRUPTION_BUDGET, f"{key} allows {count(allowed[key], 'more eviction')}, not {needed}"
                )
        return None

    def _rehouse(self, node: Node, pods: list[Pod]) -> str | None:
        if self._destinations is None:
            if not pods:
                self._emptied.append(node)  # idle nodes need no board until a busy one asks for it
                return None
            self._destinations = self._lay_out()
        board, bins, shelf = self._destinations
        bin = bins.get(node.name) or Bin.of_node(node)
        return board.vacate(bin, pods + bin.placed, shelf)

    def _lay_out(self) -> tuple[PackingState, dict[str, Bin], BinList]:
        survey = self._survey
        board = PackingState(survey.snapshot.cluster)
        ranked = []
        for supply in survey.groups.values():
            for member in supply.serving:
                if node := member.node:
                    bin = Bin.of_node(node, supply.id)
                    for pod in survey.demand.reserved.get(member.instance.id, ()):
                        board.place(pod, pod.needs_with_companion, bin)
                    ranked.append((member.stale, -len(node.load.tasks), node.name, bin))
        # The nodes least likely to go come first, so that pods are seldom moved twice.
        shelf = BinList(entry[3] for entry in sorted(ranked, key=lambda entry: entry[:3]))
        bins = {bin.name: bin for bin in shelf.bins}
        for node in self._emptied:
            board.vacate(bins.get(node.name) or Bin.of_node(node), [], shelf)
        return board, bins, shelf
