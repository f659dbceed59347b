"""The one decision function, shared by the daemon, the dry run, the demo and the simulator."""

from msgspec import Struct, structs

from clusterman.core.disruption import Disruption
from clusterman.core.memory import Memory
from clusterman.core.plan import Plan
from clusterman.core.snapshot import Reading
from clusterman.planner.cluster.lent_room import arriving
from clusterman.planner.cluster.standings import Standing
from clusterman.planner.consolidation.deletion_costs import deletion_costs
from clusterman.planner.consolidation.step import Progress, consolidate, consolidates, verified_drains
from clusterman.planner.doubts import pool_doubts
from clusterman.planner.ledger import Ledger
from clusterman.planner.next_memory import next_memory
from clusterman.planner.plan import write_plan
from clusterman.planner.pool.disruptions import why_not_now
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.drains import (
    cancel_needed_drains,
    clear_abandoned_drains,
    continue_drains,
    remove_interrupted,
)
from clusterman.planner.scale_down.launches import cancel_launches
from clusterman.planner.scale_down.orphans import find_orphans, remove_orphans
from clusterman.planner.scale_down.recycling.marking import mark_for_recycling
from clusterman.planner.scale_down.recycling.review import review_recycling
from clusterman.planner.scale_down.surplus import remove_stale_and_surplus
from clusterman.planner.scale_up.growth import Growth, grow
from clusterman.planner.sizing import set_goal
from clusterman.planner.standing import standing_of

# Checking this many removals again costs about as much as a growth-only cycle.
_MAX_SHORTLIST = 20


class Decision(Struct, frozen=True):
    plan: Plan
    memory: Memory
    standing: Standing | None = None  # for the other pools, if there are any


def decide(
    pool: PoolState, reading: Reading, *, growth_only: bool = False, searched: Decision | None = None
) -> Decision:
    """The plan for a pool, and what the next cycle must remember.

    A `growth_only` cycle runs between two periodic ones. It shares its period's step limit, and removes only
    empty nodes that the cloud is taking anyway.

    `searched` is a decision on an older state. No step then searches again: each checks only what that decision
    found, so this one is about as quick as a `growth_only` one.
    """
    paused, observed_doubts = pool.snapshot.pause is not None, pool_doubts(pool)
    routine = not (growth_only or paused or reading.target is not None or reading.doubts or observed_doubts)

    marking = mark_for_recycling(pool, may_mark=routine)
    pool, goal = set_goal(marking.pool, reading)
    doubts = (*reading.doubts, *goal.doubts, *observed_doubts)
    orphans = find_orphans(pool)

    ledger = Ledger(pool, goal, doubts[0] if doubts else None)
    growth = Growth(added=pool.memory.added if growth_only else 0, afforded=pool.memory.afforded)
    consolidation = Progress(pool.memory.consolidation, pool.memory.consolidation.replacement)
    lost_orphans: dict[str, bool] = {}
    if not paused:
        demand_returned = cancel_needed_drains(ledger)
        turns = verified_drains(ledger)
        continue_drains(ledger, turns)
        growth = grow(ledger, reading, growth_only=growth_only)
        remove_interrupted(ledger)
        if not growth_only:
            clear_abandoned_drains(ledger)
            lost_orphans = remove_orphans(ledger, orphans)
            _shrink(ledger, reading, growth, demand_returned, searched)
        found = searched.memory.consolidation if searched else None
        consolidation = consolidate(ledger, reading, turns, routine and not doubts, growth.added, found)

    recycling = review_recycling(marking, ledger.kept)
    plan = write_plan(ledger, reading, (*doubts, *orphans.alerts), recycling, consolidation, growth_only=growth_only)
    if routine:
        plan = structs.replace(plan, deletion_costs=searched.plan.deletion_costs if searched else deletion_costs(pool))
    memory = next_memory(pool, plan, goal, growth, lost_orphans, recycling.memory, consolidation.memory)
    standing = standing_of(ledger, reading, growth, consolidation.memory) if pool.snapshot.neighbours else None
    usage = standing.usage if standing and pool.policy.cluster_limits.amounts else {}
    if usage != memory.cluster_usage:
        memory = structs.replace(memory, cluster_usage=usage)
    return Decision(plan, memory, standing)


def _shrink(ledger: Ledger, reading: Reading, growth: Growth, demand_returned: bool, searched: Decision | None) -> None:
    pool, manual = ledger.pool, reading.target is not None
    # While a replacement runs, its new nodes look like surplus.
    replacing = pool.memory.consolidation.replacement is not None and not manual
    ledger.surplus.keep_also(arriving(pool) * (1 / pool.policy.setpoint))
    if not replacing:
        cancel_launches(ledger, growth.awaited)
    forced = manual or growth.running_need is not None or ledger.targets.total > pool.policy.ceiling
    found = [r.instance_id for r in searched.plan.removals if r.draining_since is None] if searched else []
    remove_stale_and_surplus(
        ledger,
        # A pool that launches and removes at once pays twice. What is still surplus next cycle goes then.
        only_stale=growth.launches or demand_returned or replacing,
        # Consolidation weighs the evictions from a busy node against what they save.
        only_idle=consolidates(pool) and not forced,
        closed=None if forced else why_not_now(pool, Disruption.SCALE_DOWN),
        manual=manual,
        running_need=growth.running_need,
        shortlist=frozenset(found[:_MAX_SHORTLIST]) if searched else None,
    )
