"""Groups whose cloud balances the zones, by terminating an instance that nobody has drained."""

from collections import Counter
from collections.abc import Iterator

from clusterman.core.memory import GroupMemory
from clusterman.core.plan import Lowering, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState

_ORPHANS = (ReasonCode.ORPHAN, ReasonCode.BOOT_TIMEOUT)


def zone_counts(ledger: Ledger, group: GroupState) -> Counter[str]:
    """The instances in each zone after the removals so far. One that is replaced still counts."""
    counts = group.zone_counts.copy()
    for member, removal in ledger.removals:
        if member.group == group.id and member.instance.zone in counts and removal.lowering is not Lowering.REPLACE:
            counts[member.instance.zone] -= 1
    return counts


def unbalances(ledger: Ledger, member: Member) -> bool:
    """Whether the cloud would rebalance if the member were removed and not replaced."""
    group = ledger.pool.groups[member.group]
    cloud = group.cloud
    return cloud.rebalances and not cloud.zone_rule.stays_balanced_without(
        zone_counts(ledger, group), member.instance.zone
    )


def needs_protection(ledger: Ledger, group: GroupState) -> bool:
    """Whether a removal that must happen, and gets no replacement, leaves its zone with too few instances."""
    if not group.cloud.rebalances:
        return False
    zones = {
        member.instance.zone
        for member, removal in ledger.removals
        if member.group == group.id
        and removal.lowering is not Lowering.REPLACE
        and (removal.lowering is Lowering.EXCESS if removal.stale else removal.reason.code in _ORPHANS)
    }
    counts = zone_counts(ledger, group)
    for zone in zones & counts.keys():
        if not group.cloud.zone_rule.stays_balanced_without({**counts, zone: counts[zone] + 1}, zone):
            return True
    return False


def protection_notes(pool: PoolState) -> Iterator[Reason]:
    for group in pool.groups.values():
        if pool.memory.groups.get(group.id, GroupMemory()).shielded and group.cloud.would_rebalance:
            message = (
                f"{group.id} keeps our scale-in protection until its zones are balanced, "
                f"so that {group.cloud.zone_rule.rebalancer} cannot terminate a busy instance"
            )
            yield Reason(ReasonCode.AZ_REBALANCE, message)
