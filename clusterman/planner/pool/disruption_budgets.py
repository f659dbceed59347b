"""Which PodDisruptionBudgets cover a pod."""

from collections.abc import Sequence
from functools import cached_property

from clusterman.core.pods import DisruptionBudget, Pod
from clusterman.core.selectors import matches
from clusterman.planner.fit.indexes import ByLabels, SelectorIndex


class BudgetIndex:
    """Built on first use, since most cycles evict nothing."""

    def __init__(self, budgets: Sequence[DisruptionBudget]) -> None:
        self._budgets = budgets
        self.covering = ByLabels(self._find).of

    def _find(self, pod: Pod) -> list[DisruptionBudget]:
        candidates = self._index.candidates(pod.namespace, pod.labels)
        return sorted((each for each in candidates if matches(each.selector, pod.labels)), key=lambda each: each.key)

    @cached_property
    def _index(self) -> SelectorIndex[DisruptionBudget]:
        index = SelectorIndex[DisruptionBudget]()
        for budget in self._budgets:
            index.add(budget, budget.selector, (budget.namespace,))
        return index
