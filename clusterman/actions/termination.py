"""The last step of a removal: the final checks, and the one call that terminates the instance."""

import contextlib
from collections import Counter
from collections.abc import Callable, Collection
from enum import Enum, auto
from typing import Final

from clusterman.actions.context import ActionContext
from clusterman.actions.task import KeepNodeError
from clusterman.core.groups import Group, Instance, Lifecycle
from clusterman.core.plan import Lowering, Removal, Result
from clusterman.core.reasons import ReasonCode
from clusterman.errors import ActionError, ClustermanError, ObservationError, SettlingError, UnconfirmedError

# A check is repeated if the calls that followed it took longer than this.
FRESH_SECONDS: Final = 5.0
# These removals are optional, so they are given up if they would unbalance the zones.
_OPTIONAL: Final = (ReasonCode.SURPLUS, ReasonCode.DRAINING)


class RefusedError(ActionError):
    """The cloud refused to terminate the instance."""


class UnconfirmedTerminationError(UnconfirmedError):
    """The request to terminate got no answer, and the group still lists the instance or cannot be read."""


class Attempt(Enum):
    TERMINATED = auto()
    ALREADY_TERMINATING = auto()
    CHECK_AGAIN = auto()
    WAIT_FOR_FULLER_ZONE = auto()


class Termination:
    def __init__(self, context: ActionContext, removal: Removal, check_allowed: Callable[[], None]) -> None:
        self._context, self._removal, self._check_allowed = context, removal, check_allowed

    def attempt(self, check_node: Callable[[Instance], None], may_protect: Collection[str]) -> Attempt:
        """`check_node` reads the node, and raises if it must stay. It is called after the slow calls.

        `may_protect` lists the instances that the plan allows us to give scale-in protection.
        """
        context, removal = self._context, self._removal
        with context.terminating_in(removal.group):
            # A slow answer about the group or the node may be out of date itself, so it is asked for once more.
            writes, began = context.writes(removal.group), context.elapsed()
            choice = self._check_group(may_protect)
            if not isinstance(choice, Attempt) and context.elapsed() - began > FRESH_SECONDS:
                choice = self._check_group(may_protect)
            if isinstance(choice, Attempt):
                return choice
            for _ in range(2):
                began = context.elapsed()
                check_node(choice[0])
                if (checked := context.elapsed()) - began <= FRESH_SECONDS:
                    break
                # The API server was slow, so now the group and the guards are out of date.
                choice = self._check_group(may_protect)
                if isinstance(choice, Attempt):
                    return choice
                if context.elapsed() - checked > FRESH_SECONDS:
                    raise ObservationError("the cluster and the cloud both answer too slowly to check it safely")
            with context.writing_to(removal.group):
                # If we had to wait for the lock, its holder has counted a write.
                if context.writes(removal.group) != writes:
                    return Attempt.CHECK_AGAIN
                self._send(decrement=choice[1])
            return Attempt.TERMINATED

    def read_group(self) -> tuple[Group, Instance | None]:
        """Raises KeepNodeError if the cloud says that the instance must stay, and ObservationError if in doubt."""
        group = self._context.cloud.group(self._removal.group)
        instance = self._find(group)
        if instance and group.doubt:
            raise ObservationError(group.doubt)
        if instance and (cause := instance.protection or group.cannot_shrink):
            raise KeepNodeError(Result.DEFERRED, cause)
        return group, instance

    def _check_group(self, may_protect: Collection[str]) -> tuple[Instance, bool] | Attempt:
        """Returns the instance and whether to decrement, or what to do instead. The guards are called last."""
        lowering = self._removal.lowering
        group, instance = self.read_group()
        if instance is None:
            return Attempt.ALREADY_TERMINATING
        if group.direct:
            # Nothing replaces or rebalances its instances, and it has no desired capacity to keep.
            self._check_allowed()
            return instance, True
        if group.settling and lowering is Lowering.EXCESS:
            # Until the change is applied, we cannot know whether the group would replace the instance.
            raise SettlingError(f"{group.id} is still being modified")
        if lowering is Lowering.DECREMENT and group.desired - instance.weight < group.min_size:
            raise KeepNodeError(Result.DEFERRED, f"{group.id} has reached its MinSize")
        if lowering is Lowering.EXCESS and group.fulfilled - instance.weight < group.desired:
            raise KeepNodeError(Result.DEFERRED, f"{group.id} is back at its desired capacity")
        decrement = self._keep_zones_safe(group, instance, may_protect)
        if isinstance(decrement, Attempt):
            return decrement
        self._check_allowed()
        return instance, decrement

    def _keep_zones_safe(self, group: Group, instance: Instance, may_protect: Collection[str]) -> bool | Attempt:
        """Returns whether to decrement. The cloud must have no cause, or no way, to terminate another instance."""
        removal, decrement = self._removal, self._removal.lowering is Lowering.DECREMENT
        fuller = self._in_fuller_zones(group, instance)
        if not fuller:
            return decrement
        # Without a decrement the group launches in its emptiest zone, which restores the balance.
        replaceable = group.fulfilled - instance.weight < group.desired
        if replaceable and (removal.stale or not decrement):
            return False
        recent = self._context.terminations.recent()
        uncertain = any(recent.get(other.id) is False for other in group.alive if other is not instance)
        if uncertain or (not removal.stale and any(self._context.removing(other.id) for other in fuller)):
            return Attempt.WAIT_FOR_FULLER_ZONE
        if removal.stale or removal.reason.code not in _OPTIONAL:
            exposed = [other for other in fuller if not other.shielded]
            if not exposed:
                return decrement
            if all(other.id in may_protect and other.lifecycle is Lifecycle.RUNNING for other in exposed):
                self._check_allowed()
                with self._context.writing_to(group.id):
                    self._context.cloud.shield(group.id, [other.id for other in exposed], shielded=True)
                return Attempt.CHECK_AGAIN
            if replaceable:
                return False
        cause = f"{instance.zone} would have too few instances, so {group.zone_rule.rebalancer} would terminate another"
        raise KeepNodeError(Result.DEFERRED, cause)

    def _in_fuller_zones(self, group: Group, instance: Instance) -> list[Instance]:
        """The plan keeps the zones balanced, but drains finish in any order, and the cloud reacts to each state."""
        if not group.rebalances:
            return []
        # Assume the worst of an unconfirmed termination: it took effect in this zone, and not in the others.
        recent = self._context.terminations.recent()
        gone = {i.id for i in group.alive if i.id in recent and (recent[i.id] or i.zone == instance.zone)}
        members = [i for i in group.alive if i.zone in group.zones and (i is instance or i.id not in gone)]
        counts = Counter(other.zone for other in members)
        if group.zone_rule.stays_balanced_without(counts, instance.zone):
            return []
        return [other for other in members if counts[other.zone] > counts[instance.zone]]

    def _send(self, *, decrement: bool) -> None:
        context, group, instance_id = self._context, self._removal.group, self._removal.instance_id
        try:
            context.cloud.terminate(group, instance_id, decrement=decrement)
        except UnconfirmedError as error:
            if not self._has_gone():
                raise UnconfirmedTerminationError(str(error)) from error
        except SettlingError:
            raise
        except ActionError as error:
            raise RefusedError(str(error)) from error
        context.terminations.accepted(group, instance_id)

    def _has_gone(self) -> bool:
        self._context.terminations.unconfirmed(self._removal.instance_id)
        with contextlib.suppress(ClustermanError):
            return self._find(self._context.cloud.group(self._removal.group)) is None
        return False

    def _find(self, group: Group) -> Instance | None:
        return next((instance for instance in group.alive if instance.id == self._removal.instance_id), None)
