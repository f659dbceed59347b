"""Changes a group's desired capacity without letting the cloud terminate an instance."""

import logging

from clusterman.actions.context import ActionContext
from clusterman.actions.settling import SettleWait
from clusterman.actions.task import Lane, Task
from clusterman.core.groups import Group, Lifecycle
from clusterman.core.plan import Action, GroupChange, Outcome, Result
from clusterman.errors import ActionError, SettlingError

logger = logging.getLogger(__name__)


class Resize(Task):
    action, lane = Action.RESIZE, Lane.RESIZE

    def __init__(self, context: ActionContext, change: GroupChange) -> None:
        super().__init__(context, change.id, change.id)
        self._change = change
        self._sent: int | None = None
        self._settle_wait = SettleWait(context.elapsed)

    def _step(self) -> Outcome | float:
        try:
            return self._resize()
        except SettlingError as error:
            return self._settle_wait.next_delay() or self._outcome(
                Result.FAILED, self._settle_wait.timeout_message(error)
            )

    def _resize(self) -> Outcome:
        with self.context.writing_to(self.group):
            growing = self._change.desired > self._change.current_desired
            group = self.context.recent(self.group) if growing else self.context.cloud.group(self.group)
            if group.desired == self._sent:
                return self._done(group.desired)
            if group.settling:
                raise SettlingError(f"{self.group} is still being modified")
            # A drain may have lowered the capacity since the plan was made, so also apply the plan as a difference.
            shifted = group.desired + self._change.desired - self._change.current_desired
            if growing:
                desired = min(self._change.desired, shifted, group.max_size)
                if desired <= group.desired:
                    return self._outcome(
                        Result.CALLED_OFF, f"the desired capacity of {self.group} is already {group.desired}"
                    )
                self._protect_before_growth(group)
            elif group.upgrading:
                return self._outcome(Result.CALLED_OFF, group.upgrading)
            else:
                desired = max(min(self._change.desired, group.desired), shifted, group.fulfilled, group.min_size)
                if desired >= group.desired or not self._protect_before_lowering(group):
                    return self._outcome(
                        Result.CALLED_OFF, f"{self.group} has launched instances since the plan was made"
                    )
            self._check_allowed()
            self._sent = desired
            self.context.cloud.set_desired(self.group, desired)
            return self._done(desired)

    def _protect_before_growth(self, group: Group) -> None:
        wanted = set(self._change.shield)
        if unprotected := [i.id for i in group.alive if i.id in wanted and i.lifecycle is Lifecycle.RUNNING]:
            self._check_allowed()
            try:
                self.context.cloud.shield(self.group, unprotected, shielded=True)
            except ActionError as error:
                logger.warning("%s; growing the group anyway", error)

    def _protect_before_lowering(self, group: Group) -> bool:
        """Sets scale-in protection on every instance, or returns False if that is not possible.

        If another instance launches just now, it is then the only one that the cloud can terminate.
        """
        unprotected = [instance for instance in group.alive if not instance.shielded]
        if any(
            instance.lifecycle is Lifecycle.PENDING or instance.id not in self._change.shield
            for instance in unprotected
        ):
            return False
        if unprotected:
            self._check_allowed()
            self.context.cloud.shield(self.group, [instance.id for instance in unprotected], shielded=True)
        return True

    def _done(self, desired: int) -> Outcome:
        return self._outcome(Result.DONE, f"{self.group}: desired capacity {self._change.current_desired} to {desired}")


class RemoveScaleInProtection(Task):
    action, lane = Action.UNSHIELD, Lane.RESIZE

    def __init__(self, context: ActionContext, change: GroupChange) -> None:
        super().__init__(context, change.id, change.id)
        self._instances = set(change.unshield)

    def _step(self) -> Outcome:
        with self.context.writing_to(self.group):
            group = self.context.cloud.group(self.group)
            instances = [instance.id for instance in group.alive if instance.id in self._instances]
            if group.would_scale_in or group.would_rebalance or not instances:
                return self._outcome(Result.CALLED_OFF, f"{self.group} has changed since the plan was made")
            self._check_allowed()
            self.context.cloud.shield(self.group, instances, shielded=False)
            return self._outcome(
                Result.DONE, f"{self.group}: removed our scale-in protection from {len(instances)} instances"
            )
