"""Which PodDisruptionBudgets cover a pod."""

from collections.abc import Sequence
from functools import cached_property

from clusterman.core.pods import DisruptionBudget, Pod
from clusterman.core.selectors import SelectorIndex, matches


class BudgetIndex:
    """Built on first use, since most cycles evict nothing."""

    def __init__(self, budgets: Sequence[DisruptionBudget]) -> None:
        self._budgets = budgets

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        index = self._by_namespace.get(pod.namespace)
        candidates = [self._budgets[position] for position in index.candidates(pod.labels)] if index else []
        return sorted((budget for budget in candidates if matches(budget.selector, pod.labels)), key=lambda b: b.key)

    @cached_property
    def _by_namespace(self) -> dict[str, SelectorIndex]:
        indexes: dict[str, SelectorIndex] = {}
        for position, budget in enumerate(self._budgets):
            indexes.setdefault(budget.namespace, SelectorIndex()).add(budget.selector, position)
        return indexes
