"""The memory that a decision leaves."""

from msgspec import structs

from clusterman.core.memory import GroupMemory, Memory, Recycling, back_off
from clusterman.core.plan import Plan
from clusterman.core.reasons import ReasonCode
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState


def remember(
    survey: PoolState,
    plan: Plan,
    peaks: tuple[tuple[float, float], ...],
    added: int,
    given_up_on: set[str],
    recycling: Recycling,
    afforded: int | None,
) -> Memory:
    now, memory = survey.now, survey.memory
    leaving = {removal.instance_id for removal in plan.removals}
    reaped_in = {
        removal.group
        for removal in plan.removals
        if removal.reason.code in (ReasonCode.ORPHAN, ReasonCode.BOOT_TIMEOUT)
    }
    backoffs = {instance: until for instance, until in memory.drain_backoffs.items() if until > now}
    # Perhaps its own evicted pods found no other place, and draining it again at once would only evict them again.
    awaited = (verdict.instance_id for verdict in plan.withdrawals if verdict.instance_id in survey.demand.reserved)
    backoffs |= dict.fromkeys(awaited, now + survey.policy.draining.backoff_seconds)
    leaving |= {member.instance.id for member in survey.in_state(State.DRAINING)}
    if plan.growth_only:
        # Losses are counted from one periodic cycle to the next.
        leaving |= memory.leaving | memory.ended.keys()
    groups = {}
    for change in plan.groups:
        supply, before = survey.groups[change.id], memory.groups.get(change.id, GroupMemory())
        grown = change.desired > change.current_desired
        backoff = supply.backoff
        if (
            supply.failing_to_join
            and change.id in reaped_in
            and not (supply.backed_off and supply.backed_off.forbids_growth)
        ):
            backoff = back_off(backoff, now, supply.failing_to_join, survey.policy, forbid=change.id in given_up_on)
        shielded = {*before.shielded} & {i.id for i in supply.group.alive if i.shielded} if before.shielded else set()
        groups[change.id] = GroupMemory(
            recipe=supply.group.recipe,
            templates=supply.seen_templates,
            grown_at=now if grown else before.grown_at,
            unfilled_since=now if grown and not supply.unfilled else supply.unfilled_since,
            fulfilled=supply.group.fulfilled,
            backoff=backoff,
            shielded=tuple(sorted({*shielded, *change.shield})),
            shielded_at=now if change.shield or change.desired < change.current_desired else before.shielded_at,
            target=change.target,
        )
    return structs.replace(
        memory,
        observed_at=now,
        joined=survey.joined | memory.joined if plan.growth_only else survey.joined,
        absences={member.instance.id: member.absence for member in survey.unsettled if member.absence},
        starting=frozenset(member.instance.id for member in survey.in_state(State.STARTING, State.STALLED)),
        leaving=frozenset(leaving),
        ended={instance: time for instance, time in memory.ended.items() if memory.just_ended(instance, now)},
        drain_backoffs=backoffs,
        peaks=peaks,
        added=added,
        groups=groups,
        trials=survey.demand.trials,
        rejections=survey.rejections,
        recycling=recycling,
        afforded=afforded,
    )
