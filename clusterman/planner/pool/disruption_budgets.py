"""Which PodDisruptionBudgets cover a pod."""

from collections.abc import Sequence

from clusterman.core.lazy import cached_property
from clusterman.core.pods import DisruptionBudget, Health, Pod
from clusterman.core.selectors import matches
from clusterman.planner.fit.indexes import ByLabels, SelectorIndex


class BudgetIndex:
    """Built on first use, since most cycles evict nothing."""

    def __init__(self, budgets: Sequence[DisruptionBudget]) -> None:
        self._budgets = budgets
        self.covering = ByLabels(self._find).of

    def limiting(self, pod: Pod) -> list[DisruptionBudget]:
        """Those that the API server checks when the pod is evicted. If there are two, it always refuses."""
        covering = self.covering(pod)
        if not covering or pod.health is Health.READY:
            return covering
        exempt = pod.health is Health.PENDING or (len(covering) == 1 and not covering[0].guards_unready)
        return [] if exempt else covering

    def _find(self, pod: Pod) -> list[DisruptionBudget]:
        candidates = self._index.candidates(pod.namespace, pod.labels)
        return sorted((each for each in candidates if matches(each.selector, pod.labels)), key=lambda each: each.key)

    @cached_property
    def _index(self) -> SelectorIndex[DisruptionBudget]:
        index = SelectorIndex[DisruptionBudget]()
        for budget in self._budgets:
            index.add(budget, budget.selector, (budget.namespace,))
        return index
