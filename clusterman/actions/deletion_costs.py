"""Annotates pods with the plan's deletion costs, slowly enough not to load the API server."""

from collections import deque
from collections.abc import Iterable
from typing import Final

from clusterman.actions.context import ActionContext
from clusterman.actions.task import Lane, Task
from clusterman.core.plan import Action, DeletionCost, Outcome, Result
from clusterman.core.wording import duration
from clusterman.errors import ClustermanError
from clusterman.ports import DeletionCosts

_PODS_PER_STEP: Final = 10
_STEP_SECONDS: Final = 0.1
_REST_SECONDS: Final = 900


class SetDeletionCosts(Task):
    """They are only a hint. So success is not reported, and a refusal does not fail the cycle."""

    action, lane = Action.ANNOTATE, Lane.DRAIN

    def __init__(self, context: ActionContext, scheduler: DeletionCosts, costs: Iterable[DeletionCost]) -> None:
        super().__init__(context, "pod-deletion-cost", "")
        self._scheduler = scheduler
        self._left = deque((pod, each.cost) for each in costs for pod in each.pods)

    def _step(self) -> float | None:
        self._check_allowed()
        for _ in range(min(_PODS_PER_STEP, len(self._left))):
            self._scheduler.set_deletion_cost(*self._left[0])
            self._left.popleft()
        return _STEP_SECONDS if self._left else None

    def _give_up(self, error: ClustermanError) -> Outcome:
        self.context.annotate_after = self.context.elapsed() + _REST_SECONDS
        verb, otherwise = "set", "set consolidation.pod_deletion_cost to false"
        if all(cost is None for _, cost in self._left):
            verb, otherwise = "remove", "wait until those pods are replaced"
        message = (
            f"cannot {verb} the deletion cost of pods, and will try again in {duration(_REST_SECONDS)}: {error}. "
            f"Allow the verb patch on pods, or {otherwise}"
        )
        return self._outcome(Result.DEFERRED, message)
