"""Removing stale instances, and those that the goal does not need."""

from collections.abc import Collection

from clusterman.core.health import UNREACHABLE
from clusterman.core.nodes import Node
from clusterman.core.plan import Reason
from clusterman.core.policy import DrainMode
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import Resources
from clusterman.core.wording import count
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, ReplaceCause, State
from clusterman.planner.scale_down.candidates import Candidates
from clusterman.planner.scale_down.removal import try_remove
from clusterman.planner.scale_down.safety import unremovable_now


def remove_stale_and_surplus(
    ledger: Ledger,
    *,
    only_stale: bool,
    only_idle: bool = False,
    closed: str | None = None,
    manual: bool = False,
    running_need: Resources | None = None,
    shortlist: Collection[str] | None = None,
) -> None:
    """Pass `running_need` when pending pods wait at max_capacity: what the pool needs without them.

    Their demand must not keep nodes that cannot hold them, so the other groups shrink to that need and make room.
    `closed` says why a surplus node that runs tasks must wait.
    """
    pool, surplus = ledger.pool, ledger.surplus
    spared: Collection[str] = ()
    if running_need is not None:
        surplus.lower_goal(running_need)
        spared = pool.demand.shares or ()
    surplus.recount()
    if not (manual or only_stale):
        _spare_newcomers(ledger)
    shrinking = not only_stale and (surplus.weight > ledger.goal.at_least or surplus.any_excess)
    any_stale = any(group.stale for group in pool.groups.values())
    if not any_stale and not (shrinking and surplus.may_exist()):
        return

    kept = {member.instance.id for member, _ in ledger.kept}
    decided = kept | {v.instance_id for v in ledger.withdrawals} | {member.instance.id for member, _ in ledger.removals}
    members = [
        member
        for member in pool.members()
        if ((shrinking and member.group not in spared) or member.stale)
        and (member.instance.id not in decided or (member.late and member.instance.id in kept))
        and not (
            only_idle and not member.stale and member.state is State.SERVING and member.node and member.node.load.tasks
        )
        and (shortlist is None or member.instance.id in shortlist)
    ]
    candidates = Candidates(ledger, members)
    for member in candidates:
        if _consider(ledger, member, closed):
            candidates.removed(member)
        if not member.stale and not any_stale and not surplus.may_exist():
            return
    _keep_for_zone_balance(ledger, candidates.held_for_balance())


def _spare_newcomers(ledger: Ledger) -> None:
    """They count as the surplus that has to wait. Otherwise older nodes would be drained in their place."""
    surplus, removed = ledger.surplus, {member.instance.id for member, _ in ledger.removals}
    cancelled = {verdict.instance_id for verdict in ledger.withdrawals}
    for group in ledger.pool.groups.values():
        for member in group.newcomers_keeping(cancelled) if cancelled else group.newcomers:
            if member.instance.id not in removed:
                if surplus.includes(member) or surplus.is_excess(member):
                    cause = group.cloud.upgrading or "it may be meant to replace another, so it stays for now"
                    ledger.keep(member, Blocker(ReasonCode.NEWCOMER, f"clusterman did not ask for it; {cause}"))
                surplus.discount(member, serving=False)


def _consider(ledger: Ledger, member: Member, closed: str | None) -> bool:
    """Remove the member if it is stale or surplus and nothing blocks that. Says whether it was removed."""
    surplus = ledger.surplus
    if not (member.stale or surplus.includes(member) or surplus.is_excess(member)):
        return False
    blocker = unremovable_now(ledger, member) or _not_yet(ledger, member)
    if closed and not (blocker or member.stale) and member.node and member.node.load.tasks:
        blocker = Blocker(ReasonCode.WINDOW_CLOSED, closed, Scope.POOL)
    blocker = blocker or try_remove(ledger, member, _why_removed(ledger, member))
    if blocker is None:
        return True
    if not member.late:  # the orphan step has already said why it waits
        ledger.keep(member, blocker)
    # Count it as the surplus that has to wait. The nodes after it are then not surplus, and need no reason to stay.
    if blocker.code in (
        ReasonCode.WEIGHT_BUDGET,
        ReasonCode.CLUSTER_DISRUPTIONS,
        ReasonCode.DOUBT,
        ReasonCode.WINDOW_CLOSED,
    ):
        surplus.discount(member)
    elif blocker.code is ReasonCode.STILL_NEEDED and not member.stale:
        surplus.discount(member, serving=False)
    return False


def _not_yet(ledger: Ledger, member: Member) -> Blocker | None:
    if member.node is None and not member.never_joined:
        return Blocker(ReasonCode.ORPHAN_GRACE, "it has no node, and we did not see it launch")
    if member.node and member.node.outage == UNREACHABLE and _drain_cannot_end(ledger, member, member.node):
        return Blocker(ReasonCode.UNHEALTHY, "it is unreachable, so no kubelet would confirm that its pods have ended")
    if ledger.surplus.can_spare_now(member):
        return None
    if not member.stale:
        message = "it is needed until other instances have joined"
    elif ledger.goal.has_request:
        message = "it is needed until its replacement has joined"
    else:
        message = "it is stale, but the signal made no request, so it is unknown whether it has been replaced"
    return Blocker(ReasonCode.STILL_NEEDED, message, Scope.POOL)


def _drain_cannot_end(ledger: Ledger, member: Member, node: Node) -> bool:
    draining = ledger.pool.policy.draining
    waits = member.always_drained or draining.mode is not DrainMode.OFF
    return bool(node.load.tasks) and waits and not (draining.force_terminate or ledger.pool.health.given_up(member))


def _why_removed(ledger: Ledger, member: Member) -> Reason:
    match member.replace_cause:
        case ReplaceCause.INTERRUPTED:
            return Reason(ReasonCode.STALE, "it has an interruption notice")
        case ReplaceCause.RECYCLED:
            mark = ledger.pool.memory.recycling.marks[member.instance.id]
            return Reason(mark.code, f"it is {'recycled' if mark.code == ReasonCode.STALE else 'replaced'}: {mark.why}")
        case ReplaceCause.MARKED_STALE:
            return Reason(ReasonCode.STALE, "it is marked stale")
    if member.node is None:
        return Reason(ReasonCode.SURPLUS, "it has not joined, and is not needed")
    tasks = len(member.node.load.tasks)
    return Reason(ReasonCode.SURPLUS, f"it is surplus, and {'runs ' + count(tasks, 'task') if tasks else 'idle'}")


def _keep_for_zone_balance(ledger: Ledger, members: list[Member]) -> None:
    groups = set()
    for member in members:
        if ledger.surplus.includes(member) and ledger.surplus.can_spare_now(member):
            message = f"removing it would leave {member.instance.zone} with too few instances"
            ledger.keep(member, Blocker(ReasonCode.ZONE_BALANCE, message))
            ledger.surplus.discount(member)
            groups.add(member.group)
    for group in sorted(groups):
        cloud = ledger.pool.groups[group].cloud
        hint = f"suspend {cloud.zone_rule.rebalancer} on it to let any zone shrink"
        if cloud.managed_as:
            hint = f"its upgrades need {cloud.zone_rule.rebalancer}, so use one node group for each zone to avoid that"
        ledger.note(Reason(ReasonCode.AZ_REBALANCE, f"{group} shrinks only from its fullest zones; {hint}"))
