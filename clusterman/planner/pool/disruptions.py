"""The one budget of nodes that repair, drift, recycling and consolidation may replace at once."""

import math
from collections.abc import Mapping

from clusterman.core.disruption import Disruption
from clusterman.core.memory import Mark
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Replacement
from clusterman.planner.pool.state import PoolState


def max_nodes(pool: PoolState) -> int | None:
    limit = pool.policy.disruption.max_nodes
    return None if limit is None else limit.of(_size(pool))


def most_marks(pool: PoolState) -> int:
    """The nodes that may be marked at once."""
    if (most := max_nodes(pool)) is None:
        return pool.policy.recycling.at_once(_size(pool))
    return max(most - nodes_in(pool, pool.memory.consolidation.replacement), 0)


def nodes_left(pool: PoolState) -> float:
    """The nodes that a new replacement may remove."""
    most = max_nodes(pool)
    return math.inf if most is None else max(most - charged_marks(pool, pool.memory.recycling.marks), 0)


def charged_marks(pool: PoolState, marks: Mapping[str, Mark]) -> int:
    """Ending a dead node disturbs nothing."""
    return sum(
        mark.code != ReasonCode.DEAD_NODE and not pool.memory.just_ended(instance, pool.now)
        for instance, mark in marks.items()
    )


def nodes_in(pool: PoolState, replacement: Replacement | None) -> int:
    """The nodes that the replacement has still to remove."""
    if replacement is None or replacement.stage.finished:
        return 0
    old = {each.instance_id for each in replacement.old}.difference(replacement.staying)
    return sum(not pool.memory.just_ended(instance, pool.now) for instance in old & pool.joined)


def why_not_now(pool: PoolState, cause: Disruption) -> str | None:
    """Why no drain may begin for this cause."""
    if pool.health.halt and cause is not Disruption.SCALE_DOWN:
        return pool.health.halt
    return pool.policy.disruption.why_closed(cause, pool.now)


def _size(pool: PoolState) -> int:
    """A marked node and its replacement count as one."""
    memory = pool.memory
    return sum(i not in memory.recycling.marks and not memory.just_ended(i, pool.now) for i in pool.joined)
