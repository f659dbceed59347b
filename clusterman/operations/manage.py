"""The steps of `clusterman manage`: preview, ask, check again, act."""

import contextlib
import signal
import sys

from msgspec import structs

from clusterman.actions.runners import ThreadedRunner
from clusterman.cli.logs import set_up_logging
from clusterman.cli.options import LogLevel
from clusterman.cli.views.output import print_json, warn
from clusterman.cli.views.record import print_record
from clusterman.config.locating import choices
from clusterman.core.record import Record
from clusterman.core.resources import round_up
from clusterman.core.wording import count, figure
from clusterman.errors import ActionError, ConfigError
from clusterman.operations.inspection import author, is_fleet, onlooker, warn_if_unheard
from clusterman.operations.manual_scaling import ManualScaler
from clusterman.planner.inputs import Inputs
from clusterman.planner.reports.why import spellings
from clusterman.pool_manager import PoolManager
from clusterman.wiring.adapters import Adapters


class Manager:
    """Its methods say whether all went well."""

    def __init__(self, pool: Adapters, *, dry_run: bool, yes: bool, as_json: bool) -> None:
        self._pool, self._dry_run, self._yes, self._as_json = pool, dry_run, yes, as_json
        if pool.uses_dynamodb and not dry_run:
            pool.check_account()
        with onlooker(pool) as looking:
            self._inputs = looking.inputs()

    def set_target(self, word: str) -> bool:
        pool, settings, survey = self._pool, self._pool.settings, self._inputs.pool_state()
        boundless = any(is_fleet(group, settings) for group in self._inputs.snapshot.groups)
        if word == "max" and boundless and settings.policy.max_capacity is None:
            raise ConfigError(
                "--target-capacity: a fleet has no maximum; give a number, or set scaling_limits.max_capacity"
            )
        limits = {"min": settings.policy.min_capacity, "max": survey.most_capacity}
        target = limits[word] if word in limits else int(word)
        manager = PoolManager(pool.cloud, pool.scheduler, runner=ThreadedRunner())
        with contextlib.closing(ManualScaler(settings.pool, settings.policy, manager, pool.store, target)) as override:
            preview = override.preview()
            self._preview(preview, preview)
            reached = preview.applied_target or 0
            if reached != target:
                warn(f"this reaches {reached}, not {target}, for the reasons in the plan")
            if not warn_if_unheard(pool, "one that runs elsewhere would not pause for this"):
                self._warn_if_undone(reached)
            if self._dry_run or not self._confirmed(f"Set the target of {settings.pool.pool} to {reached}?"):
                return self._dry_run
            if not self._yes and _actions(override.preview()) != _actions(preview):
                raise ActionError("the pool has changed since the preview, so nothing was done; run this again")
            set_up_logging(LogLevel.INFO)
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that our pause is lifted
            record = override.apply(author())
        if self._as_json:
            print_json(record)
        elif record.current_target is None:
            print_record(record)
        undone = [outcome for outcome in record.outcomes if outcome.result != "done"]
        if not self._as_json and record.current_target is not None:
            shortfall = f"; {count(len(undone), 'action')} did not finish" if undone else ""
            print(f"{settings.pool.cluster}/{settings.pool.pool}: {record.headline}{shortfall}")
        return record.ok and not undone

    def mark(self, only: list[str], *, stale: bool) -> bool:
        inputs = self._inputs
        members, groups = list(inputs.pool_state().members()), [group.id for group in inputs.snapshot.groups]
        called = {m.instance.id: {m.group, *spellings(m.name, m.instance.id)} for m in members}
        names = set(groups).union(*called.values())
        for name in only:
            if name not in names:
                known = choices(name, [*groups, *(m.name for m in members)], "groups and nodes")
                raise ConfigError(f"--only: the pool has no {name}; {known}")
        chosen = sorted(
            m.instance.id
            for m in members
            if m.instance.stale != stale and (not only or called[m.instance.id] & set(only))
        )
        preview = _marked(inputs, set(chosen), stale).decision()
        result = {"stale": stale, "instances": chosen, "dry_run": self._dry_run, "next_decision": preview}
        self._preview(preview, result, "preview of the daemon's next decision")
        state, instances = "stale" if stale else "not stale", count(len(chosen), "instance")
        if stale and not inputs.policy.max_tasks_to_kill and any(m.node and m.node.load.tasks for m in members):
            warn("scaling_limits.max_tasks_to_kill is 0, so a stale node stays for as long as it runs a task")
        warn_if_unheard(self._pool, "none may act on this")
        if self._dry_run or (chosen and not self._confirmed(f"Mark {instances} {state}?")):
            return self._dry_run
        if chosen:
            self._pool.cloud.mark_stale(chosen, stale=stale)
        print_json(result) if self._as_json else print(f"marked {instances} {state}")
        return True

    def _preview(self, record: Record, as_json: object, note: str = "preview") -> None:
        if self._as_json and self._dry_run:
            print_json(as_json)
        elif not (self._as_json and self._yes):
            print_record(
                record,
                None if self._dry_run and note == "preview" else note,
                file=sys.stderr if self._as_json else None,
            )

    def _confirmed(self, question: str) -> bool:
        if self._yes:
            return True
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if answer.strip().lower() in ("y", "yes"):
            return True
        print("nothing was changed" if answer else "\nno answer came; pass --yes to go ahead", file=sys.stderr)
        return False

    def _warn_if_undone(self, target: int) -> None:
        usual, policy = self._inputs.decision(), self._inputs.policy
        if not usual.request.stated(policy.excluded_resources):
            return
        wanted = min(max(usual.wanted_target or 0, policy.min_capacity), policy.ceiling)
        if round_up(wanted) != target and abs(wanted - target) >= policy.target_capacity_margin * target:
            pause = self._inputs.snapshot.pause
            when = f"the first cycle after the pause (it is {pause})" if pause else "the next cycle"
            cure = "" if pause else "; to make it last, use `clusterman disable` or `clusterman offset`"
            warn(f"the signal wants {figure(wanted)}, so {when} would undo this{cure}")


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
