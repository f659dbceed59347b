"""Prices a cluster, takes it through the steps, and totals what they did."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import structs

from clusterman.aws.price_estimates import LIST_RATES_SOURCE
from clusterman.core.nodes import Cluster, Node
from clusterman.core.policy import Policy
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError
from clusterman.operations.plan_prices import is_spot
from clusterman.operations.savings.converge import Converger, Terms
from clusterman.operations.savings.obstacles import find_obstacles
from clusterman.operations.savings.options import further_options
from clusterman.operations.savings.parts import Part, parts_of
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.results import HOURS_A_MONTH, Findings, PoolSaving, Savings, Step, Unpriced
from clusterman.operations.savings.source import Source, inherited_protections
from clusterman.operations.savings.steps import Progress, Steps
from clusterman.planner.pool import inference
from clusterman.planner.pool.inference import type_of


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

    today, fixed = _parts(workers, prices, group_label)
    stages = Steps(cluster, Converger(prices, terms, source.now), prices, progress).take(today)
    before = _by_pool(today, fixed)
    packed, after = (_by_pool([each.part for each in stage], fixed) for stage in stages)
    first, middle, last = ([node for each in pools.values() for node in each] for pools in (before, packed, after))
    pools = [_pool_saving(pool, before[pool], after[pool], prices) for pool in before]
    cost, achievable = prices.total(first), prices.total(last)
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
        blockers=tuple(find_obstacles([each.pool for each in stages[-1]])),
        unpriced=unpriced,
        assumptions=(*_assumptions(source.cluster, first, len(nodes) - len(workers), prices), *source.assumptions),
        warnings=(*source.warnings, *inherited_protections(source.cluster)),
    )
    return Findings(savings, before, after)


def _parts(workers: Sequence[Node], prices: Prices, label: str | None) -> tuple[list[Part], dict[str, list[Node]]]:
    """Of the nodes that have a price: those that may change, and by pool those that stay as they are."""
    priced = {node.name: node for node in workers if prices.of(node) is not None}
    parts, fixed = list[Part](), dict[str, list[Node]]()
    for pool, groups in inference.infer_pools(workers, Policy(), label).items():
        members = {group.id: [priced[i.id] for i in group.instances if i.id in priced] for group in groups}
        fixed[pool] = [node for nodes in members.values() for node in nodes if _not_modelled(node)]
        parts += parts_of(pool, {name: [n for n in nodes if not _not_modelled(n)] for name, nodes in members.items()})
    return parts, fixed


def _not_modelled(node: Node) -> bool:
    """Moves on paper do not keep track of which devices and NUMA zones are taken."""
    return bool(node.taken_devices) or node.single_numa_node


def _no_prices(unpriced: Sequence[Unpriced]) -> str:
    if types := sorted({each.type for each in unpriced} - {""}):
        return f"no node has a price; give --prices a file of type,dollars_an_hour that lists {some(types, 8)}"
    return "no node has a price, because none has the label node.kubernetes.io/instance-type"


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
        hourly_cost=prices.total(before),
        achievable_nodes=len(after),
        achievable_hourly_cost=prices.total(after),
        types=_types(before, prices),
        achievable_types=_types(after, prices),
    )


def _step(name: Literal["pack", "change_types"], before: Sequence[Node], after: Sequence[Node], prices: Prices) -> Step:
    kept = {node.name for node in after}
    return Step(
        step=name,
        hourly_saving=round(prices.total(before) - prices.total(after), 6),
        nodes=len(after),
        pods_moved=sum(len(node.load.tasks) for node in before if node.name not in kept),
        removed=_types(before, prices, after),
        added=_types(after, prices, before),
    )


def _assumptions(cluster: Cluster, nodes: Sequence[Node], not_workers: int, prices: Prices) -> Iterator[str]:
    if prices.listed is None:
        yield f"prices are estimates from {LIST_RATES_SOURCE}; see --prices"
    elif shapeless := prices.shapeless:
        yield f"the price file's {some(shapeless)} cannot be offered, because the shapes are not known"
    if spot := sum(is_spot(node.labels) for node in nodes):
        yield f"spot ({count(spot, 'node')} today) costs {prices.spot_discount:.0%} less; see --spot-discount"
    if cluster.pending:
        yield f"left out {count(len(cluster.pending), 'pending pod')}"
    if not_workers:
        yield f"left out {count(not_workers, 'control-plane or Fargate node')}"
    if fixed := sum(map(_not_modelled, nodes)):
        yield f"left unchanged: {count(fixed, 'node')} with claimed devices or NUMA alignment"
