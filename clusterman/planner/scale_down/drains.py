"""Nodes that are already on their way out: drains under way, and interrupted nodes."""

from collections.abc import Mapping

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.nodes import Node
from clusterman.core.plan import Reason, Verdict
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import duration
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.scale_down.removal import try_remove
from clusterman.planner.scale_down.safety import pods_to_move, unremovable, unremovable_now


def cancel_needed_drains(ledger: Ledger) -> bool:
    """Take draining nodes back into the pool if demand has returned. Says whether it took any."""
    pool, targets, goal = ledger.pool, ledger.targets, ledger.goal
    cancelled = False
    for member, node in reversed(_draining(ledger)):
        ours = not (member.drained_by_other or pool.memory.just_ended(member.instance.id, pool.now))
        if not ours or not targets.regained_by(member):
            continue
        short = any(node.size[name] > 0 for name in targets.resources.short_of(goal.need))
        has_room = targets.total + targets.regained_by(member) <= pool.policy.ceiling
        needed = node.ready and (short or targets.total < goal.at_least) and has_room
        if needed or member.instance.id in pool.demand.reserved:
            ledger.cancel_drain(member, Reason(ReasonCode.NEEDED_AGAIN, "demand has returned"))
            cancelled = True
    return cancelled


def continue_drains(ledger: Ledger, turns: Mapping[str, Mapping[str, int]] | None = None) -> None:
    """Go on with each remaining drain that is still safe, and cancel the others.

    `turns` has the order of evictions for each node that a replacement has already checked.
    """
    pool, doubt = ledger.pool, ledger.doubt
    cancelled = {verdict.instance_id for verdict in ledger.withdrawals}
    for member, node in _draining(ledger):
        if member.instance.id in cancelled:
            continue
        waited = pool.now - pool.memory.clock_step.adjust(node.draining_since or 0)
        blocker = unremovable(pool, member)
        if blocker and blocker.code is ReasonCode.GROUP_BUSY and pool.groups[member.group].cloud.doubt:
            blocker = None  # it may only mean that a read failed, so the drain waits as for any doubt
        if blocker and blocker.code is ReasonCode.DRAINED_BY_OTHER:
            # Its pods need room, which this plan must not remove.
            ledger.placements.reschedule(node, pods_to_move(pool.policy, member))
            if ledger.surplus.is_excess(member):
                ledger.surplus.use_excess(member)
            ledger.keep(member, blocker)
        elif blocker and blocker.code is ReasonCode.ENDING:
            if ledger.surplus.is_excess(member):
                ledger.surplus.use_excess(member)
            ledger.keep(member, blocker)
        elif blocker:
            ledger.cancel_drain(member, blocker.reason)
        elif member.instance.id in pool.memory.stuck_taints:
            # To go on would begin a drain that no window or disruption.max_nodes has allowed.
            reason = Reason(ReasonCode.DRAIN_BACKOFF, "its drain was cancelled, and its taint could not be removed")
            ledger.cancel_drain(member, reason)
        elif doubt and -CLOCK_SLACK_SECONDS <= waited < pool.policy.draining.timeout_seconds:
            ledger.keep(member, Blocker(ReasonCode.DOUBT, f"its drain waits: {doubt.message}", Scope.POOL))
        elif doubt:
            ledger.cancel_drain(member, doubt)
        elif blocker := try_remove(
            ledger,
            member,
            Reason(ReasonCode.DRAINING, f"draining for {duration(max(waited, 0))}"),
            turns=(turns or {}).get(member.instance.id),
        ):
            ledger.cancel_drain(member, blocker.reason)


def clear_abandoned_drains(ledger: Ledger) -> None:
    """A node whose taint was removed by hand would otherwise stay out of its load balancers for ever."""
    reason = Reason(ReasonCode.NEEDED_AGAIN, "its taint was removed")
    for member in ledger.pool.with_drain_stages:
        if (node := member.node) and node.draining_since is None and not node.interrupted:
            ledger.withdrawals.append(Verdict(member.instance.id, member.name, member.group, reason))


def remove_interrupted(ledger: Ledger) -> None:
    """Terminate the interrupted nodes that are empty. If the cloud took them first, it would replace them again."""
    reason = Reason(ReasonCode.STALE, "it has an interruption notice, and it is empty")
    for member in ledger.pool.in_state(State.INTERRUPTED):
        if member.interrupted_and_empty and not unremovable_now(ledger, member):
            try_remove(ledger, member, reason)


def _draining(ledger: Ledger) -> list[tuple[Member, Node]]:
    """Those closest to finishing come first."""
    draining = [(member, member.node) for member in ledger.pool.in_state(State.DRAINING) if member.node]
    return sorted(draining, key=lambda entry: (len(entry[1].load.tasks), entry[1].draining_since))
