"""Evicts one pod from a node that stays, to make room there for a replacement."""

from clusterman.actions.context import ActionContext
from clusterman.actions.task import Lane, Task
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.policy import DrainPolicy
from clusterman.core.protection import protection_of
from clusterman.core.replacements import MovedPod


class EvictPod(Task):
    action, lane = Action.EVICT, Lane.DRAIN

    def __init__(self, context: ActionContext, pod: MovedPod, policy: DrainPolicy) -> None:
        super().__init__(context, pod.key, "")
        self._pod, self._policy = pod, policy

    def _step(self) -> Outcome | None:
        """It tries once. While the pod is still in the way, the next cycle asks again."""
        scheduler, wanted = self.context.scheduler, self._pod
        self._check_allowed()
        node = scheduler.node(wanted.node)
        pod = next((pod for pod in node.load.tasks if pod.uid == wanted.uid), None) if node else None
        if node is None or pod is None or pod.terminating:
            return None
        if cause := protection_of(node, self._policy):
            return self._outcome(Result.CALLED_OFF, f"pod {pod.key} stays on {node.name}: {cause}")
        if self.cancelled or not scheduler.evict(pod):
            return None
        return self._outcome(Result.DONE, f"evicted pod {pod.key} to make room on {node.name}")
