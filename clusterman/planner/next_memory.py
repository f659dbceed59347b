"""The memory that a decision leaves for the next cycle."""

from collections.abc import Mapping

from msgspec import structs

from clusterman.core.memory import GroupMemory, Memory, Recycling, back_off
from clusterman.core.plan import GroupChange, Plan
from clusterman.core.replacements import Consolidation
from clusterman.planner.cluster.refusals import served_pods
from clusterman.planner.launches import next_launches
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.backoffs import next_drain_backoffs, next_drain_histories, next_evicted
from clusterman.planner.scale_down.refusals import remembered_refusals
from clusterman.planner.scale_up.growth import Growth
from clusterman.planner.sizing import Goal


def next_memory(
    pool: PoolState,
    plan: Plan,
    goal: Goal,
    growth: Growth,
    lost_orphans: Mapping[str, bool],
    recycling: Recycling,
    consolidation: Consolidation,
) -> Memory:
    """`lost_orphans` is what `remove_orphans` returned."""
    now, memory = pool.now, pool.memory
    leaving = {removal.instance_id for removal in plan.removals}
    draining = {member.instance.id for member in pool.in_state(State.DRAINING)}
    leaving |= draining
    if plan.growth_only:
        # Losses are counted from one periodic cycle to the next.
        leaving |= memory.leaving | memory.ended.keys()
    return structs.replace(
        memory,
        observed_at=now,
        joined=pool.joined | memory.joined if plan.growth_only else pool.joined,
        absences={member.instance.id: member.absence for member in pool.not_serving if member.absence},
        starting=frozenset(member.instance.id for member in pool.in_state(State.STARTING, State.STALLED)),
        leaving=frozenset(leaving),
        ended={instance: time for instance, time in memory.ended.items() if memory.just_ended(instance, now)},
        drain_backoffs=next_drain_backoffs(pool, plan),
        drains=next_drain_histories(pool, plan),
        evicted=next_evicted(pool, plan),
        stuck_taints=memory.stuck_taints & draining,
        refusals=remembered_refusals(pool),
        clock_step=memory.clock_step.unless_expired(now),
        peaks=goal.peaks,
        added=growth.added,
        groups={change.id: _group_memory(pool, change, lost_orphans) for change in plan.groups},
        trials=pool.demand.trials,
        rejections=pool.rejections,
        recycling=recycling,
        consolidation=consolidation,
        launches=next_launches(pool, plan.launches),
        afforded=growth.afforded,
        served=served_pods(pool, growth.unbought),
        unhealthy={instance: patient.record for instance, patient in pool.health.patients.items()},
    )


def _group_memory(pool: PoolState, change: GroupChange, lost_orphans: Mapping[str, bool]) -> GroupMemory:
    now, group, before = pool.now, pool.groups[change.id], pool.memory.groups.get(change.id, GroupMemory())
    grown, backoff = change.desired > change.current_desired, group.backoff
    forbidden = group.backed_off and group.backed_off.forbids_growth
    if group.failing_to_join and change.id in lost_orphans and not forbidden:
        backoff = back_off(backoff, now, group.failing_to_join, pool.policy, forbid=lost_orphans[change.id])
    protected = {*before.shielded} & {i.id for i in group.cloud.alive if i.shielded} if before.shielded else set()
    return GroupMemory(
        recipe=group.cloud.recipe,
        templates=group.seen_templates,
        grown_at=now if grown else before.grown_at,
        unfilled_since=now if grown and not group.unfilled else group.unfilled_since,
        fulfilled=group.cloud.fulfilled,
        backoff=backoff,
        shielded=tuple(sorted({*protected, *change.shield})),
        shielded_at=now if change.shield or change.desired < change.current_desired else before.shielded_at,
        target=change.target,
        desired=None if change.direct else max(change.desired, change.current_desired),
        surge=group.surge,
        booting=tuple(
            member.instance.id
            for member in (group.not_serving if change.direct else ())
            if member.never_joined and member.instance.launched is not None
        ),
        unavailable={key: backoff for key, backoff in before.unavailable.items() if now < backoff.until},
    )
