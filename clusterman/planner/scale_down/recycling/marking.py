"""Choosing which of the due nodes to mark in this cycle."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from clusterman.core.disruption import Disruption
from clusterman.core.memory import Campaign, Recycling
from clusterman.core.migrations import OPEN
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import duration
from clusterman.planner.blockers import Scope
from clusterman.planner.ledger.budgets import Budgets
from clusterman.planner.pool.disruptions import charged_marks, most_marks
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.recycling.causes import TRY_AGAIN_SECONDS, Cause, find_causes
from clusterman.planner.scale_down.safety import pods_to_evict, unremovable


class Marking(Struct, frozen=True):
    pool: PoolState  # with this cycle's marks
    memory: Recycling
    causes: Sequence[Cause] = ()
    obstacles: Mapping[str, str] = {}  # why a due instance is not marked
    halt: str | None = None  # why none is


def mark_for_recycling(pool: PoolState, *, may_mark: bool) -> Marking:
    """While the view of the cluster is in doubt, the marks stay as they were."""
    before, cluster = pool.memory.recycling, pool.snapshot.cluster
    migrations = [each for each in cluster.migrations if each.phase in OPEN]
    drifts = pool.policy.drift.enabled and any(group.cloud.drifted for group in pool.groups.values())
    due = migrations or drifts or pool.health.patients or pool.policy.recycling.max_uptime_seconds
    if cluster.doubts or not (due or before != Recycling()):
        return Marking(pool, before)
    members = [m for m in pool.members() if m.node and not pool.memory.just_ended(m.instance.id, pool.now)]
    causes, halt, budgets = find_causes(pool, migrations, members), _why_halted(pool), Budgets(pool)
    passed_over = {instance: entry for instance, entry in before.passed_over.items() if entry[0] > pool.now}

    # The cloud may go on listing a terminated instance. It must stay stale, or it would count as capacity.
    marks = {i: mark for i, mark in before.marks.items() if pool.memory.just_ended(i, pool.now)}
    obstacles, waiting = {}, []
    for cause in causes:
        for member in () if cause.failure else sorted(cause.due, key=lambda member: _precedence(pool, member)):
            instance = member.instance.id
            retry_at = passed_over[instance][0] if instance in passed_over and not cause.dead else None
            if obstacle := _obstacle(pool, budgets, member, retry_at):
                obstacles[instance] = obstacle
            elif cause.waits and member.state is not State.DRAINING:
                continue
            elif mark := before.marks.get(instance):
                marks.setdefault(instance, cause.mark(instance, mark.since))
            elif not member.stale and member.state in (State.SERVING, State.UNREADY):
                if cause.kind is Disruption.DRIFT and (problem := _why_no_new_node(pool.groups[member.group])):
                    obstacles[instance] = problem
                else:
                    waiting.append((cause, instance))
    room = most_marks(pool) - charged_marks(pool, marks) if waiting and not halt else 0
    for cause, instance in waiting if may_mark else ():
        if instance not in marks and (cause.dead or room > 0):
            marks[instance] = cause.mark(instance, pool.now)
            room -= not cause.dead

    campaigns = _open_campaigns(pool, causes)
    for mark in marks.values():
        campaigns.setdefault(mark.cause, Campaign(pool.now))
    memory = Recycling(marks, campaigns, passed_over)
    if marks.keys() != before.marks.keys():
        pool = PoolState(pool.observed, pool.policy, structs.replace(pool.memory, recycling=memory))
    return Marking(pool, memory, causes, obstacles, halt)


def _open_campaigns(pool: PoolState, causes: Sequence[Cause]) -> dict[str, Campaign]:
    known = pool.memory.recycling.campaigns
    campaigns = {}
    for cause in causes:
        if campaign := known.get(cause.name):
            expired = not cause.is_migration and pool.now - campaign.failed_at >= TRY_AGAIN_SECONDS
            failed_at = pool.now if cause.fails_now else campaign.failed_at
            campaigns[cause.name] = Campaign(
                campaign.since, 0 if expired else campaign.failed_drains, failed_at, cause.failure
            )
    return campaigns


def _obstacle(pool: PoolState, budgets: Budgets, member: Member, retry_at: float | None) -> str | None:
    """Why a replacement launched for this node would be wasted."""
    if blocker := unremovable(pool, member) or budgets.over_weight(member):
        may_clear = blocker.scope is not Scope.NODE or blocker.code is ReasonCode.HEADROOM
        if not (may_clear and member.instance.id in pool.memory.recycling.marks):
            return blocker.message
    if retry_at:
        return f"it could not be drained, and is tried again in {duration(retry_at - pool.now)}"
    blocker = None if member.state is State.DRAINING else budgets.over_tasks(member, pods_to_evict(pool.policy, member))
    return blocker.message if blocker else None


def _why_halted(pool: PoolState) -> str | None:
    groups = pool.groups.values()
    for group in groups:
        if group.failing_to_join:
            return f"in {group.id}, {group.failing_to_join}"
    return "no group is delivering new nodes" if all(g.last_resort or g.cannot_grow for g in groups) else None


def _why_no_new_node(group: GroupState) -> str | None:
    """Another group could replace the node, but that would not show whether the new template works."""
    problem = group.launch_problem or (group.backoff.cause if group.backed_off and group.backoff else None)
    return f"{group.id} is not delivering new nodes: {problem}" if problem else None


def _precedence(pool: PoolState, member: Member) -> tuple[object, ...]:
    order, instance = pool.policy.recycling.precedence, member.instance
    tasks = len(member.node.load.tasks) if member.node and order == "lowest_task_count" else 0
    return tasks, instance.zone if order == "az_name_alphabetical" else "", -member.age(pool.now), instance.id
