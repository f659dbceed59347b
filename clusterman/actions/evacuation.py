"""Emptying a node that the cloud is taking. Nothing here ends an instance, and nothing can keep it."""

import logging
from typing import Final

from clusterman.actions.drain import SETTLE_SECONDS
from clusterman.actions.task import ActionContext, Lane, Task
from clusterman.core.nodes import INTERRUPTED_TAINT, Node
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode
from clusterman.core.selectors import Taint, untolerated
from clusterman.core.wording import count, some
from clusterman.errors import ActionError

logger = logging.getLogger(__name__)

# Kubernetes' default grace period, and time for us to be late.
LAST_CALL_SECONDS: Final = 45
_POLL_SECONDS: Final = 5.0
_TAINTS: Final = (Taint(INTERRUPTED_TAINT),)


class Evacuation(Task):
    action, lane = Action.EVACUATE, Lane.DRAIN

    def __init__(
        self, context: ActionContext, instance_id: str, group: str, node: str, mode: DrainMode, deadline: float | None
    ) -> None:
        """With no `deadline` the node is only condemned, and the planner drains it once its pods fit elsewhere."""
        super().__init__(context, instance_id, group)
        self._name, self._mode, self._deadline = node, mode, deadline
        self._condemned = False

    def _step(self) -> Outcome | float:
        scheduler, now = self.context.scheduler, self.context.clock.now()
        self._check_mandate()
        if not self._condemned:
            scheduler.condemn(self._name, now)
            self._condemned = True
            if self._deadline is not None:
                return SETTLE_SECONDS  # in which, also, the other nodes of a wave get their taints
        if self._deadline is None:
            return self._ended(Result.DONE, f"{self._name} takes no more work, and will be replaced")

        node = scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self.subject) or not node.load.tasks:
            return self._ended(Result.DONE, f"{self._name} is empty")
        left = self._deadline - now
        self._move_out(node, last_call=left <= LAST_CALL_SECONDS)
        if left <= 0:
            pods = sorted(pod.key for pod in node.load.tasks)
            return self._ended(Result.TIMED_OUT, f"{self._name} goes with {count(len(pods), 'pod')} ({some(pods)})")
        return min(_POLL_SECONDS, left - LAST_CALL_SECONDS if left > LAST_CALL_SECONDS else left)

    def _move_out(self, node: Node, *, last_call: bool) -> None:
        for pod in node.load.tasks:
            self._check_mandate()
            if pod.terminating:
                continue
            if last_call:
                self.context.scheduler.kill(pod)
            elif (
                self._mode is not DrainMode.WAIT and not pod.protection and untolerated(_TAINTS, pod.needs.tolerations)
            ):
                self._evict(pod)

    def _evict(self, pod: Pod) -> None:
        try:
            self.context.scheduler.evict(pod)
        except ActionError as error:
            # One pod under two budgets must not hold up its neighbours. The last call ends it.
            logger.warning("%s", error)
