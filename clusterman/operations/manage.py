"""The two changes that `clusterman manage` makes. Each has a preview, warnings, and a method that applies it."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from clusterman.actions.runners import ThreadedRunner
from clusterman.config.locating import choices
from clusterman.core.record import Record
from clusterman.core.resources import round_up
from clusterman.core.wording import figure
from clusterman.errors import ActionError, ConfigError
from clusterman.operations.inspection import author, inspecting, is_fleet, no_daemon_warning
from clusterman.operations.manual_scaling import ManualScaler
from clusterman.planner.inputs import Inputs
from clusterman.planner.reports.why import spellings
from clusterman.pool_manager import PoolManager
from clusterman.wiring.adapters import Adapters


class TargetChange:
    def __init__(self, pool: Adapters, target: str, *, dry_run: bool) -> None:
        """`target` is min, max or a whole number."""
        settings = pool.settings
        self._pool, self._inputs = pool, _inspect(pool, dry_run)
        has_fleet = any(is_fleet(group, settings) for group in self._inputs.snapshot.groups)
        if target == "max" and has_fleet and settings.policy.max_capacity is None:
            raise ConfigError(
                "--target-capacity: a fleet has no maximum; give a number, or set scaling_limits.max_capacity"
            )
        has_direct = any(group.direct for group in self._inputs.snapshot.groups)
        if target == "max" and has_direct and settings.policy.max_capacity is None:
            raise ConfigError(
                "--target-capacity: an ec2 group has no maximum; give a number, or set scaling_limits.max_capacity"
            )
        limits = {"min": settings.policy.min_capacity, "max": self._inputs.pool_state().most_capacity}
        self._asked = limits[target] if target in limits else int(target)
        manager = PoolManager(pool.cloud, pool.scheduler, runner=ThreadedRunner())
        self._scaler = ManualScaler(settings.pool, settings.policy, manager, pool.store, self._asked)
        self.preview = self._scaler.preview()
        self.reached = self.preview.applied_target or 0

    def warnings(self) -> Iterator[str]:
        if self.reached != self._asked:
            yield f"this reaches {self.reached}, not {self._asked}, for the reasons in the plan"
        no_daemon = no_daemon_warning(self._pool, "one that runs elsewhere would not pause for this")
        if warning := no_daemon or self._undo_warning():
            yield warning

    def check_unchanged(self) -> None:
        """Raises ActionError if `apply` would no longer do what the preview showed."""
        if _actions(self._scaler.preview()) != _actions(self.preview):
            raise ActionError("the pool has changed since the preview, so nothing was done; run this again")

    def apply(self) -> Record:
        return self._scaler.apply(author())

    def close(self) -> None:
        self._scaler.close()

    def _undo_warning(self) -> str | None:
        usual, policy, target = self._inputs.decision(), self._inputs.policy, self.reached
        if not usual.request.stated(policy.excluded_resources):
            return None
        wanted = min(max(usual.wanted_target or 0, policy.min_capacity), policy.ceiling)
        if round_up(wanted) == target or abs(wanted - target) < policy.target_capacity_margin * target:
            return None
        pause = self._inputs.snapshot.pause
        when = f"the first cycle after the pause (it is {pause})" if pause else "the next cycle"
        hint = "" if pause else "; to make it last, use `clusterman disable` or `clusterman offset`"
        return f"the signal wants {figure(wanted)}, so {when} would undo this{hint}"


class StaleChange:
    """Marks instances as stale, so that the daemon replaces them, or clears that mark."""

    def __init__(self, pool: Adapters, only: Sequence[str], *, stale: bool, dry_run: bool) -> None:
        """`only` names groups, nodes or instances. If it is empty, the whole pool changes."""
        self._pool, self._stale = pool, stale
        inputs = self._inputs = _inspect(pool, dry_run)
        members = self._members = list(inputs.pool_state().members())
        groups = [group.id for group in inputs.snapshot.groups]
        names_of = {m.instance.id: {m.group, *spellings(m.name, m.instance.id)} for m in members}
        names = set(groups).union(*names_of.values())
        for name in only:
            if name not in names:
                known = choices(name, [*groups, *(m.name for m in members)], "groups and nodes")
                raise ConfigError(f"--only: the pool has no {name}; {known}")
        self.instance_ids = sorted(
            m.instance.id
            for m in members
            if m.instance.stale != stale and (not only or names_of[m.instance.id] & set(only))
        )
        self.next_decision = _marked(inputs, set(self.instance_ids), stale).decision()

    def warnings(self) -> Iterator[str]:
        busy = any(member.node and member.node.load.tasks for member in self._members)
        if self._stale and busy and not self._inputs.policy.max_tasks_to_kill:
            yield "scaling_limits.max_tasks_to_kill is 0, so a stale node stays for as long as it runs a task"
        if warning := no_daemon_warning(self._pool, "none may act on this"):
            yield warning

    def apply(self) -> None:
        if self.instance_ids:
            self._pool.cloud.mark_stale(self.instance_ids, stale=self._stale)


def _inspect(pool: Adapters, dry_run: bool) -> Inputs:
    if pool.uses_dynamodb and not dry_run:
        pool.check_account()
    with inspecting(pool) as inspector:
        return inspector.inputs()


def _actions(record: Record) -> tuple[object, ...]:
    return [(group.id, group.desired) for group in record.groups], {r.instance_id for r in record.removals}


def _marked(inputs: Inputs, instance_ids: set[str], stale: bool) -> Inputs:
    groups = tuple(
        structs.replace(
            group,
            instances=tuple(structs.replace(i, stale=stale) if i.id in instance_ids else i for i in group.instances),
        )
        for group in inputs.snapshot.groups
    )
    return structs.replace(inputs, snapshot=structs.replace(inputs.snapshot, groups=groups))
