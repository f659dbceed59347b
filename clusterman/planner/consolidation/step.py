"""Consolidation's part in a cycle: go on with the replacement under way, or decide whether to search for one."""

import math
import zlib
from typing import Final

from msgspec import Struct, structs

from clusterman.core.disruption import Disruption
from clusterman.core.plan import Reason
from clusterman.core.policy import DrainMode
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Consolidation, Replacement, Stage
from clusterman.core.resources import Resources
from clusterman.core.snapshot import Reading
from clusterman.core.wording import duration
from clusterman.planner.cluster.lent_room import arriving
from clusterman.planner.consolidation import command, handover
from clusterman.planner.consolidation.candidates import why_not_replaceable
from clusterman.planner.consolidation.demand import need_to_keep, seconds_to_wait, times_usual, track_demand
from clusterman.planner.consolidation.notes import naming_limits, replacement_note
from clusterman.planner.consolidation.proposal import Context, Proposal, propose
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.disruptions import nodes_left, why_not_now
from clusterman.planner.pool.members import State
from clusterman.planner.pool.state import PoolState

_LOOK_AGAIN_SECONDS: Final = 300
_MUCH_LESS: Final = 0.7
_FIRST_BACKOFF_SECONDS: Final = 15
_LONGEST_BACKOFF_SECONDS: Final = 6 * 3600


class Progress(Struct, frozen=True):
    memory: Consolidation
    replacement: Replacement | None = None  # also one that has just finished
    reasons: tuple[Reason, ...] = ()


def consolidates(pool: PoolState) -> bool:
    """Whether consolidation chooses the busy nodes to remove."""
    return pool.policy.consolidation.enabled and can_consolidate(pool)


def can_consolidate(pool: PoolState) -> bool:
    """It needs prices, pods to place, and evictions."""
    usable = pool.policy.draining.mode is not DrainMode.WAIT and pool.snapshot.cluster.bulk is None
    return usable and pool.offers.priced and pool.running_cost[0] is not None


def verified_drains(ledger: Ledger) -> command.Turns:
    replacement = ledger.pool.memory.consolidation.replacement
    return command.check_drains(ledger, replacement) if replacement and replacement.stage is Stage.DRAINING else {}


def consolidate(
    ledger: Ledger, reading: Reading, turns: command.Turns, routine: bool, added: int, found: Consolidation | None
) -> Progress:
    """Only a `routine` cycle starts or drains a replacement. With `found`, it takes an earlier search's result."""
    pool, memory = ledger.pool, ledger.pool.memory.consolidation
    replacement = memory.replacement
    if replacement and replacement.stage is Stage.DRAINING:
        replacement = command.follow_drains(ledger, replacement, turns)
    if not consolidates(pool):
        if replacement and replacement.stage is Stage.LAUNCHING:
            replacement = command.abandon(replacement, "consolidation is off")
        return _settle(pool, Consolidation(), replacement, _why_inactive(pool))
    if not (routine and ledger.goal.has_request):
        return _settle(pool, memory, replacement)

    memory = structs.replace(memory, demand=track_demand(pool, reading))
    need = need_to_keep(pool, reading, memory.demand) + arriving(pool) * (1 / pool.policy.setpoint)
    if memory.failures and memory.demand.level.short_of(memory.failed_at_level * _MUCH_LESS):
        memory = structs.replace(memory, failures=0, retry_at=0.0)  # other moves are possible now
    context = Context(need, reading.follows_pods, added, memory.failures)
    busy = any(group.stale for group in pool.groups.values()) and any(m.stale for m, _ in ledger.removals)
    if replacement and replacement.stage is Stage.LAUNCHING:
        if cause := why_not_now(pool, Disruption.CONSOLIDATION):
            return _settle(pool, memory, command.abandon(replacement, cause))
        if busy or ledger.withdrawals:
            return _settle(pool, memory, replacement)  # those pods need room too, so check again when they have moved
        return _settle(pool, memory, command.wait_or_drain(ledger, replacement, context))
    if replacement:
        return _settle(pool, memory, replacement)
    if waiting := _why_wait(ledger, memory, added):
        return _settle(pool, memory, None, Reason(ReasonCode.CONSOLIDATION_WAITS, f"consolidation waits {waiting}"))

    return _search_and_start(ledger, memory, context) if found is None else _take_over(ledger, memory, found, context)


def _search_and_start(ledger: Ledger, memory: Consolidation, context: Context) -> Progress:
    pool = ledger.pool
    memory, proposal = _search_if_due(ledger, memory, context)
    if memory.searched_at == pool.now:
        proposal = handover.better_than(proposal, ledger, context, memory.demand)
    started = proposal and _start(ledger, proposal, context)
    if not isinstance(started, str):
        return _settle(pool, structs.replace(memory, offset=0) if started else memory, started)
    # The same search would find the same move. So the next goes on behind it, or after a while if no node is left.
    memory = structs.replace(memory, details=0, outline=0 if memory.offset else memory.outline)
    message = f"consolidation will search again, because the replacement that it found cannot start: {started}"
    return _settle(pool, memory, None, Reason(ReasonCode.CONSOLIDATION_WAITS, message))


def _take_over(ledger: Ledger, memory: Consolidation, found: Consolidation, context: Context) -> Progress:
    """Use the search of a decision that was never applied. If its result no longer holds, the next cycle searches."""
    if found.searched_at <= memory.searched_at:
        return _settle(ledger.pool, memory, None)
    result = found.replacement and _start(ledger, found.replacement, context)
    started = None if isinstance(result, str) else result
    memory = structs.replace(
        memory,
        searched_at=found.searched_at,
        outline=0 if found.replacement and not started else found.outline,
        details=found.details,
        offset=found.offset,
        expensive=found.expensive,
    )
    return _settle(ledger.pool, memory, started)


def _start(ledger: Ledger, proposal: Replacement, context: Context) -> Replacement | str:
    """The replacement under way, or why it cannot start."""
    old = command.old_members(ledger.pool, proposal)
    if len(old) < len(proposal.old) or any(member.state is not State.SERVING for member in old):
        return "one of the old nodes has gone or changed"
    for member in old:
        if blocker := why_not_replaceable(ledger, member):
            return f"{member.name} must stay: {blocker.message}"
    if len(old) > nodes_left(ledger.pool):
        return "disruption.max_nodes allows too few nodes"
    if proposal.new or proposal.first:
        return command.launch(ledger, proposal) or "its new nodes are not on offer, or exceed a limit"
    after = handover.context_after(ledger.pool, old, context) if proposal.across_pools else context
    if after is None:
        return "the other pools have no room for its pods"
    if blocker := command.start_drains(ledger, proposal, old, after):
        return blocker.message
    return structs.replace(proposal, stage=Stage.DRAINING, draining_since=ledger.pool.now)


def _why_wait(ledger: Ledger, memory: Consolidation, added: int) -> str | None:
    pool = ledger.pool
    if cause := why_not_now(pool, Disruption.CONSOLIDATION):
        return f"because {cause}"
    if nodes_left(pool) < 1:
        return f"because disruption.max_nodes ({pool.policy.disruption.max_nodes}) allows no more"
    if pool.now < memory.retry_at:
        return f"{duration(memory.retry_at - pool.now)}, because its last replacement saved nothing"
    if seconds := seconds_to_wait(pool, memory.demand):
        return f"{duration(seconds)} for demand to be steady"
    if added or ledger.withdrawals or pool.demand.purchases:
        return "while the pool grows"
    if busy := next((g.id for g in pool.groups.values() if g.newcomers or g.cloud.upgrading), None):
        return f"while somebody else changes {busy}"
    if ledger.budgets.drains_left < 1:
        return "until cluster_limits.max_disruptions allows another drain"
    return "for other removals to finish" if ledger.removals or pool.in_state(State.DRAINING) else None


def _search_if_due(ledger: Ledger, memory: Consolidation, context: Context) -> tuple[Consolidation, Replacement | None]:
    """A search is repeated at once when nodes or demand have changed, and after a while when anything else has."""
    pool = ledger.pool
    after = pool.policy.consolidation.after_seconds
    nodes = [(m.instance.id, pool.age(m) >= after) for group in pool.groups.values() for m in group.serving]
    # Room that was kept for a past or expected peak may have been released.
    held_for_peak = (memory.demand.level * 1.05).short_of(context.need)
    demand = (memory.demand.level, times_usual(pool.memory.consolidation.demand), held_for_peak)
    outline = _digest((sorted(nodes), demand, ledger.goal.coming_minimum, pool.policy))
    if outline == memory.outline and pool.now - memory.searched_at < _LOOK_AGAIN_SECONDS:
        return memory, None
    details = _digest((_details(pool), context.need))
    if (memory.demand.steady_since or 0) > memory.searched_at:
        memory = structs.replace(memory, offset=0)  # other nodes are the most wasteful now
    memory = structs.replace(memory, searched_at=pool.now)
    if (outline, details, 0) == (memory.outline, memory.details, memory.offset):
        return memory, None
    proposal: Proposal = propose(ledger, context, memory.offset)
    memory = structs.replace(
        memory,
        outline=outline,
        details=details,
        offset=proposal.next_offset,
        expensive=naming_limits(pool, proposal.expensive),
    )
    return memory, proposal.replacement


def _details(pool: PoolState) -> int:
    nodes = [
        (
            m.instance.id,
            m.instance.price,
            m.instance.protection,
            m.node.protection,
            pool.protection_by_pods(m.node),
            m.node.load.allocated,
        )
        for m in pool.members()
        if m.node
    ]
    groups = [
        (
            group.cannot_grow,
            group.last_resort,
            group.cloud.cannot_shrink,
            [kind.price for kind in group.cloud.types],
            (group.cloud.offerings, sorted(group.unavailable)),
        )
        for group in pool.groups.values()
    ]
    budgets = sorted(budget.key for budget in pool.snapshot.cluster.budgets if budget.allowed < 1)
    blocked = sorted(pool.memory.drain_backoffs), sorted(pool.memory.refusals), sorted(pool.demand.reserved)
    if neighbours := pool.snapshot.neighbours:
        budgets += [*sorted(neighbours.evictions), *sorted(promise.node for promise in neighbours.promises)]
    young = sum(pool.age(member) < pool.policy.min_node_age_seconds for member in pool.members())
    return _digest((sorted(nodes, key=lambda node: node[0]), groups, budgets, blocked, young))


def _digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())


def _settle(
    pool: PoolState, memory: Consolidation, replacement: Replacement | None, note: Reason | None = None
) -> Progress:
    """A replacement that saves nothing delays the next for longer each time, so that nodes cannot churn for ever."""
    reasons = (*([replacement_note(pool, replacement)] if replacement else []), *([note] if note else []))
    if replacement is None or replacement.stage in (Stage.LAUNCHING, Stage.DRAINING):
        return Progress(structs.replace(memory, replacement=replacement), replacement, reasons)
    cost = sum(m.instance.price or 0 for m in pool.members() if not pool.memory.just_ended(m.instance.id, pool.now))
    grew = memory.demand.steady_since is not None and memory.demand.steady_since > replacement.since
    free = any(new.price < 0.02 * min(old.price for old in replacement.old) for new in replacement.new)
    saved = round(cost, 6) < replacement.cost_before or (replacement.stage is Stage.DONE and (grew or free))
    memory = structs.replace(memory, replacement=None, outline=0, retry_at=pool.now)
    if not saved:
        memory = _after_failure(memory, replacement, pool.now)
    elif memory.failed_at_level != memory.demand.level or round(cost, 6) < memory.failed_at_cost:
        # Otherwise it has only removed what a failure launched, and the same move would follow.
        memory = structs.replace(memory, failures=0, failed_at_level=Resources(), failed_at_cost=0.0)
    return Progress(memory, replacement, reasons)


def _after_failure(memory: Consolidation, replacement: Replacement, now: float) -> Consolidation:
    wait = min(_FIRST_BACKOFF_SECONDS * 4 ** min(memory.failures, 10), _LONGEST_BACKOFF_SECONDS)
    earlier = memory.failed_at_cost if memory.failed_at_level == memory.demand.level else math.inf
    return structs.replace(
        memory,
        failures=memory.failures + 1,
        retry_at=now + wait,
        failed_at_level=memory.demand.level,
        failed_at_cost=min(earlier, replacement.cost_before),
    )


def _why_inactive(pool: PoolState) -> Reason | None:
    if not pool.policy.consolidation.enabled or not pool.serving_weight:
        return None
    if pool.policy.draining.mode is DrainMode.WAIT:
        cause = "draining.mode is wait, so no pod is moved"
    elif pool.snapshot.cluster.bulk is not None:
        cause = "the demand is known only in total"
    else:
        cause = "some groups have no known price; add their types to on_demand_prices"
    return Reason(ReasonCode.CONSOLIDATION_WAITS, f"consolidation does nothing: {cause}")
