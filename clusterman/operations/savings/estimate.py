"""The steps from today's cost to the achievable one."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, Literal

from msgspec import structs

from clusterman.aws.price_estimates import LIST_RATES_SOURCE
from clusterman.core.nodes import Cluster, Node
from clusterman.core.policy import DrainPolicy, Policy
from clusterman.core.protection import protection_by_pods
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError
from clusterman.operations.plan_prices import is_spot
from clusterman.operations.savings.converge import Converger, Terms
from clusterman.operations.savings.obstacles import find_obstacles
from clusterman.operations.savings.options import further_options
from clusterman.operations.savings.parts import Part, any_type, parts_of, selected_labels, todays_groups
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.results import HOURS_A_MONTH, Findings, PoolSaving, Savings, Step, Unpriced
from clusterman.operations.savings.source import Source, inherited_protections
from clusterman.planner.pool import inference
from clusterman.planner.pool.disruption_budgets import BudgetIndex
from clusterman.planner.pool.inference import type_of

# For the whole cluster, in the search's units. It bounds the time, and the same input gives the same answer.
_WORK_TO_PACK: Final = 1_500_000
_WORK_TO_CHANGE_TYPES: Final = 3_500_000
_SHARED_EQUALLY: Final = 0.3  # between the parts. The rest goes by their cost
_CAUTIOUS: Final = DrainPolicy(
    skip_nodes_with_local_storage=True, skip_nodes_with_system_pods=True, skip_nodes_with_custom_controller_pods=True
)

Progress = Callable[[str, float], None]  # what is being done, and the share of everything that is done


def estimate_savings(
    source: Source,
    prices: Prices,
    terms: Terms,
    *,
    group_label: str | None = None,
    progress: Progress = lambda doing, done: None,
) -> Findings:
    nodes = tuple(structs.replace(node, instance_id=node.name) for node in source.cluster.nodes)
    cluster = structs.replace(source.cluster, nodes=nodes, pending=(), doubts=())
    workers = [node for node in nodes if inference.is_worker(node)] or list(nodes)
    inference.check_label(workers, group_label)
    unpriced = tuple(Unpriced(node.name, type_of(node)) for node in workers if prices.of(node) is None)
    if len(unpriced) == len(workers):
        raise ConfigError(_no_prices(unpriced))

    by_name, today, fixed = {node.name: node for node in workers}, list[Part](), dict[str, list[Node]]()
    for pool, groups in inference.infer_pools(workers, Policy(), group_label).items():
        members = {g.id: [node for i in g.instances if prices.of(node := by_name[i.id]) is not None] for g in groups}
        fixed[pool] = [node for each in members.values() for node in each if _not_modelled(node)]
        today += parts_of(pool, {name: [n for n in each if not _not_modelled(n)] for name, each in members.items()})

    costs, done, doing = [_cost(part.nodes, prices) for part in today], 0.0, ""
    shares = [_SHARED_EQUALLY / len(today) + (1 - _SHARED_EQUALLY) * cost / sum(costs) for cost in costs]
    converger, selected = Converger(prices, terms, source.now), selected_labels(cluster)
    stages, states = [today], []
    for step, work in (("Packing today's groups", _WORK_TO_PACK), ("Trying other types", _WORK_TO_CHANGE_TYPES)):
        stages.append([])
        states.clear()
        for part, original, share in zip(stages[-2], today, shares, strict=True):
            packing, doing = len(stages) == 2, f"{step}: {part.pool}"
            supply = todays_groups(part, prices) if packing else any_type(original, prices, selected, Policy())
            weight = share * work / (_WORK_TO_PACK + _WORK_TO_CHANGE_TYPES)
            result = converger.converge(
                cluster, part, supply, math.ceil(work * share), _within(progress, doing, done, weight)
            )
            cluster, done = result.cluster, done + weight
            stages[-1].append(result.part)
            states.append(result.pool)

    before, packed, after = (_by_pool(parts, fixed) for parts in stages)
    first, middle, last = ([node for each in pools.values() for node in each] for pools in (before, packed, after))
    pools = [_pool_saving(pool, before[pool], after[pool], prices) for pool in before]
    cost, achievable = _cost(first, prices), _cost(last, prices)
    savings = Savings(
        hourly_cost=cost,
        achievable_hourly_cost=achievable,
        monthly_cost=round(cost * HOURS_A_MONTH, 2),
        achievable_monthly_cost=round(achievable * HOURS_A_MONTH, 2),
        nodes=len(first),
        achievable_nodes=len(last),
        pods=sum(len(node.load.tasks) for node in first),
        setpoint=terms.setpoint,
        min_saving_per_eviction=terms.min_saving_per_eviction,
        spot_discount=prices.spot_discount,
        estimated_prices=prices.listed is None,
        pools=tuple(sorted(pools, key=lambda pool: (pool.achievable_hourly_cost - pool.hourly_cost, pool.pool))),
        steps=(_step("pack", first, middle, prices), _step("change_types", middle, last, prices)),
        options=tuple(further_options(last, prices)),
        blockers=tuple(find_obstacles(states)),
        unpriced=unpriced,
        assumptions=(*_assumptions(source.cluster, first, len(nodes) - len(workers), prices), *source.assumptions),
        warnings=(*source.warnings, *inherited_protections(source.cluster)),
    )
    return Findings(savings, before, after)


def _within(progress: Progress, doing: str, start: float, weight: float) -> Callable[[float], None]:
    return lambda share: progress(doing, start + weight * share)


def _not_modelled(node: Node) -> bool:
    """Moves on paper do not keep track of which devices and NUMA zones are taken."""
    return bool(node.taken_devices) or node.single_numa_node


def _no_prices(unpriced: Sequence[Unpriced]) -> str:
    if types := sorted({each.type for each in unpriced} - {""}):
        return f"no node has a price; give --prices a file of type,dollars_an_hour that lists {some(types, 8)}"
    return "no node has a price, because none has the label node.kubernetes.io/instance-type"


def _cost(nodes: Iterable[Node], prices: Prices) -> float:
    return round(sum(prices.of(node) or 0 for node in nodes), 6)


def _by_pool(parts: Sequence[Part], fixed: Mapping[str, list[Node]]) -> dict[str, list[Node]]:
    pools = {pool: list(nodes) for pool, nodes in fixed.items() if nodes}
    for part in parts:
        pools.setdefault(part.pool, []).extend(part.nodes)
    return pools


def _types(nodes: Sequence[Node], prices: Prices, without: Sequence[Node] = ()) -> dict[str, int]:
    numbers = Counter(map(type_of, nodes)) - Counter(map(type_of, without))
    each = {type_of(node): prices.of(node) or 0 for node in nodes}
    return dict(sorted(numbers.items(), key=lambda entry: (-each[entry[0]] * entry[1], entry[0])))


def _pool_saving(pool: str, before: Sequence[Node], after: Sequence[Node], prices: Prices) -> PoolSaving:
    return PoolSaving(
        pool=pool,
        nodes=len(before),
        hourly_cost=_cost(before, prices),
        achievable_nodes=len(after),
        achievable_hourly_cost=_cost(after, prices),
        types=_types(before, prices),
        achievable_types=_types(after, prices),
    )


def _step(name: Literal["pack", "change_types"], before: Sequence[Node], after: Sequence[Node], prices: Prices) -> Step:
    kept = {node.name for node in after}
    return Step(
        step=name,
        hourly_saving=round(_cost(before, prices) - _cost(after, prices), 6),
        nodes=len(after),
        pods_moved=sum(len(node.load.tasks) for node in before if node.name not in kept),
        removed=_types(before, prices, after),
        added=_types(after, prices, before),
    )


def _assumptions(cluster: Cluster, nodes: Sequence[Node], not_workers: int, prices: Prices) -> Iterator[str]:
    if prices.listed is None:
        yield f"prices are estimates from {LIST_RATES_SOURCE}; --prices takes your own"
    elif shapeless := prices.shapeless:
        yield f"the price file's {some(shapeless)} cannot be offered, because the shapes are not known"
    if spot := sum(is_spot(node.labels) for node in nodes):
        yield f"spot ({count(spot, 'node')} today) costs {prices.spot_discount:.0%} less; see --spot-discount"
    covering = BudgetIndex(cluster.budgets).covering
    if kept := sum(not node.load.protection and bool(protection_by_pods(node, _CAUTIOUS, covering)) for node in nodes):
        yield (
            "pods with local storage, a custom controller, or no budget in kube-system may move; "
            f"draining.skip_nodes_with_* would pin {count(kept, 'node')} for them"
        )
    if cluster.pending:
        yield f"left out {count(len(cluster.pending), 'pending pod')}"
    if not_workers:
        yield f"left out {count(not_workers, 'control-plane or Fargate node')}"
    if fixed := sum(map(_not_modelled, nodes)):
        yield f"left unchanged: {count(fixed, 'node')} with claimed devices or NUMA alignment"
