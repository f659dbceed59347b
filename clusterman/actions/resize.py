"""Changing a group's desired capacity without letting the cloud end an instance."""

import logging

from clusterman.actions.settling import SettleWait
from clusterman.actions.task import ActionContext, Lane, Task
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
        self._settle_wait = SettleWait(context.clock)

    def _step(self) -> Outcome | float:
        try:
            return self._resize()
        except SettlingError as error:
            return self._settle_wait.pause() or self._ended(Result.FAILED, self._settle_wait.exhausted(error))

    def _resize(self) -> Outcome:
        with self.context.writing_to(self.group):
            growing = self._change.desired > self._change.current_desired
            group = self.context.recent(self.group) if growing else self.context.cloud.group(self.group)
            if group.desired == self._sent:
                return self._done(group.desired)
            if group.settling:
                raise SettlingError(f"{self.group} is still being modified")
            # A drain may have ended since the plan was made, so the plan's difference counts as well as its figure.
            moved = group.desired + self._change.desired - self._change.current_desired
            if growing:
                desired = min(self._change.desired, moved, group.max_size)
                if desired <= group.desired:
                    return self._ended(Result.CALLED_OFF, f"{self.group} already desires {group.desired}")
                self._shield_for_growth(group)
            else:
                desired = max(min(self._change.desired, group.desired), moved, group.fulfilled, group.min_size)
                if desired >= group.desired or not self._shield(group):
                    return self._ended(Result.CALLED_OFF, f"instances have launched in {self.group} meanwhile")
            self._check_mandate()
            self._sent = desired
            self.context.cloud.set_desired(self.group, desired)
            return self._done(desired)

    def _shield_for_growth(self, group: Group) -> None:
        wanted = set(self._change.shield)
        if exposed := [i.id for i in group.alive if i.id in wanted and i.lifecycle is Lifecycle.RUNNING]:
            self._check_mandate()
            try:
                self.context.cloud.shield(self.group, exposed, shielded=True)
            except ActionError as error:
                logger.warning("%s; the group grows all the same", error)

    def _shield(self, group: Group) -> bool:
        """If one more launches just now, the cloud then has only that one to pick."""
        exposed = [instance for instance in group.alive if not instance.shielded]
        if any(
            instance.lifecycle is Lifecycle.PENDING or instance.id not in self._change.shield for instance in exposed
        ):
            return False
        if exposed:
            self._check_mandate()
            self.context.cloud.shield(self.group, [instance.id for instance in exposed], shielded=True)
        return True

    def _done(self, desired: int) -> Outcome:
        return self._ended(Result.DONE, f"{self.group}: desired capacity {self._change.current_desired} to {desired}")


class Unshield(Task):
    action, lane = Action.UNSHIELD, Lane.RESIZE

    def __init__(self, context: ActionContext, change: GroupChange) -> None:
        super().__init__(context, change.id, change.id)
        self._instances = set(change.unshield)

    def _step(self) -> Outcome:
        with self.context.writing_to(self.group):
            group = self.context.cloud.group(self.group)
            instances = [instance.id for instance in group.alive if instance.id in self._instances]
            if group.fulfilled > group.desired or not instances:
                return self._ended(Result.CALLED_OFF, f"{self.group} has changed meanwhile")
            self._check_mandate()
            self.context.cloud.shield(self.group, instances, shielded=False)
            return self._ended(
                Result.DONE, f"{self.group}: took our scale-in protection off {len(instances)} instances"
            )
