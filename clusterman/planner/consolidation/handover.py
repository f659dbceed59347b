"""Removing nodes whose pods have room in other pools. The pool then needs less, and the others must not need more."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.pods import Pod
from clusterman.core.replacements import DemandHistory, OldNode, Replacement, Stage
from clusterman.planner.cluster.lent_room import may_leave, requests_of
from clusterman.planner.consolidation import command
from clusterman.planner.consolidation.candidates import Appraisal, why_not_replaceable
from clusterman.planner.consolidation.layout import Layout
from clusterman.planner.consolidation.proposal import Context
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.offers import decision_price, price_band
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.safety import pods_to_evict, pods_to_move

_MOST_TRIED: Final = 8
# Longer than the time between two searches, so that a pool of a lower rank has had its turn.
_HEAD_START_SECONDS: Final = 420
_ROUNDING: Final = 1e-6


def rank_of(pool: PoolState) -> tuple[int, int]:
    """By priority, and then by how little its cpus cost."""
    return pool.policy.pool_priority, -price_band((pool.running_cost[0] or 0) / (pool.total.cpus or 1))


def better_than(own: Replacement | None, ledger: Ledger, context: Context, demand: DemandHistory) -> Replacement | None:
    """A handover, if it saves more than the replacement that was found within the pool. Otherwise that one."""
    pool, neighbours = ledger.pool, ledger.pool.snapshot.neighbours
    # Any other signal would go on asking for the node.
    if not (context.follows_pods and neighbours and any(lender.most for lender in neighbours.lenders)):
        return own
    waited = pool.now - (pool.now if demand.steady_since is None else demand.steady_since)
    patient = waited < pool.policy.consolidation.after_seconds + _HEAD_START_SECONDS
    lower = {lender.pool for lender in neighbours.lenders if patient and lender.rank < rank_of(pool)}
    best, chosen, layout = None, list[Member](), None
    for member in _candidates(ledger):
        layout = layout or Layout(pool, across_pools=True)
        old = [*chosen, member]
        arrivals = _arrivals(pool, layout, old)
        if arrivals and not arrivals.keys() & lower:
            handover = _replacement(pool, old)
            if not command.start_drains(ledger.fork(), handover, old, _without(pool, context, arrivals)):
                best, chosen = handover, old
    return best if best and (own is None or best.saving > own.saving) else own


def context_after(pool: PoolState, old: Sequence[Member], context: Context) -> Context | None:
    """With what the pool needs once the nodes have gone. None if the other pools can no longer take their pods."""
    arrivals = _arrivals(pool, Layout(pool, across_pools=True), old)
    return _without(pool, context, arrivals) if arrivals else None


def moves_of(pool: PoolState, old: Sequence[Member]) -> Iterator[tuple[Pod, str]]:
    forecast = Layout(pool, across_pools=True).evictions(old)[1]
    return ((mover.pod, bin.name) for bin, movers in forecast.placed.items() for mover in movers)


def _candidates(ledger: Ledger) -> Iterator[Member]:
    """The nodes that are worth their evictions, the most wasteful first."""
    pool, appraisal, tried = ledger.pool, Appraisal(ledger.pool), 0
    serving = [m for group in pool.groups.values() for m in group.serving if not m.stale]
    for member in sorted(serving, key=lambda m: (-appraisal.waste(m), m.instance.id))[: 4 * _MOST_TRIED]:
        pods = pods_to_move(pool.policy, member)
        if pods and may_leave(pool, pods) and not why_not_replaceable(ledger, member):
            if (decision_price(member.instance) or 0) > appraisal.disruption(member, pods):
                yield member
            if (tried := tried + 1) == _MOST_TRIED:
                return


def _arrivals(pool: PoolState, layout: Layout, old: Sequence[Member]) -> dict[str, list[Pod]]:
    """The pods that the scheduler would put in each other pool. Empty unless all fit, and no other pool would grow."""
    forecast, own = layout.evictions(old)[1], {member.name for member in pool.members()}
    arrivals: dict[str, list[Pod]] = {}
    for bin, movers in forecast.placed.items():
        if bin.name not in own:
            arrivals.setdefault(bin.group, []).extend(mover.pod for mover in movers)
    fits = not forecast.left and all(layout.lent.has_spare(name, pods) for name, pods in arrivals.items())
    return arrivals if fits else {}


def _without(pool: PoolState, context: Context, arrivals: dict[str, list[Pod]]) -> Context:
    gone = requests_of(pod for pods in arrivals.values() for pod in pods)
    return structs.replace(context, need=context.need - gone * ((1 + _ROUNDING) / pool.policy.setpoint))


def _replacement(pool: PoolState, old: Sequence[Member]) -> Replacement:
    return Replacement(
        stage=Stage.LAUNCHING,
        since=pool.now,
        old=tuple(OldNode(m.instance.id, m.name, m.instance.type, m.instance.price or 0) for m in old),
        new=(),
        saving=round(sum(decision_price(member.instance) or 0 for member in old), 6),
        evictions=sum(len(pods_to_evict(pool.policy, member)) for member in old),
        cost_before=pool.running_cost[0] or 0,
        across_pools=True,
    )
