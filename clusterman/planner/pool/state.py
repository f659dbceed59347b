"""The pool as one snapshot shows it. Signals and the decision both read this, so nothing is computed twice."""

import copy
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import structs

from clusterman.core.filler import set_filler_aside
from clusterman.core.lazy import cached_property
from clusterman.core.matching import finder_of
from clusterman.core.memory import GroupMemory, Memory
from clusterman.core.neighbours import Neighbours
from clusterman.core.nodes import Node
from clusterman.core.pods import Rejection
from clusterman.core.policy import Policy
from clusterman.core.protection import protection_by_pods
from clusterman.core.resources import (
    CPU,
    MEMORY,
    PODS,
    RESOURCES,
    Requests,
    Resources,
    add_to,
    as_requests,
    is_extended,
)
from clusterman.core.snapshot import Snapshot
from clusterman.planner.pool.demand import Demand, assess_demand
from clusterman.planner.pool.disruption_budgets import BudgetIndex
from clusterman.planner.pool.group_state import GroupState, node_size
from clusterman.planner.pool.health import assess_health
from clusterman.planner.pool.members import Member, State, members_of
from clusterman.planner.pool.offers import Offers
from clusterman.planner.pool.other_pools import Report, with_every_reason
from clusterman.planner.pool.unusable import unusable_room
from clusterman.planner.pool.upcoming import lost_launches, with_upcoming

_REJECTIONS_REPORTED_SECONDS = 900
_MOST_REJECTIONS = 200


class PoolState:
    def __init__(self, snapshot: Snapshot, policy: Policy, memory: Memory) -> None:
        self.observed = snapshot
        if policy.pod_priority_cutoff is not None:
            snapshot = structs.replace(snapshot, cluster=set_filler_aside(snapshot.cluster, policy.pod_priority_cutoff))
        self.snapshot, self.policy, self.memory, self.now = snapshot, policy, memory, snapshot.now
        self.finder = finder_of(snapshot.cluster.nodes)
        pending_needs = {pod.needs for pod in snapshot.cluster.pending}
        awaited = {name for needs in pending_needs for name, _ in needs.requests if is_extended(name)}
        clouds = (with_upcoming(group, memory.launches.open, self.now) for group in snapshot.groups)
        self.groups = {
            group.id: GroupState(
                group,
                members_of(group, self.finder, self.now, policy, memory, awaited),
                self.now,
                policy,
                memory.groups.get(group.id, GroupMemory()),
                lost_launches(group, memory),
            )
            for group in sorted(clouds, key=lambda group: group.id)
        }
        groups = self.groups.values()
        self.target = sum(group.target for group in groups)
        self.serving_weight = sum(group.serving_weight for group in groups)
        self.total = Resources.total(group.serving_size for group in groups)
        self.not_serving = sorted((member for s in groups for member in s.not_serving), key=lambda m: m.instance.id)
        self.health = assess_health(list(groups), snapshot, policy, memory)
        failing = self.health.failing_zones if policy.repair.enabled else ()
        elsewhere = failing and any(zone not in failing for group in groups for zone in group.cloud.zones)
        self.avoided_zones = failing if elsewhere else ()
        for group in groups if self.avoided_zones else ():
            group.avoid(self.avoided_zones)

    def renewed(self, snapshot: Snapshot, memory: Memory) -> "PoolState":
        """The state at a later snapshot. If no machine has changed and none is expected, this costs nothing."""
        before = self.snapshot
        unchanged = (
            snapshot.cluster.nodes is before.cluster.nodes
            and len(snapshot.groups) == len(before.groups)
            and all(map(operator.is_, snapshot.groups, before.groups))
            and snapshot.history == before.history
            and not (
                self.health.patients or memory.recycling.marks or any(group.stale for group in self.groups.values())
            )
            and not (snapshot.cluster.pending or before.cluster.pending or self.not_serving or memory.launches.open)
            and not any(group.unfilled or group.backoff or group.unavailable for group in self.groups.values())
            and not any(group.surge or group.newcomers for group in self.groups.values())
            and not any(group.backoff or group.unavailable for group in memory.groups.values())
        )
        if not unchanged:
            return PoolState(snapshot, self.policy, memory)
        pool = object.__new__(PoolState)
        vars(pool).update(vars(self), observed=snapshot, snapshot=snapshot, memory=memory, now=snapshot.now)
        for name in (
            "allocated",
            "pending",
            "rejections",
            "rejected",
            "pending_reports",
            "budgets",
            "resources_in_use",
        ):
            vars(pool).pop(name, None)
        return pool

    def among(self, neighbours: Neighbours) -> "PoolState":
        """The same pool as one of several."""
        pool, before = copy.copy(self), self.snapshot.neighbours
        pool.snapshot = structs.replace(self.snapshot, neighbours=neighbours)
        pool.observed = structs.replace(self.observed, neighbours=neighbours)
        vars(pool).pop("pending_reports", None)
        same_pods = before is not None and (before.pods, before.expected) == (neighbours.pods, neighbours.expected)
        outdated = self.snapshot.cluster.pending and not same_pods
        for name in ("demand", "pending", "resources_in_use") if outdated else ():
            vars(pool).pop(name, None)
        return pool

    def within(self, least: int | None, most: int | None) -> "PoolState":
        """The same pool under narrower limits. If the two conflict, the minimum wins."""
        if least is None and most is None:
            return self
        policy, pool = self.policy, copy.copy(self)
        floor = int(min(max(policy.min_capacity, least or 0), policy.ceiling))
        ceiling = policy.max_capacity if most is None else int(max(min(most, policy.ceiling), floor))
        pool.policy = structs.replace(policy, min_capacity=floor, max_capacity=ceiling)
        return pool

    @property
    def most_capacity(self) -> int:
        return int(min(self.policy.ceiling, sum(group.cloud.max_size for group in self.groups.values())))

    def members(self) -> Iterator[Member]:
        for group in self.groups.values():
            yield from group.members

    def age(self, member: Member) -> float:
        """As `Member.age`, but a step of our clock does not add to it. Use this one for waits."""
        launched = member.instance.launched
        return 0.0 if launched is None else self.now - self.memory.clock_step.adjust(launched)

    def in_state(self, *states: State) -> list[Member]:
        """Members in any state but serving."""
        return [member for member in self.not_serving if member.state in states]

    @cached_property
    def joined(self) -> frozenset[str]:
        return frozenset(member.instance.id for member in self.members() if member.node)

    @property
    def estimated_prices(self) -> bool:
        return any(group.estimated_prices for group in self.snapshot.groups)

    @cached_property
    def budgets(self) -> BudgetIndex:
        return BudgetIndex(self.snapshot.cluster.budgets)

    def protection_by_pods(self, node: Node) -> str | None:
        return protection_by_pods(node, self.policy.draining, self.budgets.covering)

    @cached_property
    def offers(self) -> Offers:
        return Offers(self.groups)

    @cached_property
    def zone_counts(self) -> Counter[str]:
        return Counter(member.instance.zone for member in self.members())

    @cached_property
    def usual_pod(self) -> Requests:
        """The cpu and memory that nine in ten of the pool's tasks stay within."""
        asked = [dict(pod.needs.requests) for member in self.members() if member.node for pod in member.node.load.tasks]
        ranked = {name: sorted(requests.get(name, 0) for requests in asked) for name in (CPU, MEMORY)}
        return as_requests(
            {PODS: 1} | {name: amounts[len(amounts) * 9 // 10] for name, amounts in ranked.items() if amounts}
        )

    def size_of(self, member: Member) -> Resources:
        """The resources that the pool loses with it."""
        group = self.groups[member.group]
        if group.cloud.direct or group.retyped:
            return group.size_of(member)
        if member.node and member.state is State.SERVING:
            return node_size(member.node, self.policy)
        return self.sizes[member.group] * member.instance.weight

    @cached_property
    def unusable(self) -> dict[str, Resources]:
        """By instance id: the free room of the nodes that are in the target but take no pods."""
        return unusable_room(self.groups.values(), self.policy) if self.policy.buy_headroom else {}

    @cached_property
    def all_unusable(self) -> Resources:
        return Resources.total(self.unusable.values())

    def usable_size_of(self, member: Member) -> Resources:
        unusable = self.unusable.get(member.instance.id)
        return self.size_of(member) - unusable.capped(self.size_of(member)) if unusable else self.size_of(member)

    @cached_property
    def demand(self) -> Demand:
        return assess_demand(self.groups, self.offers, self.snapshot, self.policy, self.memory)

    @cached_property
    def pending_reports(self) -> list[Report]:
        """The demand's reports with their pods, and what the other pools say of the pods that none takes."""
        reports, neighbours = (
            list(zip(self.demand.reports, self.demand.reported, strict=True)),
            self.snapshot.neighbours,
        )
        if neighbours and neighbours.refused:
            return with_every_reason(reports, neighbours.refused, self.snapshot.cluster.pending)
        return reports

    @cached_property
    def allocated(self) -> Resources:
        bulk = self.snapshot.cluster.bulk
        return self._bound + bulk.capped(self.total) if bulk else self._bound

    @cached_property
    def pending(self) -> Resources:
        bulk = self.snapshot.cluster.bulk
        return self.demand.pending + bulk - bulk.capped(self.total) if bulk else self.demand.pending

    @cached_property
    def markets(self) -> dict[str, float]:
        """Weight by instance type and zone."""
        weights: Counter[tuple[str, str]] = Counter()
        for member in self.members():
            weights[member.instance.type, member.instance.zone] += member.instance.weight
        return {f"<{kind}, {zone}>": weight for (kind, zone), weight in sorted(weights.items())}

    @cached_property
    def running_cost(self) -> tuple[float | None, int]:
        """By the hour, of the instances that have a price, if any has; and how many have none."""
        prices = [member.instance.price for member in self.members()]
        known = [price for price in prices if price is not None]
        return round(math.fsum(known), 6) if known else None, len(prices) - len(known)

    @cached_property
    def with_drain_stages(self) -> list[Member]:
        return [member for member in self.members() if member.node and member.node.stages]

    @cached_property
    def has_deletion_costs(self) -> bool:
        return any(pod.deletion_cost for member in self.members() if member.node for pod in member.node.load.tasks)

    @cached_property
    def resources_at_target(self) -> Resources:
        return self.resources_at({name: group.target for name, group in self.groups.items()})

    @cached_property
    def resources_in_use(self) -> Resources:
        """At the target, without unusable room and idle nodes. A node that is new, or is waited for, is not idle."""
        idle = (
            member
            for group in self.groups.values()
            for member in group.serving
            if member.node and not (member.node.load.tasks or member.stale or member.instance.id in self.unusable)
            if member.instance.id not in self.demand.reserved and self.age(member) >= self.policy.min_node_age_seconds
        )
        return self.resources_at_target - self.all_unusable - Resources.total(map(self.size_of, idle))

    @cached_property
    def _bound(self) -> Resources:
        loads = [member.node.load for member in self.members() if member.node]
        allocated = Resources.total(load.allocated for load in loads)
        if self.policy.exclude_daemonset_pods:
            allocated -= Resources.total(Resources.of(load.daemons) for load in loads)
        elif replaced := self.memory.consolidation.draining:
            # The new nodes were chosen without room for these, which go with their nodes.
            going = (m.node for m in self.in_state(State.DRAINING) if m.node and m.instance.id in replaced)
            allocated -= Resources.total(Resources.of(node.load.daemons) for node in going)
        if (replacement := self.memory.consolidation.replacement) and replacement.across_pools:
            # Otherwise the pool would grow again for the pods that it is handing to other pools.
            replaced = self.memory.consolidation.draining
            going = (m.node for m in self.in_state(State.DRAINING) if m.node and m.instance.id in replaced)
            allocated -= Resources.total(
                node.load.allocated - Resources.of(node.load.daemons) - node.load.terminating for node in going
            )
        # An evicted pod's replacement counts already; counting both would cancel the drain that evicted it.
        emptying = self.in_state(State.DRAINING, State.INTERRUPTED, State.UNREADY)
        return allocated - Resources.total(member.node.load.terminating for member in emptying if member.node)

    @cached_property
    def rejections(self) -> tuple[Rejection, ...]:
        """Recent rejections on the pool's nodes, newest first. They are remembered because runners delete them."""
        if not self.memory.rejections and not self.snapshot.cluster.rejections:
            return ()
        recent = {rejection.uid: rejection for rejection in self.memory.rejections}
        if self.snapshot.cluster.rejections:
            ours = {member.name for member in self.members()}
            recent |= {found.uid: found for found in self.snapshot.cluster.rejections if found.node in ours}
        earliest = self.now - max(_REJECTIONS_REPORTED_SECONDS, self.policy.rejected_pods_demand_seconds)
        kept = (rejection for rejection in recent.values() if rejection.time > earliest)
        return tuple(sorted(kept, key=lambda rejection: (-rejection.time, rejection.uid))[:_MOST_REJECTIONS])

    @cached_property
    def rejected(self) -> Resources:
        """The rejections that count as demand."""
        if not self.policy.rejected_pods_demand_seconds:
            return Resources()
        earliest = self.now - self.policy.rejected_pods_demand_seconds
        total: dict[str, int] = {}
        for rejection in self.rejections[: self.policy.rejected_pods_demand_limit]:
            if rejection.time > earliest:
                add_to(total, rejection.requests)
        return Resources.of(total)

    @cached_property
    def sizes(self) -> dict[str, Resources]:
        """Each group's resources per weight; zero where it has none or the size is unknown."""
        average = self.total * (1 / self.serving_weight) if self.serving_weight else self.snapshot.history
        sizes = {}
        for group in self.groups.values():
            size = group.measured_size()
            if size is None:
                size = group.expected_size()
                if average and not group.seen_templates:
                    # Only devices are known to be absent when the catalogue does not list them.
                    known = group.cloud.types and self.serving_weight
                    guess = Resources(average.cpus, average.mem, average.disk, 0 if known else average.gpus)
                    size = size.or_else(guess) if self.serving_weight else guess.or_else(size)
            sizes[group.id] = size
        return sizes

    def resources_at(self, targets: Mapping[str, int]) -> Resources:
        return Resources.total(size * targets[group] for group, size in self.sizes.items()) + self._of_old_types

    @cached_property
    def _of_old_types(self) -> Resources:
        return Resources.total(group.beyond_next_size for group in self.groups.values() if group.retyped)

    @cached_property
    def typical_size(self) -> Resources:
        """The mean size of the groups that have each resource. It does not move as the groups do."""
        means = []
        for name in RESOURCES:
            amounts = [size[name] for size in self.sizes.values() if size[name] > 0]
            means.append(sum(amounts) / len(amounts) if amounts else 0.0)
        return Resources(*means)
