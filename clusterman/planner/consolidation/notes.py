"""Consolidation in words."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import structs

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import ExpensiveNode, Replacement, Stage
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, duration, figure, per_hour, some
from clusterman.planner.ledger.targets import Targets
from clusterman.planner.pool.state import PoolState


def replacement_note(pool: PoolState, replacement: Replacement) -> Reason:
    what, gain = describe(pool, replacement)
    match replacement.stage:
        case Stage.DONE:
            return Reason(ReasonCode.REPLACEMENT_DONE, f"finished {what}, which saves {gain}")
        case Stage.ABANDONED:
            return Reason(ReasonCode.REPLACEMENT_ABANDONED, f"stopped {what}: {replacement.note}")
        case Stage.LAUNCHING:
            return Reason(ReasonCode.REPLACING, f"{what}, to save {gain}; {replacement.note or 'launching'}")
        case Stage.DRAINING:
            return Reason(ReasonCode.REPLACING, f"{what}, to save {gain}; draining")


def describe(pool: PoolState, replacement: Replacement) -> tuple[str, str]:
    """What it does, and what it gains."""
    old = _types(node.type for node in replacement.old)
    new = _types(f"{node.type}{' (spot)' * (node.market == 'spot')}" for node in replacement.new)
    gain = f"{per_hour(replacement.saving, pool.estimated_prices)} for {count(replacement.evictions, 'eviction')}"
    if replacement.across_pools:
        return f"removing {old} and moving pods to other pools", gain
    return f"replacing {old} with {new}" if new else f"removing {old}", gain


def outlook_notes(pool: PoolState, reading: Reading) -> Iterator[Reason]:
    now = reading.request.stated()
    coming = [
        f"{figure(amount)} {name}"
        for name, amount in reading.outlook.stated(pool.policy.excluded_resources).items()
        if amount > now.get(name, 0)
    ]
    if reading.outlook_min_capacity > pool.policy.min_capacity:
        coming.append(f"a min_capacity of {reading.outlook_min_capacity}")
    if coming:
        within = duration(pool.policy.consolidation.payback_seconds)
        message = f"consolidation leaves room for what a signal expects within {within}: {', '.join(coming)}"
        yield Reason(ReasonCode.PEAK_EXPECTED, message)


def naming_limits(pool: PoolState, nodes: tuple[ExpensiveNode, ...]) -> tuple[ExpensiveNode, ...]:
    """New nodes start before the old ones go. If not even one could, that is why no cheaper nodes were found."""
    if not any(node.code == ReasonCode.NO_CHEAPER_NODES for node in nodes) or not (limit := _no_launch(pool)):
        return nodes
    message = f"it cannot just be removed, and no cheaper node can start beside it: {limit}"
    return tuple(structs.replace(n, message=message) if n.code == ReasonCode.NO_CHEAPER_NODES else n for n in nodes)


def _no_launch(pool: PoolState) -> str | None:
    policy, targets = pool.policy, Targets(pool)
    if pool.target >= policy.ceiling:
        return f"max_capacity is {policy.max_capacity}"
    if policy.max_weight_to_add == 0:
        return "max_weight_to_add is 0"
    cheapest = min((offer.price for offer in pool.offers.available if targets.has_room_for(offer)), default=None)
    if cheapest is None:
        return "every group is at its limits, or cannot launch"
    if policy.max_hourly_cost is not None and (pool.running_cost[0] or 0) + cheapest > policy.max_hourly_cost:
        return f"max_hourly_cost is {policy.max_hourly_cost:g}"
    return None


def _types(names: Iterable[str]) -> str:
    return some([f"{number} {name or 'node'}" for name, number in Counter(names).most_common()], 4)
