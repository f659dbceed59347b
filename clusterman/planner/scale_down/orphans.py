"""Instances without a usable node: which are due to be terminated, and their removal."""

from collections.abc import Iterator

from msgspec import Struct

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count, duration
from clusterman.planner.blockers import Blocker
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.removal import try_remove
from clusterman.planner.scale_down.safety import unremovable_now
from clusterman.planner.scale_down.zones import unbalances, zone_counts

_FEW_ORPHANS = 3


class DueOrphan(Struct, frozen=True):
    member: Member
    reason: Reason
    early: bool  # due at the boot deadline, before the orphan threshold, so that another group can be tried


class Orphans(Struct, frozen=True):
    due: tuple[DueOrphan, ...] = ()
    spared: tuple[tuple[Member, Blocker], ...] = ()
    alerts: tuple[Reason, ...] = ()


def find_orphans(pool: PoolState) -> Orphans:
    members = pool.in_state(State.BOOTING, State.ORPHAN, State.STALLED)
    if not members:
        return Orphans()
    groups = pool.groups.values()
    nodeless = [member for member in members if member.node is None]
    instances = sum(len(group.members) for group in groups)
    # So many at once more likely means the wrong cluster or a broken listing than so many dead machines.
    brake = len(nodeless) == instances or (len(nodeless) > _FEW_ORPHANS and 2 * len(nodeless) > instances)
    alerts = [
        Reason(ReasonCode.STUCK_POOL, f"in {group.id}, {group.failing_to_join}; check its image, user data and network")
        for group in groups
        if group.failing_to_join
    ]
    if brake and not all(member.never_joined for member in nodeless):
        message = (
            f"{len(nodeless)} of {count(instances, 'instance')} match no node, so only those seen to launch are "
            "terminated; check that this is the right cluster and that its nodes give their instances' ids or addresses"
        )
        alerts.append(Reason(ReasonCode.ORPHAN_BRAKE, message))

    threshold = pool.policy.orphan_instance_uptime_threshold_seconds
    other_group_can_grow = any(
        not group.last_resort and not group.cannot_grow and group.cloud.desired < group.cloud.max_size
        for group in groups
    )
    due, spared = [], []
    for member in members:
        if member.state is State.BOOTING:
            continue
        age = pool.age(member)
        absent = min(age, pool.now - member.absence.since) if member.absence else age
        if brake and not member.late:
            spared.append((member, Blocker(ReasonCode.ORPHAN_BRAKE, "it has no node, but most others have none too")))
        elif absent > 0 and absent >= threshold:
            message = f"it has been without {'a ready node' if member.node else 'a node'} for {duration(absent)}"
            due.append(DueOrphan(member, Reason(ReasonCode.ORPHAN, message), early=False))
        elif member.late and other_group_can_grow and pool.groups[member.group].failing_to_join:
            message = f"it did not become a ready node in {duration(age)}"
            due.append(DueOrphan(member, Reason(ReasonCode.BOOT_TIMEOUT, message), early=True))
        else:
            message = f"it is terminated in {duration(threshold - absent)} if no node joins"
            spared.append((member, Blocker(ReasonCode.ORPHAN_GRACE, message)))
    return Orphans(tuple(due), tuple(spared), tuple(alerts))


def remove_orphans(ledger: Ledger, orphans: Orphans) -> dict[str, bool]:
    """Returns the groups that lose an orphan. A group's value is true if its launches are given up as failed."""
    ledger.surplus.recount()
    for member, blocker in orphans.spared:
        ledger.keep(member, blocker)
    given_up: dict[str, bool] = {}
    for orphan in _fullest_zones_first(ledger, orphans.due):
        member, hopeless = orphan.member, _is_hopeless(ledger.pool, orphan)
        above_minimum = ledger.surplus.weight - member.instance.weight >= ledger.pool.policy.min_capacity
        surplus = ledger.surplus.includes(member)
        # A replacement keeps the zones balanced. If it would fail too, the other instances are protected instead.
        shrink = (surplus or above_minimum) if hopeless else surplus and not unbalances(ledger, member)
        if problem := unremovable_now(ledger, member) or try_remove(
            ledger, member, orphan.reason, broken=True, replace=not shrink
        ):
            ledger.keep(member, problem)
        else:
            given_up[member.group] = hopeless or given_up.get(member.group, False)
    return given_up


def _fullest_zones_first(ledger: Ledger, due: tuple[DueOrphan, ...]) -> Iterator[DueOrphan]:
    """Each choice takes account of the removals that the caller has recorded in the ledger by then."""
    by_group: dict[str, dict[str, list[DueOrphan]]] = {}
    for orphan in due:
        if ledger.pool.groups[orphan.member.group].cloud.rebalances:
            by_group.setdefault(orphan.member.group, {}).setdefault(orphan.member.instance.zone, []).append(orphan)
        else:
            yield orphan
    for group, by_zone in by_group.items():
        while zones := [zone for zone, orphans in by_zone.items() if orphans]:
            yield by_zone[max(zones, key=zone_counts(ledger, ledger.pool.groups[group]).__getitem__)].pop(0)


def _is_hopeless(pool: PoolState, orphan: DueOrphan) -> bool:
    """Whether a replacement would fail too. One bad boot in a working group is chance; several are a pattern."""
    group = pool.groups[orphan.member.group]
    if not orphan.member.late or group.failing_to_join is None:
        return False
    return orphan.early or len(group.late) > 1 or group.backoff is not None or not group.serving
