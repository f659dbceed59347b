"""Empties a node that the cloud is about to terminate. We neither terminate the instance nor can prevent that."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Final

from clusterman.actions.context import ActionContext
from clusterman.actions.departure import Departure
from clusterman.actions.drain import SETTLE_SECONDS
from clusterman.actions.task import Lane, Task
from clusterman.core.nodes import INTERRUPTED_TAINT, Node
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.pods import Pod
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.selectors import Taint, untolerated
from clusterman.core.wording import count, some
from clusterman.errors import ActionError, ClustermanError

logger = logging.getLogger(__name__)

# Pods that remain this long before the deadline are deleted: Kubernetes' default grace period, plus a margin.
FORCE_DELETE_SECONDS: Final = 45
_POLL_SECONDS: Final = 5.0
# With less time than this, the node leaves its load balancers at once, whatever pods it runs.
_HURRY_SECONDS: Final = 180
_TAINTS: Final = (Taint(INTERRUPTED_TAINT),)


class Evacuation(Task):
    action, lane = Action.EVACUATE, Lane.DRAIN

    def __init__(
        self,
        context: ActionContext,
        instance_id: str,
        group: str,
        node: str,
        policy: DrainPolicy,
        seconds: float | None,
    ) -> None:
        """`seconds` is the time left. Without it the node is only tainted, and the planner drains it later."""
        super().__init__(context, instance_id, group)
        self._name, self._policy, self._deadline = node, policy, None if seconds is None else self.created + seconds
        self._tainted = False
        self._departure = Departure(context, self._check_allowed)

    def _step(self) -> Outcome | float:
        scheduler, now = self.context.scheduler, self.context.clock.now()
        self._check_allowed()
        if not self._tainted:
            scheduler.condemn(self._name, now)
            self._tainted = True
            if self._deadline is not None:
                left = self._deadline - self.context.elapsed()
                hurry = left < _HURRY_SECONDS and self._policy.deregistration_seconds > 0
                with _logging_errors():
                    self._departure.announce(self._name, left, deregister=hurry)
                return SETTLE_SECONDS  # this also lets other interrupted nodes be tainted before any pod moves
        if self._deadline is None:
            return self._outcome(Result.DONE, f"{self._name} accepts no new pods, and will be replaced")

        node = scheduler.node(self._name)
        if node is None or node.instance_id not in (None, self.subject):
            return self._outcome(Result.DONE, f"{self._name} is empty")
        left = self._deadline - self.context.elapsed()
        if not node.load.tasks:
            with _logging_errors():
                if left > 0 and (wait := self._departure.before_termination(node, self._policy)):
                    return min(wait, left)
            return self._outcome(Result.DONE, f"{self._name} is empty")
        self._remove_pods(node, force=left <= FORCE_DELETE_SECONDS)
        if left >= _HURRY_SECONDS and self._policy.mode is not DrainMode.WAIT:
            with _logging_errors():
                self._departure.before_evictions(node, self._policy)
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
                self._policy.mode is not DrainMode.WAIT
                and not pod.protection
                and untolerated(_TAINTS, pod.needs.tolerations)
            ):
                self._evict(pod)

    def _evict(self, pod: Pod) -> None:
        try:
            self.context.scheduler.evict(pod)
        except ActionError as error:
            # A pod with two disruption budgets cannot be evicted. Go on with the others; it is deleted later.
            logger.warning("%s", error)


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    """For the steps that must never hold the evictions back."""
    try:
        yield
    except ClustermanError as error:
        logger.warning("%s", error)
