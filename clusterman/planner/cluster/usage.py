"""What a node counts for in the cluster's limits."""

from collections.abc import Mapping

from clusterman.core.policy import HOURLY_COST
from clusterman.core.resources import Resources
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.purchases import Purchase
from clusterman.planner.pool.state import PoolState

Usage = Mapping[str, float]  # by the name of a limit


def node_usage(group: GroupState, instance_type: str, price: float | None) -> Usage:
    size = Resources.of(group.counted_in_limits(instance_type))
    return {HOURLY_COST: price or 0.0, "cpus": size.cpus, "gpus": size.gpus}


def purchase_usage(pool: PoolState, purchase: Purchase) -> Usage:
    """Of one of its nodes."""
    group, offer = pool.groups[purchase.group], purchase.offer or pool.offers.of(purchase.group)[0]
    known = offer.offering.price is not None if offer.offering else pool.offers.priced
    return node_usage(group, offer.template.instance_type, offer.price if known else None)


def disrupts(member: Member) -> bool:
    """Whether removing it stops pods that would otherwise keep running."""
    return bool(member.node and member.node.ready and member.node.load.tasks and not member.interrupted)
