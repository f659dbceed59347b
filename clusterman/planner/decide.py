"""The one decision function, shared by the daemon, the dry run, the demo and the simulator."""

import math
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from clusterman.core.memory import GroupMemory, Memory
from clusterman.core.plan import GroupChange, Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, duration, some
from clusterman.planner.next_memory import remember
from clusterman.planner.pool.demand import describe
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.orphans import review_orphans
from clusterman.planner.scale_down.recycling import Recycler
from clusterman.planner.scale_down.removal import Removals
from clusterman.planner.scale_up.growth import Growth
from clusterman.planner.sizing import manual_goal, size
from clusterman.planner.targets import Targets

# A launch that was under way when we lowered the desired capacity has shown up by then.
_SHIELD_SECONDS: Final = 300
_POD_TROUBLES: Final = (
    ReasonCode.POD_UNFIT,
    ReasonCode.POD_BLOCKED,
    ReasonCode.POD_NOT_HELPED,
    ReasonCode.HEADROOM_SHORT,
)
_MOST_POD_REASONS: Final = 20


class Decision(Struct, frozen=True):
    plan: Plan
    memory: Memory


def decide(survey: PoolState, reading: Reading, *, growth_only: bool = False) -> Decision:
    """The plan for a surveyed pool, and what the next cycle must remember.

    A `growth_only` cycle comes between two periodic ones. It shares its period's step limit, and removes only
    empty nodes that the cloud is taking anyway.
    """
    periodic = not (growth_only or survey.snapshot.pause or reading.target is not None)
    unsure = list(_doubts(survey))
    recycler = Recycler(
        survey, may_mark=periodic and not (reading.doubts or unsure), doubted=bool(survey.snapshot.cluster.doubts)
    )
    survey = recycler.survey
    if reading.target is None:
        survey = survey.within(reading.min_capacity, reading.max_capacity)
        goal = size(survey, reading.request)
    else:
        survey = survey.within(reading.target, reading.target)
        goal = manual_goal(survey, reading.target)
    policy = survey.policy
    added = survey.memory.added if growth_only else 0
    doubts = [*reading.doubts, *goal.doubts, *unsure]
    orphans = review_orphans(survey)
    targets = Targets(survey)
    removals = Removals(survey, targets, goal, doubts[0] if doubts else None)
    reasons, afforded = [*goal.reasons, *reading.notes], survey.memory.afforded

    if pause := survey.snapshot.pause:
        reasons.insert(0, Reason(ReasonCode.PAUSED, f"the pool is {pause}"))
    else:
        removals.review_drains()
        step = math.inf if policy.max_weight_to_add is None else max(policy.max_weight_to_add - added, 0)
        growth, start = Growth(survey, targets, step), targets.total
        # Capacity that a failing group gives up is asked for elsewhere, unless the pool may shrink by that much.
        growth.reach(goal, reading, keep=start if doubts or growth_only else start - removals.weight_left)
        added += max(targets.total - start, 0)
        removals.release()
        if not growth_only:
            removals.spend(growth.given_up)
            removals.reap(orphans)
            removals.cancel_launches(growth.awaited)
            # A pool that launches and prunes at once pays twice; what is still surplus next cycle goes then.
            if growth.crowded_out is not None and not growth.launches:
                removals.make_way(growth.crowded_out)
            removals.prune(surplus=not growth.launches and not removals.needed_again)
        afforded = growth.afforded
        reasons += [*growth.reasons, *removals.reasons, *_shrink_summary(removals)]
    recycling = recycler.review(removals.kept)
    reasons += [*doubts, *orphans.alerts, *recycler.reasons, *_group_notes(survey), *_pod_notes(survey)]
    if interrupted := [member.name for member in survey.in_state(State.INTERRUPTED)]:
        reasons.append(Reason(ReasonCode.INTERRUPTED, f"the cloud has given notice for {some(interrupted)}"))

    changes = tuple(_change(survey, supply, targets) for supply in survey.groups.values())
    cost, unpriced = survey.running_cost
    plan = Plan(
        timestamp=survey.now,
        signal=reading.signal,
        request=reading.request,
        shares=reading.shares,
        setpoint=policy.setpoint,
        max_capacity=survey.most_capacity,
        paused=pause is not None,
        growth_only=growth_only,
        joined_capacity=survey.serving_weight,
        usage=goal.usage,
        most_constrained_resource=goal.most_constrained,
        current_target=survey.target,
        wanted_target=round(goal.wanted, 6),
        applied_target=targets.total,
        groups=changes,
        removals=removals.chosen,
        withdrawals=tuple(removals.withdrawals),
        kept=tuple(removals.kept),
        pending=survey.demand.reports,
        hourly_cost=cost,
        unpriced_instances=unpriced,
        migrations=tuple(recycler.progress),
        reasons=tuple(reasons),
    )
    return Decision(plan, remember(survey, plan, goal.peaks, added, removals.given_up_on, recycling, afforded))


def _doubts(survey: PoolState) -> Iterator[Reason]:
    yield from (Reason(ReasonCode.INCOMPLETE_DATA, doubt) for doubt in survey.snapshot.cluster.doubts)
    yield from (Reason(ReasonCode.INCOMPLETE_DATA, group.doubt) for group in survey.snapshot.groups if group.doubt)
    policy, memory = survey.policy, survey.memory
    if policy.prevent_scale_down_after_capacity_loss:
        lost = sorted(memory.joined - survey.joined - memory.leaving - memory.ended.keys())
        if len(lost) > policy.instance_loss_threshold:
            yield Reason(
                ReasonCode.CAPACITY_LOSS,
                f"{count(len(lost), 'node')} disappeared ({some(lost)}), "
                f"more than instance_loss_threshold ({policy.instance_loss_threshold})",
            )


def _shrink_summary(removals: Removals) -> Iterator[Reason]:
    if removals.withdrawals:
        yield Reason(ReasonCode.DRAINS_WITHDRAWN, f"{count(len(removals.withdrawals), 'drain')} called off")
    by_code: dict[str, list[str]] = {}
    first: dict[str, str] = {}
    for verdict in removals.kept:
        by_code.setdefault(verdict.reason.code, []).append(verdict.node or verdict.instance_id)
        first.setdefault(verdict.reason.code, verdict.reason.message)
    for code, names in by_code.items():
        if code not in (ReasonCode.DOUBT, ReasonCode.ORPHAN_BRAKE):
            others = f" ({count(len(names) - 1, 'other')} for a like reason)" if len(names) > 1 else ""
            yield Reason(code, f"{names[0]} is kept: {first[code]}{others}")


def _group_notes(survey: PoolState) -> Iterator[Reason]:
    for group, supply in survey.groups.items():
        if supply.backed_off:
            left = duration(supply.backed_off.until - survey.now)
            use = "does not grow" if supply.backed_off.forbids_growth else "is the last resort"
            yield Reason(ReasonCode.GROUP_BACKOFF, f"{group} {use} for {left}: {supply.backed_off.cause}")
        stuck = supply.launch_trouble or (
            supply.backed_off and supply.backed_off.forbids_growth and supply.backed_off.cause
        )
        if stuck and all(other.last_resort or other.cannot_grow for other in survey.groups.values()):
            yield Reason(ReasonCode.STUCK_POOL, f"no group is delivering capacity; in {group}, {stuck}")


def _pod_notes(survey: PoolState) -> Iterator[Reason]:
    troubles = [report for report in survey.demand.reports if report.reason.code in _POD_TROUBLES]
    yield from map(describe, troubles[:_MOST_POD_REASONS])
    for rejection in survey.rejections[:_MOST_POD_REASONS]:
        yield Reason(ReasonCode.POD_REJECTED, f"pod {rejection.pod} {rejection.story}")


def _change(survey: PoolState, supply: GroupState, targets: Targets) -> GroupChange:
    group, desired = supply.group, targets.desired(supply.id)
    memory = survey.memory.groups.get(supply.id, GroupMemory())
    shield: tuple[str, ...] = ()
    unshield: tuple[str, ...] = ()
    heaviest = max((kind.weight for kind in group.types), default=0)
    if desired < group.desired:
        # An instance may launch at any moment, and the cloud would then pick one to end.
        shield = tuple(sorted(instance.id for instance in group.alive if not instance.shielded))
    elif desired > group.fulfilled and any(instance.weight < heaviest for instance in group.alive):
        # A heavy launch may overshoot by a light instance or more, which the cloud would then end.
        exposed = (i.id for i in group.alive if i.weight < heaviest and not i.shielded)
        shield = tuple(sorted(exposed)) if desired > group.desired else ()
    elif (
        memory.shielded
        and not supply.excess
        and survey.now - memory.shielded_at >= _SHIELD_SECONDS
        and not survey.snapshot.pause
    ):
        unshield = tuple(sorted({i.id for i in group.alive if i.shielded} & set(memory.shielded)))
    return GroupChange(supply.id, supply.target, targets.of[supply.id], group.desired, desired, shield, unshield)
