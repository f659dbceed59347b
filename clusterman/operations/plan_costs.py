"""Money in `plan`: estimated prices for nodes that were read from files, and what a decision does to the bill."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from clusterman.core.groups import Group
from clusterman.core.nodes import Node
from clusterman.core.record import Record
from clusterman.operations.savings.prices import Prices
from clusterman.planner.inputs import Inputs


class PlanCost(Struct, frozen=True):
    """For an hour, of the instances that have a price."""

    pool: str
    now: float
    planned: float  # when the decision's launches and removals are done
    unpriced: int
    estimated: bool


def with_estimates(pools: Mapping[str, Sequence[Group]], nodes: Sequence[Node]) -> dict[str, tuple[Group, ...]]:
    """At the prices that `savings` uses."""
    prices = Prices()
    by_id = {node.instance_id: prices.of(node) for node in nodes}

    def estimated(group: Group) -> Group:
        instances = [structs.replace(i, price=by_id[i.id], estimated_price=bool(by_id[i.id])) for i in group.instances]
        highest = {i.type: i.price for i in sorted(instances, key=lambda instance: instance.price or 0)}
        types = [structs.replace(t, price=highest[t.name], estimated_price=bool(highest[t.name])) for t in group.types]
        known = any(highest.values())
        return structs.replace(group, instances=tuple(instances), types=tuple(types), estimated_prices=known)

    return {pool: tuple(map(estimated, groups)) for pool, groups in pools.items()}


def cost_of(inputs: Inputs, record: Record) -> PlanCost | None:
    """A group's new nodes cost what its most expensive type does. None if nothing in the pool has a price."""
    if record.hourly_cost is None:
        return None
    groups = {group.id: group for group in inputs.snapshot.groups}
    prices = {instance.id: instance.price or 0 for group in groups.values() for instance in group.instances}
    change = sum(launch.count * (launch.choices[0].price or 0) for launch in record.launches)
    change -= sum(prices.get(removal.instance_id, 0) for removal in record.removals)
    for each in (each for each in record.groups if not each.direct and each.target > each.current_target):
        rate = max(((kind.price or 0) / kind.weight for kind in groups[each.id].types), default=0)
        change += rate * (each.target - each.current_target)
    now = record.hourly_cost
    return PlanCost(record.pool, now, now + change, record.unpriced_instances, record.estimated_prices)
