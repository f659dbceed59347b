"""The steps of a drain besides evicting its tasks: load balancers first, then volumes and DaemonSet pods.

Each wait is bounded. One that runs out is logged, and the drain goes on.
"""

import logging
import math
from collections.abc import Callable
from typing import Final, cast

from clusterman.actions.context import ActionContext
from clusterman.core.departures import DrainStage
from clusterman.core.nodes import Node
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.tolerating import tolerates_drain
from clusterman.core.wording import count, duration, some
from clusterman.errors import ActionError
from clusterman.ports import DrainSteps

logger = logging.getLogger(__name__)

_POLL_SECONDS: Final = 2.0
_LONGEST_SLEEP_SECONDS: Final = 10.0  # a lease must be renewed meanwhile
# An instance that we terminate before the cloud does is not replaced a second time.
_BEFORE_DEADLINE_SECONDS: Final = 15


class Departure:
    """`before_evictions` and `before_termination` return the seconds until they should be called again, or 0."""

    def __init__(self, context: ActionContext, check_allowed: Callable[[], None]) -> None:
        self._context, self._check_allowed = context, check_allowed
        self._steps = cast(DrainSteps, context.scheduler) if issubclass(type(context.scheduler), DrainSteps) else None
        self._began: dict[DrainStage, float] = {}  # in elapsed time
        self._logged: set[DrainStage] = set()

    def before_evictions(self, node: Node, policy: DrainPolicy) -> float:
        if self._steps is None or not node.ready or not policy.deregistration_seconds:
            return 0
        # Such a pod would get no traffic until it is evicted, though its disruption budget counts it as available.
        if any(map(self._steps.load_balancers().reaches_only_through_its_node, node.load.tasks)):
            return 0
        return self._deregister(self._steps, node, policy)

    def before_termination(self, node: Node, policy: DrainPolicy) -> float:
        if self._steps is None or not node.ready:
            return 0
        if wait := self._deregister(self._steps, node, policy):
            return wait
        if node.load.tasks:
            return 0
        # The volumes come first, because a DaemonSet pod may be their driver. Then those of the DaemonSet pods follow.
        return self._detach(self._steps, node, policy) or self._stop_daemons(self._steps, node, policy)

    def announce(self, name: str, seconds_left: float, *, deregister: bool) -> None:
        """Records when the cloud takes the instance, which ends every wait for this node."""
        if self._steps:
            now = self._context.clock.now()
            times = {DrainStage.DEADLINE: now + seconds_left} | ({DrainStage.DEREGISTERING: now} if deregister else {})
            self._steps.record_stages(name, times)

    def _deregister(self, steps: DrainSteps, node: Node, policy: DrainPolicy) -> float:
        if not policy.deregistration_seconds:
            return 0
        left = self._left(steps, node, DrainStage.DEREGISTERING, policy.deregistration_seconds)
        return min(left, _LONGEST_SLEEP_SECONDS) if left > 0 and steps.load_balancers().may_exist else 0

    def _detach(self, steps: DrainSteps, node: Node, policy: DrainPolicy) -> float:
        if not policy.volume_detach_seconds:
            return 0
        in_use = {(pod.namespace, claim) for pod in node.pods for claim in pod.claims}
        if (attached := steps.attached_volumes(node.name) - len(in_use)) <= 0:
            return 0
        return self._poll(
            steps, node, DrainStage.DETACHING, policy.volume_detach_seconds, f"has {count(attached, 'volume')} attached"
        )

    def _stop_daemons(self, steps: DrainSteps, node: Node, policy: DrainPolicy) -> float:
        # One that tolerates the taint would be created again at once, so it runs until the instance ends.
        pods = [pod for pod in node.pods if pod.owner.startswith("DaemonSet/") and not tolerates_drain(pod)]
        if not pods or not policy.daemonset_seconds or policy.mode is not DrainMode.EVICT:
            return 0
        state = f"runs {some(sorted(pod.key for pod in pods))}"
        wait = self._poll(steps, node, DrainStage.STOPPING_DAEMONS, policy.daemonset_seconds, state)
        for pod in (pod for pod in pods if wait and not pod.terminating):
            self._check_allowed()
            try:
                self._context.scheduler.evict(pod)
            except ActionError as error:
                logger.debug("%s", error)  # it is named when the wait runs out
        return wait

    def _poll(self, steps: DrainSteps, node: Node, stage: DrainStage, seconds: float, state: str) -> float:
        if (left := self._left(steps, node, stage, seconds)) > 0:
            return min(left, _POLL_SECONDS)
        if stage not in self._logged:
            self._logged.add(stage)
            waited = duration(self._context.elapsed() - self._began[stage])
            logger.warning("%s still %s after %s; its drain goes on", node.name, state, waited)
        return 0

    def _left(self, steps: DrainSteps, node: Node, stage: DrainStage, seconds: float) -> float:
        """Begins the stage if it has not begun. The wall clock is used once, for a stage that we did not begin."""
        now, elapsed = self._context.clock.now(), self._context.elapsed()
        if stage not in node.stages:
            self._check_allowed()
            steps.record_stages(node.name, {stage: now})
            self._began.setdefault(stage, elapsed)
        elif stage not in self._began:
            self._began[stage] = elapsed - max(now - node.stages[stage], 0)
        until_deadline = node.stages.get(DrainStage.DEADLINE, math.inf) - now - _BEFORE_DEADLINE_SECONDS
        return min(self._began[stage] + seconds - elapsed, until_deadline)
