"""Removing one instance. Every step that removes something goes through `try_remove`."""

from collections.abc import Mapping

from clusterman.core.plan import Lowering, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.planner.blockers import Blocker
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.scale_down.refusals import refusal_blocker
from clusterman.planner.scale_down.safety import reserve


def try_remove(
    ledger: Ledger,
    member: Member,
    reason: Reason,
    *,
    broken: bool = False,
    replace: bool = False,
    turns: Mapping[str, int] | None = None,
) -> Blocker | None:
    """Record the removal in the ledger. Or change nothing, and say what prevents it.

    A `broken` or stale instance goes even at its group's MinSize, and the group then launches another.
    With `replace`, the group launches another in any case. `turns` is the order of a replacement's evictions.
    """
    if blocker := refusal_blocker(ledger, member):
        return blocker
    cloud = ledger.pool.groups[member.group].cloud
    lowering = Lowering.REPLACE if replace and not member.stale else Lowering.DECREMENT
    overshoots = lowering is Lowering.DECREMENT and ledger.surplus.overshoot(member)
    desired = cloud.fulfilled if overshoots else min(ledger.targets.desired(cloud.id), cloud.desired)
    if ledger.surplus.is_excess(member):
        lowering = Lowering.EXCESS
    elif desired - ledger.budgets.decrements(cloud.id) - member.instance.weight < cloud.min_size:
        if not (member.stale or broken):
            return Blocker(ReasonCode.GROUP_MIN_SIZE, f"{cloud.id} is at its MinSize of {cloud.min_size}")
        lowering = Lowering.REPLACE
    if blocker := reserve(ledger, member, in_turn=turns is not None):
        return blocker
    ledger.remove(member, reason, lowering, turns)
    return None
