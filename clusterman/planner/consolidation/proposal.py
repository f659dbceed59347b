"""Searching the pool for the replacement that saves most, net of its evictions."""

import statistics
from collections.abc import Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.offerings import Offering
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import ExpensiveNode, MovedPod, NewNode, OldNode, Replacement, Stage
from clusterman.core.resources import Resources
from clusterman.core.wording import count, money
from clusterman.planner.blockers import Blocker
from clusterman.planner.cheapest.problem import Candidate, Move, Problem, Trial
from clusterman.planner.cheapest.search import Search
from clusterman.planner.consolidation.candidates import TOLERATED_WASTE, Appraisal, why_not_replaceable
from clusterman.planner.consolidation.layout import MOST_CANDIDATES, Layout
from clusterman.planner.consolidation.limits import keeps_zones_balanced, move_limits
from clusterman.planner.fit.prediction import ZONE, Mover
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.offers import decision_price
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.safety import pods_to_evict

_WORK: Final = 400_000
_TOP_UP_WORK: Final = 30_000
_TOP_UP_VARIANTS: Final = 4
_MOST_PODS: Final = 900
_MOST_EXPENSIVE: Final = 5
_EXPENSIVE_SHARE: Final = 0.3  # of its price that a node must waste to be reported
_DRAIN_SECONDS: Final = 60
_USUAL_BOOT_SECONDS: Final = 120


class Proposal(Struct, frozen=True):
    replacement: Replacement | None = None
    expensive: tuple[ExpensiveNode, ...] = ()
    # Where the next search starts among the candidates, unless the replacement starts. 0 once all have been tried.
    next_offset: int = 0


class Context(Struct, frozen=True):
    need: Resources
    follows_pods: bool
    added: int  # the weight that this period has added already
    failures: int = 0  # replacements in a row that saved nothing


def propose(ledger: Ledger, context: Context, offset: int = 0, only: Member | None = None) -> Proposal:
    """A large pool is searched a few dozen nodes at a time, the most wasteful first."""
    pool, appraisal = ledger.pool, Appraisal(ledger.pool)
    wastes = {m.instance.id: appraisal.waste(m) for group in pool.groups.values() for m in group.serving}
    serving = [only] if only else [m for group in pool.groups.values() for m in group.serving if not m.stale]
    serving.sort(key=lambda member: (-wastes[member.instance.id], member.instance.id))
    members, blockers, pods, offset = list[Member](), dict[str, Blocker](), 0, offset if offset < len(serving) else 0
    for member in serving[offset:]:
        if len(members) >= MOST_CANDIDATES or pods >= _MOST_PODS:
            break
        offset += 1
        if blocker := why_not_replaceable(ledger, member):
            blockers[member.instance.id] = blocker
        else:
            members.append(member)
            pods += len(member.node.load.tasks) if member.node else 0

    replacement, priorities = None, sorted({pool.groups[member.group].cloud.priority for member in members})
    layout = Layout(pool) if members else None
    variants = 1 + 3 * min(context.failures, 2)  # so that a move that only just fitted is not chosen again
    for priority in priorities:
        # Priority comes before price: the lowest go first, and none is replaced by a lower one.
        chosen = [member for member in members if pool.groups[member.group].cloud.priority <= priority]
        problem = _problem(ledger, layout, appraisal, chosen, context, priority) if layout else None
        if problem and (trial := Search(problem, _WORK // len(priorities), variants).best()):
            replacement = _replacement(pool, trial, [chosen[position] for position in trial.move.remove])
            break

    leaving = {old.instance_id for old in replacement.old} if replacement else set()
    expensive: list[ExpensiveNode] = []
    for member in serving:
        instance, waste = member.instance, wastes[member.instance.id]
        if len(expensive) == _MOST_EXPENSIVE or (waste <= 0 and not only):
            break
        if instance.id in leaving or not (only or waste >= _EXPENSIVE_SHARE * (instance.price or 0)):
            continue
        blocker = blockers.get(instance.id) or why_not_replaceable(ledger, member)
        blocker = blocker or _not_worth_it(pool, appraisal, member, context.need)
        if not (replacement and blocker.code is ReasonCode.NO_CHEAPER_NODES):
            expensive.append(
                ExpensiveNode(
                    instance.id, member.name, instance.price or 0, round(waste, 6), blocker.code, blocker.message
                )
            )
    offset = next((position + 1 for position, m in enumerate(serving) if m.instance.id in leaving), offset)
    more = offset < len(serving) and wastes[serving[offset].instance.id] > 0
    return Proposal(replacement, tuple(expensive), offset if more else 0)


def top_up(ledger: Ledger, replacement: Replacement, old: list[Member], context: Context) -> Replacement | None:
    """The replacement with more new nodes, for when its pods no longer fit. None if it would not be worth it."""
    pool = ledger.pool
    priority = max(pool.groups[member.group].cloud.priority for member in old)
    uids, names = {pod.uid for pod in replacement.first}, {pod.node for pod in replacement.first}
    serving = (member for group in pool.groups.values() for member in group.serving if not member.stale)
    hosts = [member for member in serving if member.name in names and not why_not_replaceable(ledger, member)]
    problem = _problem(ledger, Layout(pool), Appraisal(pool), [*old, *hosts], context, priority)
    first = [mover for each in problem.candidates for mover in each.movable if mover.pod.uid in uids]
    move = Move(tuple(range(len(old))), (), tuple(sorted(first, key=lambda mover: mover.turn)))
    spent = sum(new.price for new in replacement.new)
    trial = Search(problem, _TOP_UP_WORK, _TOP_UP_VARIANTS).completed(move, spent)
    if trial is None or not trial.offers:
        return None
    more = _replacement(pool, trial, old)
    new, saving = (*replacement.new, *more.new), round(more.saving - spent, 6)
    return structs.replace(replacement, new=new, saving=saving)


def _problem(
    ledger: Ledger, layout: Layout, appraisal: Appraisal, members: list[Member], context: Context, priority: int
) -> Problem:
    pool = ledger.pool
    movers: dict[str, list[Mover]] = {member.name: [] for member in members}
    for mover in layout.movers(members):
        movers[mover.origin.name if mover.origin else ""].append(mover)
    candidates = {_candidate(pool, layout, appraisal, member, movers[member.name]): member for member in members}
    offers = [
        offer
        for offer in pool.offers.available
        if offer.tier <= (False, -priority) and (offer.offering is None or offer.offering.price is not None)
    ]
    return Problem(
        layout.prediction,
        offers,
        candidates=list(candidates),
        staying=layout.destinations({member.instance.id for member in members}),
        limits=list(
            move_limits(ledger, candidates, context.need, follows_pods=context.follows_pods, added=context.added)
        ),
        zone_counts=pool.zone_counts,
        overlap=(_boot_seconds(pool) + _DRAIN_SECONDS) / pool.policy.consolidation.payback_seconds,
        enough=appraisal.enough(context.need),
        allows=lambda removed, added: keeps_zones_balanced(pool, [candidates[each] for each in removed], added),
    )


def _candidate(pool: PoolState, layout: Layout, appraisal: Appraisal, member: Member, movers: list[Mover]) -> Candidate:
    pods = pods_to_evict(pool.policy, member)
    costs = dict(zip((pod.uid for pod in pods), appraisal.disruptions(member, pods), strict=True))
    movable = {m: costs[m.pod.uid] for m in movers if m.pod.uid in costs and appraisal.may_move_alone(m.pod)}
    price = decision_price(member.instance) or 0
    return Candidate(layout.bins[member.instance.id], price - sum(costs.values()), movers, movable, price)


def _replacement(pool: PoolState, trial: Trial, old: Sequence[Member]) -> Replacement:
    saving = sum(decision_price(member.instance) or 0 for member in old) - sum(offer.price for offer in trial.offers)
    new = []
    for offer, bin in zip(trial.offers, trial.bins, strict=True):
        movers, choices = trial.forecast.placed.get(bin, []), tuple[Offering, ...]()
        if offer.offering:
            # Another type must be as roomy, and must leave most of the saving.
            room = {name: bin.free.get(name, 0) for mover in movers for name in mover.kind.requests}
            filters = [kind.rules for kind in dict.fromkeys(mover.kind for mover in movers)]
            choices = pool.offers.choices(
                offer, room or bin.free, filters, offer.price + saving / 2 / len(trial.offers)
            )
        market = offer.offering.market if offer.offering else None
        zone = bin.labels.get(ZONE, "")
        new.append(NewNode(offer.group, offer.template.instance_type, zone, offer.price, market, choices[1:]))
    return Replacement(
        stage=Stage.LAUNCHING,
        since=pool.now,
        old=tuple(OldNode(m.instance.id, m.name, m.instance.type, m.instance.price or 0) for m in old),
        new=tuple(new),
        saving=round(saving, 6),
        evictions=sum(len(pods_to_evict(pool.policy, member)) for member in old) + len(trial.first),
        first=tuple(
            MovedPod(mover.pod.uid, mover.pod.key, mover.origin.name, number)
            for number, movers in enumerate(trial.rounds)
            for mover in movers
            if mover.origin
        ),
        cost_before=pool.running_cost[0] or 0,
    )


def _not_worth_it(pool: PoolState, appraisal: Appraisal, member: Member, need: Resources) -> Blocker:
    pods, waste = pods_to_evict(pool.policy, member), max(appraisal.waste(member), 0)
    more = _why_evictions_count_more(appraisal, need, waste) if pods else ""
    if pods and waste <= (least := appraisal.disruption(member, pods)):
        message = (
            f"replacing it would save at most {money(waste)} an hour, "
            f"and its {count(len(pods), 'eviction')} must save {money(least)}"
        )
        return Blocker(ReasonCode.SAVING_TOO_SMALL, message + more)
    message = "no cheaper nodes were found that hold its pods, keep the headroom and limits, and repay the change"
    return Blocker(ReasonCode.NO_CHEAPER_NODES, message + more)


def _why_evictions_count_more(appraisal: Appraisal, need: Resources, waste: float) -> str:
    causes = []
    if (factor := appraisal.peak_factor) > 1:
        causes.append(f"demand is {factor:g} times its average")
    if (enough := appraisal.enough(need)) and enough.saving < waste / 2:
        causes.append(f"the pool wastes only about {TOLERATED_WASTE:.0%} or less")
    return f"; evictions count for more while {' and '.join(causes)}" if causes else ""


def _boot_seconds(pool: PoolState) -> float:
    """How long this pool's instances have taken to join."""
    waits = [m.node.created - m.instance.launched for m in pool.members() if m.node and m.instance.launched]
    plausible = [wait for wait in waits if -5 <= wait <= pool.policy.boot_deadline]
    return max(statistics.median(plausible), 0) if plausible else _USUAL_BOOT_SECONDS
