"""Carrying one replacement out: launch, wait until ready, check again, drain. Each cycle takes it one step further."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import NewNode, Replacement, Stage
from clusterman.core.resources import Resources
from clusterman.core.wording import count, duration, per_hour
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.consolidation.layout import FirstPod, Layout
from clusterman.planner.consolidation.limits import keeps_zones_balanced, lasting_supply, supplied_by
from clusterman.planner.consolidation.proposal import Context, top_up
from clusterman.planner.fit.prediction import Mover
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.removal import try_remove
from clusterman.planner.scale_down.safety import unremovable, unremovable_now
from clusterman.planner.scale_up.cluster_limits import within_cluster_limits

# A resize or a taint that was sent in one cycle may not show in the next.
_ECHO_SECONDS: Final = 30

Turns = Mapping[str, Mapping[str, int]]  # by instance id, and then by pod uid


def launch(ledger: Ledger, replacement: Replacement) -> Replacement | None:
    """Add the new nodes to the ledger. None if one is no longer on offer."""
    pool = ledger.pool
    if not _launch_nodes(ledger, replacement.new):
        return None
    groups = {new.group for new in replacement.new}
    recent = (m.instance.id for m in pool.members() if m.group in groups and _launched_since(m, pool.now))
    return structs.replace(replacement, since=pool.now, earlier=tuple(sorted(recent)))


def _launch_nodes(ledger: Ledger, nodes: Sequence[NewNode]) -> bool:
    """All of them, or none."""
    pool, fork = ledger.pool, ledger.fork()
    for new in nodes:
        offers = pool.offers.of(new.group) if new.group in pool.groups else []
        wanted = (new.type, new.zone, new.market)
        offer = next(
            (o for o in offers if not o.offering or (o.offering.type, o.zone, o.offering.market) == wanted), None
        )
        if offer is None or not fork.targets.has_room_for(offer) or pool.groups[new.group].last_resort:
            return False
        fork.launch(offer, (offer.offering, *new.alternatives) if offer.offering else ())
    if nodes and (fork.targets.total > pool.policy.ceiling or not within_cluster_limits(fork, ledger)):
        return False
    ledger.commit(fork)
    return True


def wait_or_drain(ledger: Ledger, replacement: Replacement, context: Context) -> Replacement:
    """For a replacement that is launching."""
    pool, waited = ledger.pool, ledger.pool.now - (replacement.topped_up_at or replacement.since)
    old = old_members(pool, replacement)
    if len(old) < len(replacement.old) or any(member.state is not State.SERVING or member.stale for member in old):
        return abandon(replacement, "one of the old nodes has gone or changed")
    missing, coming = _missing(pool, replacement)
    for name in missing:
        group = pool.groups.get(name)
        if problem := "it is gone" if group is None else group.launch_problem or group.failing_to_join:
            return abandon(replacement, f"the launch failed in {name}: {problem}")
        if not coming[name] and waited >= _ECHO_SECONDS:
            return abandon(replacement, f"the launch failed in {name}: {group and group.launch_shortfall}")

    blocker = Blocker(ReasonCode.STILL_NEEDED, "the new nodes are not ready", Scope.MOMENT) if missing else None
    blocker = blocker or _make_room_or_drain(ledger, replacement, old, context)
    if blocker is None:
        return structs.replace(replacement, stage=Stage.DRAINING, draining_since=pool.now, note="")
    may_top_up = replacement.topped_up_at is None and not any(coming.values())
    if blocker.code is ReasonCode.NO_ROOM and may_top_up and not any(_must_stay(pool, member) for member in old):
        # Pods have come and gone while the new nodes booted. One more node costs less than starting again.
        larger = top_up(ledger, replacement, old, context)
        if larger and _launch_nodes(ledger, larger.new[len(replacement.new) :]):
            return structs.replace(larger, topped_up_at=pool.now, note=blocker.message)
    may_clear = blocker.scope is not Scope.NODE or blocker.code is ReasonCode.DISRUPTION_BUDGET or any(coming.values())
    if may_clear and waited < _time_allowed(pool, replacement):
        return structs.replace(replacement, note=blocker.message)
    ledger.single_evictions = ()
    return abandon(replacement, f"after {duration(waited)}, {blocker.message}" if may_clear else blocker.message)


def _time_allowed(pool: PoolState, replacement: Replacement) -> float:
    """Each round of `first` pods takes a cycle, which can be long. So each later round gets the same time again."""
    last = max((pod.round for pod in replacement.first), default=0)
    reached = min((each.round for each in _still_to_move(pool, replacement)), default=last)
    return (pool.policy.boot_deadline + _ECHO_SECONDS) * (1 + reached)


def _make_room_or_drain(
    ledger: Ledger, replacement: Replacement, old: Sequence[Member], context: Context
) -> Blocker | None:
    """The `first` pods are evicted only while the drains cannot start without that, and could after it."""
    there, blocker = _still_to_move(ledger.pool, replacement), start_drains(ledger, replacement, old, context)
    if blocker is None or blocker.code is not ReasonCode.NO_ROOM or not there:
        return blocker
    if not any(each.pod.terminating for each in there):
        first = [each for each in there if not unremovable_now(ledger, each.host)]
        if blocker := start_drains(ledger.fork(), replacement, old, context, first):
            return blocker
        due = {mover.pod.uid for movers in Layout(ledger.pool).rounds(old, first)[:1] for mover in movers}
        ledger.single_evictions = tuple(pod for pod in replacement.first if pod.uid in due)
    message = f"moving {count(len(there), 'pod')} to make room on the nodes that stay"
    return Blocker(ReasonCode.STILL_NEEDED, message, Scope.MOMENT)


def _still_to_move(pool: PoolState, replacement: Replacement) -> list[FirstPod]:
    rounds, hosts = {pod.uid: pod.round for pod in replacement.first}, {pod.node for pod in replacement.first}
    members = (m for group in pool.groups.values() for m in group.serving if m.name in hosts and not m.stale)
    return [
        FirstPod(m, pod, rounds[pod.uid]) for m in members if m.node for pod in m.node.load.tasks if pod.uid in rounds
    ]


def start_drains(
    ledger: Ledger, replacement: Replacement, old: Sequence[Member], context: Context, first: Sequence[FirstPod] = ()
) -> Blocker | None:
    """Check the replacement against the pool as it is now, and remove all of its old nodes or none.

    With `first`, it checks the pool as it would be once those pods had moved.
    """
    pool, fork = ledger.pool, ledger.fork()
    lost = Resources.total(supplied_by(pool, member, follows_pods=context.follows_pods) for member in old)
    left = lasting_supply(pool) - lost
    if short := left.short_of(context.need * (1 - pool.policy.target_capacity_margin / 2)):
        return Blocker(ReasonCode.STILL_NEEDED, f"demand has risen, and too few {short[0]} would be left")
    weight_left = fork.targets.total - sum(member.instance.weight for member in old)
    if weight_left < pool.policy.min_capacity:
        return Blocker(ReasonCode.STILL_NEEDED, "the pool would fall below min_capacity")
    if weight_left < ledger.goal.coming_minimum and len(replacement.new) < len(old):
        return Blocker(ReasonCode.STILL_NEEDED, "a schedule will soon raise min_capacity")
    if not keeps_zones_balanced(pool, list(old), []):
        return Blocker(ReasonCode.ZONE_BALANCE, "the zones of a group would be left unbalanced")
    turns, homeless = _predict(Layout(pool, across_pools=replacement.across_pools), old, first)
    if homeless:
        return Blocker(ReasonCode.NO_ROOM, f"pod {homeless[0].pod.key} would no longer fit on the other nodes")
    for member in old:
        if blocker := _remove(fork, replacement, member, turns):
            return structs.replace(blocker, message=f"{member.name} must stay: {blocker.message}")
    ledger.commit(fork)
    return None


def check_drains(ledger: Ledger, replacement: Replacement) -> Turns:
    """For a replacement that is draining: the nodes whose remaining pods still fit. Other drains are cancelled."""
    pool, cancelled = ledger.pool, {verdict.instance_id for verdict in ledger.withdrawals}
    old = [member for member in _still_leaving(pool, replacement) if member.instance.id not in cancelled]
    busy = any(member.node and member.node.load.tasks for member in old)
    layout = Layout(pool, across_pools=replacement.across_pools) if busy else None
    while layout and old:
        turns, homeless = _predict(layout, old)
        if not homeless:
            return turns
        origins = {mover.origin.name for mover in homeless if mover.origin}
        stays = min((member for member in old if member.name in origins), key=lambda m: m.instance.price or 0)
        old.remove(stays)
        layout.add(stays)
        if stays.state is State.DRAINING:
            ledger.cancel_drain(
                stays, Reason(ReasonCode.NO_ROOM, f"pod {homeless[0].pod.key} would fit on no other node")
            )
    return {member.instance.id: {} for member in old}


def follow_drains(ledger: Ledger, replacement: Replacement, turns: Turns) -> Replacement:
    """After the drains under way have been continued."""
    pool = ledger.pool
    for member in _still_leaving(pool, replacement):
        if member.state is State.SERVING and member.instance.id in turns:
            _remove(ledger, replacement, member, turns)  # its taint is not there yet
    going = {member.instance.id for member, _ in ledger.removals}
    going |= {member.instance.id for member, _ in ledger.kept if member.state is State.DRAINING}
    staying = [m for m in old_members(pool, replacement) if m.instance.id not in going and not _terminated(pool, m)]
    replacement = structs.replace(replacement, staying=tuple(member.instance.id for member in staying))
    if any(member.instance.id in going and not _terminated(pool, member) for member in old_members(pool, replacement)):
        return replacement
    if staying:
        return abandon(replacement, f"the drain of {staying[0].name} was cancelled")
    return structs.replace(replacement, stage=Stage.DONE, note="")


def abandon(replacement: Replacement, cause: str) -> Replacement:
    """The new nodes become ordinary ones, and go like any other if they are not needed."""
    return structs.replace(replacement, stage=Stage.ABANDONED, note=cause)


def old_members(pool: PoolState, replacement: Replacement) -> list[Member]:
    wanted = {old.instance_id for old in replacement.old}
    return [member for member in pool.members() if member.instance.id in wanted and member.node]


def _still_leaving(pool: PoolState, replacement: Replacement) -> list[Member]:
    just_begun = pool.now - (replacement.draining_since or 0) < _ECHO_SECONDS
    return [
        member
        for member in old_members(pool, replacement)
        if member.instance.id not in replacement.staying
        and not (member.stale or member.drained_by_other or _terminated(pool, member))
        and (member.state is State.DRAINING or (member.state is State.SERVING and just_begun))
    ]


def _must_stay(pool: PoolState, member: Member) -> bool:
    blocker = unremovable(pool, member)
    return blocker is not None and blocker.scope is not Scope.MOMENT


def _terminated(pool: PoolState, member: Member) -> bool:
    return pool.memory.just_ended(member.instance.id, pool.now)


def _remove(ledger: Ledger, replacement: Replacement, member: Member, turns: Turns) -> Blocker | None:
    saving = per_hour(replacement.saving, ledger.pool.estimated_prices)
    reason = Reason(ReasonCode.CONSOLIDATED, f"it is part of a replacement that saves {saving}")
    return unremovable_now(ledger, member) or try_remove(ledger, member, reason, turns=turns[member.instance.id])


def _predict(layout: Layout, old: Sequence[Member], first: Sequence[FirstPod] = ()) -> tuple[Turns, list[Mover]]:
    """When each pod is to be evicted, and the pods that the scheduler would find no place for."""
    movers, forecast = layout.evictions(old, first)
    classes = {kind: turn for turn, kind in enumerate(dict.fromkeys(mover.kind for mover in movers))}
    by_node: dict[str, dict[str, int]] = {member.name: {} for member in old}
    for mover in movers:
        by_node[mover.origin.name if mover.origin else ""][mover.pod.uid] = classes[mover.kind]
    return {member.instance.id: by_node[member.name] for member in old}, [mover for mover, _ in forecast.left]


def _missing(pool: PoolState, replacement: Replacement) -> tuple[Counter[str], Counter[str]]:
    """By group: how many of the new nodes are not ready, and how many nodes are on their way."""
    wanted, ready, coming = Counter(new.group for new in replacement.new), Counter[str](), Counter[str]()
    for group in (pool.groups[name] for name in wanted if name in pool.groups):
        new = [
            m
            for m in group.members
            if _launched_since(m, replacement.since) and m.instance.id not in replacement.earlier
        ]
        ready[group.id] = sum(member.state is State.SERVING for member in new)
        coming[group.id] = group.unfilled + sum(member.state in (State.BOOTING, State.STARTING) for member in new)
    return wanted - ready, coming


def _launched_since(member: Member, time: float) -> bool:
    return member.instance.launched is None or member.instance.launched >= time - CLOCK_SLACK_SECONDS
