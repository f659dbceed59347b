"""Writing a finished ledger out as a Plan, with its reasons."""

from collections.abc import Iterator, Sequence
from typing import Final

from clusterman.core.plan import Labelling, Plan, Reason, Verdict
from clusterman.core.reasons import ReasonCode
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, duration, some
from clusterman.planner.blockers import Blocker
from clusterman.planner.consolidation.notes import outlook_notes
from clusterman.planner.consolidation.step import Progress
from clusterman.planner.launches import launch_requests
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.resizes import group_change
from clusterman.planner.scale_down.recycling.report import disruption_report, health_notes
from clusterman.planner.scale_down.recycling.review import RecyclingReview
from clusterman.planner.scale_down.refusals import refusal_alerts
from clusterman.planner.scale_down.zones import protection_notes

_POD_PROBLEMS: Final = (
    ReasonCode.POD_UNFIT,
    ReasonCode.POD_BLOCKED,
    ReasonCode.POD_NOT_HELPED,
    ReasonCode.HEADROOM_SHORT,
)
_MOST_POD_REASONS: Final = 20
# The plan gives these once, for the whole pool.
_REPORTED_ELSEWHERE: Final = (
    ReasonCode.DOUBT,
    ReasonCode.ORPHAN_BRAKE,
    ReasonCode.CANNOT_TERMINATE,
    ReasonCode.REPAIR_HALTED,
)


def write_plan(
    ledger: Ledger,
    reading: Reading,
    warnings: Sequence[Reason],
    recycling: RecyclingReview,
    consolidation: Progress,
    *,
    growth_only: bool,
) -> Plan:
    pool, goal, pause = ledger.pool, ledger.goal, ledger.pool.snapshot.pause
    cost, unpriced = pool.running_cost
    return Plan(
        timestamp=pool.now,
        signal=reading.signal,
        request=reading.request,
        shares=reading.shares,
        setpoint=pool.policy.setpoint,
        max_capacity=pool.most_capacity,
        paused=pause is not None,
        growth_only=growth_only,
        joined_capacity=pool.serving_weight,
        usage=goal.usage,
        most_constrained_resource=goal.most_constrained,
        current_target=pool.target,
        wanted_target=round(goal.wanted, 6),
        applied_target=ledger.targets.total,
        groups=tuple(group_change(ledger, group) for group in pool.groups.values()),
        removals=tuple(removal for _, removal in ledger.removals),
        withdrawals=tuple(ledger.withdrawals),
        kept=tuple(Verdict(m.instance.id, m.node.name if m.node else None, m.group, b.reason) for m, b in ledger.kept),
        pending=tuple(report for report, _ in pool.pending_reports),
        hourly_cost=cost,
        unpriced_instances=unpriced,
        migrations=recycling.migrations,
        launches=launch_requests(ledger),
        labellings=() if pause else _labellings(pool),
        single_evictions=ledger.single_evictions,
        replacement=consolidation.replacement,
        expensive=tuple(node for node in consolidation.memory.expensive if node.instance_id in pool.joined),
        estimated_prices=pool.estimated_prices,
        disruption=disruption_report(pool, recycling.memory, recycling.due, consolidation.replacement),
        reasons=(
            *([Reason(ReasonCode.PAUSED, f"the pool is {pause}")] if pause else []),
            *goal.reasons,
            *reading.notes,
            *ledger.reasons,
            *_removal_notes(ledger),
            *warnings,
            *health_notes(pool),
            *recycling.reasons,
            *consolidation.reasons,
            *outlook_notes(pool, reading),
            *_group_notes(pool),
            *refusal_alerts(pool),
            *protection_notes(pool),
            *_pod_notes(pool),
            *_interruption_notes(pool),
        ),
    )


def _labellings(pool: PoolState) -> tuple[Labelling, ...]:
    members = (member for group in pool.groups.values() if group.cloud.direct for member in group.members)
    return tuple(
        Labelling(member.name, member.group, member.labels_to_set) for member in members if member.labels_to_set
    )


def _removal_notes(ledger: Ledger) -> Iterator[Reason]:
    if ledger.withdrawals:
        yield Reason(ReasonCode.DRAINS_WITHDRAWN, f"{count(len(ledger.withdrawals), 'drain')} cancelled")
    by_code: dict[ReasonCode, list[tuple[Member, Blocker]]] = {}
    for member, blocker in ledger.kept:
        if blocker.code not in _REPORTED_ELSEWHERE:
            by_code.setdefault(blocker.code, []).append((member, blocker))
    for code, ((member, blocker), *others) in by_code.items():
        more = f" ({count(len(others), 'other')} for a similar reason)" if others else ""
        yield Reason(code, f"{member.name} is kept: {blocker.message}{more}")


def _group_notes(pool: PoolState) -> Iterator[Reason]:
    for group in pool.groups.values():
        if backoff := group.backed_off:
            effect = "does not grow" if backoff.forbids_growth else "is the last resort"
            message = f"{group.id} {effect} for {duration(backoff.until - pool.now)}: {backoff.cause}"
            yield Reason(ReasonCode.GROUP_BACKOFF, message)
        # A direct group has no desired capacity to fall short of, so its repeated failures show that it is stuck.
        lasting = backoff and (backoff.forbids_growth or (group.cloud.direct and backoff.strikes > 1))
        stuck = group.launch_problem or (backoff and lasting and backoff.cause)
        if stuck and all(other.last_resort or other.cannot_grow for other in pool.groups.values()):
            yield Reason(ReasonCode.STUCK_POOL, f"no group is delivering capacity; in {group.id}, {stuck}")


def _pod_notes(pool: PoolState) -> Iterator[Reason]:
    problems = [report for report, _ in pool.pending_reports if report.reason.code in _POD_PROBLEMS]
    # Where the other pools are known, a pod that none takes is among the problems.
    not_admitted = () if pool.snapshot.neighbours else pool.demand.not_admitted
    for report in (*problems[:_MOST_POD_REASONS], *not_admitted):
        more = f" and {count(report.count - 1, 'more pod')}" if report.count > 1 else ""
        yield Reason(report.reason.code, f"pod {report.pods[0]}{more}: {report.reason.message}")
    for rejection in pool.rejections[:_MOST_POD_REASONS]:
        yield Reason(ReasonCode.POD_REJECTED, f"pod {rejection.pod} {rejection.story}")


def _interruption_notes(pool: PoolState) -> Iterator[Reason]:
    if names := [member.name for member in pool.in_state(State.INTERRUPTED)]:
        yield Reason(ReasonCode.INTERRUPTED, f"the cloud has sent an interruption notice for {some(names)}")
