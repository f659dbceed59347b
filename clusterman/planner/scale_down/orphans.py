"""Which instances without a usable node are due to be ended."""

from msgspec import Struct

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count, duration
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState

_FEW_ORPHANS = 3


class Orphans(Struct, frozen=True):
    due: tuple[tuple[Member, Reason], ...] = ()
    spared: tuple[tuple[Member, Reason], ...] = ()
    alerts: tuple[Reason, ...] = ()


def review_orphans(survey: PoolState) -> Orphans:
    members = survey.in_state(State.BOOTING, State.ORPHAN, State.STALLED)
    if not members:
        return Orphans()
    nodeless = [member for member in members if member.node is None]
    instances = sum(len(supply.members) for supply in survey.groups.values())
    # So many at once is likelier to be the wrong cluster or a broken listing than so many dead machines.
    brake = len(nodeless) == instances or (len(nodeless) > _FEW_ORPHANS and 2 * len(nodeless) > instances)

    alerts = [
        Reason(ReasonCode.STUCK_POOL, f"in {group}, {supply.failing_to_join}; check its image, user data and network")
        for group, supply in survey.groups.items()
        if supply.failing_to_join
    ]
    if brake and not all(member.never_joined for member in nodeless):
        message = (
            f"{len(nodeless)} of {count(instances, 'instance')} match no node, so only those seen to launch "
            "are reaped; check that this is the right cluster and that its nodes give their instances' ids or addresses"
        )
        alerts.append(Reason(ReasonCode.ORPHAN_BRAKE, message))

    threshold = survey.policy.orphan_instance_uptime_threshold_seconds
    can_turn_elsewhere = any(
        not supply.last_resort and not supply.cannot_grow and supply.group.desired < supply.group.max_size
        for supply in survey.groups.values()
    )
    due, spared = [], []
    for member in members:
        if member.state is State.BOOTING:
            continue
        age = member.age(survey.now)
        absent = min(age, survey.now - member.absence.since) if member.absence else age
        if brake and not member.late:
            spared.append((member, Reason(ReasonCode.ORPHAN_BRAKE, "it has no node, but nor do most of the others")))
        elif absent > 0 and absent >= threshold:
            lacking = "a ready node" if member.node else "a node"
            due.append((member, Reason(ReasonCode.ORPHAN, f"it has been without {lacking} for {duration(absent)}")))
        elif member.late and can_turn_elsewhere and survey.groups[member.group].failing_to_join:
            due.append((member, Reason(ReasonCode.BOOT_TIMEOUT, f"it gave no ready node in {duration(age)}")))
        else:
            spared.append(
                (
                    member,
                    Reason(ReasonCode.ORPHAN_GRACE, f"it is reaped in {duration(threshold - absent)} if no node comes"),
                )
            )
    return Orphans(tuple(due), tuple(spared), tuple(alerts))
