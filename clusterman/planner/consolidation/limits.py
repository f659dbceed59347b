"""The limits that a replacement must keep: while both sets of nodes run, and afterwards."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from clusterman.core.resources import RESOURCES, Resources
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.cheapest.problem import Candidate, Limit
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.disruptions import nodes_left
from clusterman.planner.pool.group_state import net_size
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_up.cluster_limits import cluster_limits
from clusterman.planner.scale_up.cost_limit import CostLimit


def supplied_by(pool: PoolState, member: Member, *, follows_pods: bool) -> Resources:
    """The resources that the pool loses with the node. If the request follows the pods, its DaemonSet pods go too."""
    assert member.node is not None
    return net_size(member.node.size, member.node.load.daemons, pool.policy, follows_pods=follows_pods)


def lasting_supply(pool: PoolState) -> Resources:
    """Without the stale nodes. Otherwise their replacements would look like surplus, and be launched again."""
    stale = (member for group in pool.groups.values() if group.stale for member in group.serving if member.stale)
    return pool.total - Resources.total(map(pool.size_of, stale))


def move_limits(
    ledger: Ledger, members: Mapping[Candidate, Member], need: Resources, *, follows_pods: bool, added: int
) -> Iterator[Limit]:
    """`added` is the weight that this period has added already."""
    pool, policy, total = ledger.pool, ledger.pool.policy, ledger.targets.total

    def weight(candidate: Candidate) -> float:
        return members[candidate].instance.weight

    def new_weight(offer: Offer) -> float:
        return offer.template.weight

    yield Limit(ledger.budgets.weight_left, removed=weight)
    if math.isfinite(tasks := ledger.budgets.tasks_left):
        yield Limit(tasks, removed=lambda candidate: len(candidate.movers), each_first=1)
    if math.isfinite(nodes := nodes_left(pool)):
        yield Limit(nodes, removed=lambda candidate: 1)
    least = max(policy.min_capacity, ledger.goal.coming_minimum)
    yield Limit(max(total - least, 0), weight, lambda offer: -new_weight(offer))
    step = math.inf if policy.max_weight_to_add is None else policy.max_weight_to_add - added
    if math.isfinite(room := min(policy.ceiling - total, step)):
        yield Limit(max(room, 0), added=new_weight)
    if policy.max_hourly_cost is not None:
        yield Limit(max(policy.max_hourly_cost - (pool.running_cost[0] or 0), 0), added=lambda offer: offer.price)

    yield from _cluster_limits(ledger)
    yield from _ending_limits(ledger, members)

    supplies = {each: supplied_by(pool, member, follows_pods=follows_pods) for each, member in members.items()}
    gains: dict[int, Resources] = {}

    def gain(offer: Offer) -> Resources:
        if id(offer.template) not in gains:
            gains[id(offer.template)] = net_size(offer.size, offer.template.overhead, policy, follows_pods=follows_pods)
        return gains[id(offer.template)]

    def headroom(name: str) -> Limit:
        spare = lasting_supply(pool)[name] - need[name]
        return Limit(spare, lambda each: supplies[each][name], lambda offer: -gain(offer)[name])

    def min_size(group: str) -> Limit:
        return Limit(
            max(ledger.targets[group] - pool.groups[group].cloud.min_size, 0),
            lambda candidate: weight(candidate) * (members[candidate].group == group),
            lambda offer: -new_weight(offer) * (offer.group == group),
        )

    def resource_limit(group: str, name: str, left: int) -> Limit:
        state = pool.groups[group]
        return Limit(
            left,
            added=lambda offer: (
                state.counted_in_limits(offer.template.instance_type).get(name, 0) * (offer.group == group)
            ),
        )

    yield from (headroom(name) for name in RESOURCES if need[name] > 0)
    for group in pool.groups.values():
        if group.cloud.min_size:
            yield min_size(group.id)
        yield from (resource_limit(group.id, *entry) for entry in ledger.targets.limits_left(group.id).items())


def _ending_limits(ledger: Ledger, members: Mapping[Candidate, Member]) -> Iterator[Limit]:
    """One for each disruption budget whose pods may end with their instances."""
    ending = {candidate: ledger.budgets.ending_with(member) for candidate, member in members.items()}

    def limit(key: str, left: int) -> Limit:
        return Limit(left, removed=lambda candidate: ending[candidate].get(key, (0, 0))[0])

    return (limit(*each) for each in sorted({(k, left) for found in ending.values() for k, (_, left) in found.items()}))


def _cluster_limits(ledger: Ledger) -> Iterator[Limit]:
    def left_of(limit: CostLimit) -> Limit:
        return Limit(
            max(limit.limit - limit.cost(ledger.targets.by_group), 0),
            added=lambda offer: limit.of_node(offer.group, offer.template.instance_type, offer.price),
        )

    yield from map(left_of, cluster_limits(ledger.pool))
    if math.isfinite(drains := ledger.budgets.drains_left):
        yield Limit(drains, removed=lambda candidate: bool(candidate.movers))


def keeps_zones_balanced(pool: PoolState, removed: list[Member], added: list[tuple[Offer, str]]) -> bool:
    """Otherwise the cloud would balance a group's zones itself, by terminating an instance that nobody drained."""
    for name in {member.group for member in removed if pool.groups[member.group].cloud.rebalances}:
        group = pool.groups[name]
        counts = group.zone_counts + Counter(zone for offer, zone in added if offer.group == name)
        counts.update(dict.fromkeys(group.zone_counts, 0))
        leaving = [member.instance.zone for member in removed if member.group == name]
        while leaving:
            zone = max(leaving, key=counts.__getitem__)
            if not group.cloud.zone_rule.stays_balanced_without(counts, zone):
                return False
            leaving.remove(zone)
            counts[zone] -= 1
    return True
