"""What consolidation would do, for a dry run and for `why`. Nothing here starts a replacement."""

from collections.abc import Iterator

from msgspec import structs

from clusterman.core.plan import Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Replacement
from clusterman.core.snapshot import Reading
from clusterman.core.wording import some
from clusterman.planner.consolidation.demand import need_to_keep, seconds_to_wait, track_demand
from clusterman.planner.consolidation.notes import describe, naming_limits
from clusterman.planner.consolidation.proposal import Context, Proposal, propose
from clusterman.planner.consolidation.step import can_consolidate, consolidates
from clusterman.planner.decide import Decision
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.sizing import set_goal


def as_dry_run(pool: PoolState, reading: Reading, decision: Decision) -> Decision:
    """A dry run launches nothing, so it must not remember its replacement, and then find that the launch failed."""
    plan, memory = with_preview(pool, reading, decision.plan), decision.memory
    if memory.consolidation.replacement and not pool.memory.consolidation.replacement:
        forgotten = structs.replace(memory.consolidation, replacement=None, outline=0)
        memory = structs.replace(memory, consolidation=forgotten)
    return Decision(plan, memory)


def with_preview(pool: PoolState, reading: Reading, plan: Plan) -> Plan:
    """A single dry run has not seen demand stay steady. This adds what would follow the wait."""
    waits = any(reason.code == ReasonCode.CONSOLIDATION_WAITS for reason in plan.reasons)
    if not (waits and consolidates(pool) and _settled(plan) and seconds_to_wait(pool, track_demand(pool, reading))):
        return plan
    proposal = _propose(pool, reading)
    found = [_possible(pool, proposal.replacement, "after the wait, it would start")] if proposal.replacement else []
    return structs.replace(plan, reasons=(*plan.reasons, *found), expensive=proposal.expensive)


def node_prospects(pool: PoolState, reading: Reading, plan: Plan, member: Member) -> Iterator[Reason]:
    """Why a node that stays is not replaced by cheaper ones."""
    if not can_consolidate(pool) or member.state is not State.SERVING or member.stale:
        return
    enabled, proposal = pool.policy.consolidation.enabled, _propose(pool, reading, member)
    if proposal.replacement:
        start = "consolidation could start" if enabled else "with consolidation.enabled, the pool could start"
        yield _possible(pool, proposal.replacement, start)
    elif enabled:
        yield from (Reason(node.code, node.message) for node in proposal.expensive)
    pool_wide = (ReasonCode.CONSOLIDATION_WAITS, ReasonCode.PEAK_EXPECTED)
    yield from (reason for reason in plan.reasons if reason.code in pool_wide)
    if proposal.replacement and plan.replacement:
        yield Reason(ReasonCode.CONSOLIDATION_WAITS, "another replacement goes first")


def _settled(plan: Plan) -> bool:
    return not plan.removals and plan.applied_target == plan.current_target


def _propose(pool: PoolState, reading: Reading, only: Member | None = None) -> Proposal:
    pool, goal = set_goal(pool, reading)
    need = need_to_keep(pool, reading, track_demand(pool, reading))
    proposal = propose(Ledger(pool, goal), Context(need, reading.follows_pods, 0), only=only)
    return structs.replace(proposal, expensive=naming_limits(pool, proposal.expensive))


def _possible(pool: PoolState, replacement: Replacement, start: str) -> Reason:
    what, gain = describe(pool, replacement)
    names = some([old.node for old in replacement.old])
    return Reason(ReasonCode.REPLACEMENT_POSSIBLE, f"{start} {what}, to save {gain} ({names})")
