"""What a finished ledger means for the other pools of the cluster."""

from collections.abc import Iterator

from clusterman.core.neighbours import Lender, Promise
from clusterman.core.plan import Reason
from clusterman.core.pods import Pod
from clusterman.core.policy import DISRUPTIONS
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Consolidation
from clusterman.core.resources import LARGEST_REQUEST, RESOURCES, Request, Resources, round_up
from clusterman.core.snapshot import Reading
from clusterman.planner.cluster.standings import MOST_WANTS, Standing
from clusterman.planner.cluster.usage import Usage, disrupts, purchase_usage
from clusterman.planner.consolidation.handover import moves_of, rank_of
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cluster_limits import usage_of
from clusterman.planner.scale_up.growth import Growth
from clusterman.planner.sizing import need_for, set_goal


def standing_at_rest(pool: PoolState) -> Standing:
    """Before the pool's first decision: it is assumed to need what its pods request, and to change nothing."""
    reading = Reading("", Request.of(pool.allocated))
    return standing_of(
        Ledger(*set_goal(pool, reading)), reading, Growth(added=0, afforded=None), pool.memory.consolidation
    )


def standing_of(ledger: Ledger, reading: Reading, growth: Growth, consolidation: Consolidation) -> Standing:
    pool, withdrawn = ledger.pool, {verdict.instance_id for verdict in ledger.withdrawals}
    draining = (member for member in pool.in_state(State.DRAINING) if member.instance.id not in withdrawn)
    leaving = {member.name: member for member in (*draining, *(member for member, _ in ledger.removals))}
    return Standing(
        lender=_lender(ledger, reading, leaving, consolidation.replacement is not None),
        usage={**usage_of(ledger), DISRUPTIONS: sum(map(disrupts, leaving.values()))},
        wants=tuple(_wants(ledger, growth))[:MOST_WANTS],
        leaving=frozenset(leaving),
        starts_removals=any(removal.node and removal.draining_since is None for _, removal in ledger.removals),
        promises=_promises(ledger, leaving, consolidation),
        evictions=ledger.budgets.evictions,
        unbought=frozenset(pod.uid for purchase in growth.unbought if purchase.bin for pod in purchase.bin.placed),
        limit=_why_unbought(pool, growth.limit),
    )


def _why_unbought(pool: PoolState, limit: Reason | None) -> str | None:
    if limit is None:
        return "the pool is at its limits"
    waits = limit.code == ReasonCode.STEP_LIMIT and pool.policy.max_weight_to_add != 0
    return (
        None if waits or limit.code == ReasonCode.POOLS_STARTING else limit.message.removeprefix("more is needed, but ")
    )


def _wants(ledger: Ledger, growth: Growth) -> Iterator[Usage]:
    yield from ({DISRUPTIONS: 1} for _, blocker in ledger.kept if blocker.code is ReasonCode.CLUSTER_DISRUPTIONS)
    if growth.limit and growth.limit.code == ReasonCode.CLUSTER_LIMIT:
        yield from (purchase_usage(ledger.pool, purchase) for purchase in growth.unbought[:MOST_WANTS])


def _promises(ledger: Ledger, leaving: dict[str, Member], consolidation: Consolidation) -> tuple[Promise, ...]:
    origins = {pod.uid: name for name, member in leaving.items() if member.node for pod in member.node.load.tasks}
    moves: dict[tuple[str, str], list[Pod]] = {}
    handed = [member for member in leaving.values() if member.instance.id in consolidation.draining]
    across = handed and consolidation.replacement and consolidation.replacement.across_pools
    for pod, node in (
        (*ledger.placements.moves(), *(moves_of(ledger.pool, handed) if across else ())) if origins else ()
    ):
        if pod.uid in origins:
            moves.setdefault((origins[pod.uid], node), []).append(pod)
    return tuple(Promise(ledger.pool.policy.pool, origin, node, tuple(pods)) for (origin, node), pods in moves.items())


def _lender(ledger: Ledger, reading: Reading, leaving: dict[str, Member], replacing: bool) -> Lender:
    pool, policy = ledger.pool, ledger.pool.policy
    serving = [member for group in pool.groups.values() for member in group.serving]
    gone = {member.instance.id for member in leaving.values()}
    gone |= {instance for instance in pool.memory.ended if pool.memory.just_ended(instance, pool.now)}
    going = {member.instance.id: member for member in serving if member.stale or member.instance.id in gone}
    withheld = going.keys() | pool.demand.reserved.keys()
    lent = [member.node for member in serving if member.node and member.instance.id not in withheld]
    names = tuple(node.name for node in lent)
    if ledger.doubt or replacing or pool.snapshot.pause or not policy.claim_unlabelled_pods:
        return Lender(policy.pool, names, None, rank_of(pool))

    # The share of the pool that it would keep, if no delay or budget held its removals back.
    goal, target = ledger.goal, max(ledger.targets.total, 1)
    share = 1.0 if goal.holds else min(round_up(max(goal.wanted, policy.min_capacity)) / target, 1.0)
    supply = (pool.total - Resources.total(map(pool.size_of, going.values()))).capped(ledger.targets.resources * share)
    asked = reading.request.stated()
    need = need_for(pool, {name: max(asked.get(name, 0), pool.allocated[name]) for name in RESOURCES})
    most = (supply - need) * policy.setpoint + Resources.total(node.load.allocated for node in lent)
    amounts = (LARGEST_REQUEST if name in policy.excluded_resources else most[name] for name in RESOURCES)
    return Lender(policy.pool, names, Resources(*amounts), rank_of(pool))
