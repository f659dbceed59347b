"""Empties a node that the cloud is about to terminate. We neither terminate the instance nor can prevent that."""

import logging
from typing import Final

from clusterman.actions.context import ActionContext
from clusterman.actions.drain import SETTLE_SECONDS
from clusterman.actions.task import Lane, Task
from clusterman.core.nodes import INTERRUPTED_TAINT, Node
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode
from clusterman.core.selectors import Taint, untolerated
from clusterman.core.wording import count, some
from clusterman.errors import ActionError

logger = logging.getLogger(__name__)

# Pods that remain this long before the deadline are deleted: Kubernetes' default grace period, plus a margin.
FORCE_DELETE_SECONDS: Final = 45
_POLL_SECONDS: Final = 5.0
_TAINTS: Final = (Taint(INTERRUPTED_TAINT),)


class Evacuation(Task):
    action, lane = Action.EVACUATE, Lane.DRAIN

    def __init__(
        self, context: ActionContext, instance_id: str, group: str, node: str, mode: DrainMode, seconds: float | None
    ) -> None:
        """`seconds` is the time left. Without it the node is only tainted, and the planner drains it later."""
        super().__init__(context, instance_id, group)
        self._name, self._mode, self._deadline = node, mode, None if seconds is None else self.created + seconds
        self._tainted = False

    def _step(self) -> Outcome | float:
        scheduler, now = self.context.scheduler, self.context.clock.now()
        self._check_allowed()
        if not self._tainted:
            scheduler.condemn(self._name, now)
            self._tainted = True
            if self._deadline is not None:
                return SETTLE_SECONDS  # this also lets other interrupted nodes be tainted before any pod moves
        if self._deadline is None:
            return self._outcome(Result.DONE, f"{self._name} accepts no new pods, and will be replaced")

        node = scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self.subject) or not node.load.tasks:
            return self._outcome(Result.DONE, f"{self._name} is empty")
        left = self._deadline - self.context.elapsed()
        self._remove_pods(node, force=left <= FORCE_DELETE_SECONDS)
        if left <= 0:
            pods = sorted(pod.key for pod in node.load.tasks)
            remaining = f"{count(len(pods), 'pod')} ({some(pods)})"
            return self._outcome(Result.TIMED_OUT, f"{self._name} still runs {remaining} at its deadline")
        return min(_POLL_SECONDS, left - FORCE_DELETE_SECONDS if left > FORCE_DELETE_SECONDS else left)

    def _remove_pods(self, node: Node, *, force: bool) -> None:
        for pod in node.load.tasks:
            self._check_allowed()
            if pod.terminating:
                continue
            if force:
                self.context.scheduler.kill(pod)
            elif (
                self._mode is not DrainMode.WAIT and not pod.protection and untolerated(_TAINTS, pod.needs.tolerations)
            ):
                self._evict(pod)

    def _evict(self, pod: Pod) -> None:
        try:
            self.context.scheduler.evict(pod)
        except ActionError as error:
            # A pod with two disruption budgets cannot be evicted. Go on with the others; it is deleted later.
            logger.warning("%s", error)
