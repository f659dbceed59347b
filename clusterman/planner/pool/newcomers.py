"""Instances that we did not ask for. Whoever launched them is probably about to terminate others."""

from collections.abc import Collection, Sequence
from typing import Final

from clusterman.core.groups import Group
from clusterman.core.memory import GroupMemory, Surge
from clusterman.core.policy import Policy
from clusterman.planner.pool.members import Member, State

# A launch that was under way when we lowered the desired capacity is visible after this long.
LATE_LAUNCH_SECONDS: Final = 300


def surge_of(group: Group, memory: GroupMemory, now: float, policy: Policy) -> Surge | None:
    """It lasts until the boot deadline, or until the end of the upgrade that it belongs to."""
    if group.direct or memory.desired is None:
        return None
    earlier, change = memory.surge, group.desired - memory.desired
    if earlier and not group.upgrading and now - earlier.since >= policy.boot_deadline:
        earlier = None
    if change > 0:
        return Surge(change + (earlier.weight if earlier else 0), now)
    return Surge(earlier.weight + change, earlier.since) if earlier and earlier.weight + change > 0 else None


def newcomers_in(
    group: Group,
    members: Sequence[Member],
    surge: Surge | None,
    memory: GroupMemory,
    now: float,
    cancelled: Collection[str] = (),
) -> list[Member]:
    """The newest members: those of the surge, and those that the cloud has launched above the desired capacity."""
    excess = group.fulfilled - group.desired
    if group.direct or (surge is None and excess <= 0):
        return []

    def launched(member: Member) -> float:
        return now if member.instance.launched is None else member.instance.launched

    staying = [member for member in members if member.state is not State.DRAINING or member.instance.id in cancelled]
    raised = max(surge.weight + min(excess, 0), 0) if surge else 0
    extra = max(sum(member.instance.weight for member in staying) - group.desired, 0)
    ours_until = memory.shielded_at and memory.shielded_at + LATE_LAUNCH_SECONDS
    found = []
    for member in sorted(staying, key=launched, reverse=True):
        weight = member.instance.weight
        if weight <= extra and member.young and launched(member) > ours_until:
            extra -= weight
        elif weight <= raised and (member.young or group.upgrading):
            raised -= weight
        else:
            break
        if not member.stale and not member.late:
            found.append(member)
    return found
