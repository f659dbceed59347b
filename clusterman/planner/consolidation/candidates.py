"""Which nodes a replacement may remove, what each wastes, and what evicting its pods counts for."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Final

from clusterman.core.lazy import cached_property
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod, Role
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import Resources
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.cheapest.problem import Enough
from clusterman.planner.cheapest.solver import minimise
from clusterman.planner.consolidation.demand import bulk, times_usual
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.offers import decision_price
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.refusals import refusal_blocker
from clusterman.planner.scale_down.safety import over_budget, unremovable

# An eviction must also save this share of what the pod's own resources cost, so a large pod is worth more.
_SHARE_OF_POD: Final = 0.05
_SHARE_OF_MEAN_POD: Final = 0.21
_HIGHEST_MIN_SAVING: Final = 0.015
TOLERATED_WASTE: Final = 0.08  # of the whole pool, as a share of its least cost
_SHARE_BELOW_THAT: Final = 1 / 3
_ONLY_REPLICA: Final = 2.0
# A job loses its progress, so it counts once more for each half hour that it has run.
_JOB_SECONDS: Final = 1800
_MOST_FOR_A_JOB: Final = 20.0


def why_not_replaceable(ledger: Ledger, member: Member) -> Blocker | None:
    pool = ledger.pool
    if member.instance.price is None:
        return Blocker(ReasonCode.PRICE_UNKNOWN, "its price is unknown; add its type to on_demand_prices")
    if (
        blocker := unremovable(pool, member)
        or refusal_blocker(ledger, member)
        or over_budget(ledger, member, in_turn=True)
    ):
        return blocker
    if pool.age(member) < (after := pool.policy.consolidation.after_seconds):
        return Blocker(
            ReasonCode.TOO_YOUNG, f"it is younger than consolidation.after_seconds ({after:g})", Scope.MOMENT
        )
    return None


class Appraisal:
    """All amounts are for an hour."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._enough: dict[Resources, Enough] = {}

    def waste(self, member: Member) -> float:
        """Its price, minus what its tasks would cost on a perfectly filled node of the best shape."""
        return (decision_price(member.instance) or 0) - (self._least_cost(member.node) if member.node else 0)

    def disruption(self, member: Member, pods: Sequence[Pod]) -> float:
        """The least that evicting these pods must save."""
        return sum(self.disruptions(member, pods))

    def disruptions(self, member: Member, pods: Sequence[Pod]) -> list[float]:
        """The same for each pod."""
        if not pods or member.node is None:
            return []
        each = self._min_saving
        sizes = [bulk(Resources.of(dict(pod.needs.requests))) for pod in pods]
        rate = _SHARE_OF_POD * self._least_cost(member.node) / (sum(sizes) or 1)
        return [self._weight(pod) * (each + rate * size) for pod, size in zip(pods, sizes, strict=True)]

    @property
    def peak_factor(self) -> float:
        """A saving at a peak lasts only as long as the peak, so the default minimum rises with it."""
        chosen = self._pool.policy.consolidation.min_saving_per_eviction
        return times_usual(self._pool.memory.consolidation.demand) if chosen is None else 1

    def enough(self, need: Resources) -> Enough | None:
        """The last few percent of a pool's waste take the most evictions, and come back with the next change."""
        pool = self._pool
        if pool.policy.consolidation.min_saving_per_eviction is not None:
            return None
        if need not in self._enough:
            cost = sum(decision_price(m.instance) or 0 for group in pool.groups.values() for m in group.serving)
            tolerated = self._least_cost_of_pool(need) * (1 + TOLERATED_WASTE)
            self._enough[need] = Enough(max(cost - tolerated, 0), _SHARE_BELOW_THAT)
        return self._enough[need]

    def may_move_alone(self, pod: Pod) -> bool:
        """Whether it may be evicted from a node that stays. Only one of several plain replicas may."""
        plain = (
            pod.role is Role.SERVICE and pod.owner.startswith("ReplicaSet/") and not (pod.claims or pod.needs.claims)
        )
        return self._pool.policy.consolidation.make_room and plain and self._replicas[pod.namespace, pod.owner] > 1

    def _weight(self, pod: Pod) -> float:
        if pod.role is Role.BATCH:
            return min(2 + max(self._pool.now - pod.created, 0) / _JOB_SECONDS, _MOST_FOR_A_JOB)
        return _ONLY_REPLICA if self._replicas[pod.namespace, pod.owner] <= 1 else 1.0

    def _least_cost_of_pool(self, need: Resources) -> float:
        """What the resources cost in the best mix of shapes. 0 if no mix has them."""
        shapes = self._best_value
        step = bulk(need) / max(map(bulk, shapes), default=math.inf) / 1000  # the solver spends in whole steps
        names = ("cpus", "mem", "gpus")
        rows = [({n: -per[name] * step for n, per in enumerate(shapes)}, -need[name]) for name in names]
        found = minimise([1] * len(shapes), [math.inf] * len(shapes), rows) if step else None
        return sum(found or ()) * step

    def _least_cost(self, node: Node) -> float:
        load = node.load.allocated - Resources.of(node.load.daemons)
        costs = (
            max(load.cpus / per.cpus, load.mem / per.mem, load.gpus / per.gpus if load.gpus else 0)
            for per in self._best_value
            if per.gpus or not load.gpus
        )
        return min(costs, default=0.0)

    @cached_property
    def _min_saving(self) -> float:
        """No one amount suits every pool: one that is right for large pods would never move small ones."""
        if (chosen := self._pool.policy.consolidation.min_saving_per_eviction) is not None:
            return chosen
        nodes = [member.node for member in self._pool.members() if member.node]
        mean = sum(map(self._least_cost, nodes)) / (sum(len(node.load.tasks) for node in nodes) or 1)
        return min(_SHARE_OF_MEAN_POD * mean, _HIGHEST_MIN_SAVING) * self.peak_factor

    @cached_property
    def _best_value(self) -> list[Resources]:
        """The resources that one unit of money buys, for each shape that no other beats in everything."""
        pool = self._pool
        sized = {(offer.size, offer.price) for offer in pool.offers.available}
        sized |= {(m.node.size, price) for m in pool.members() if m.node and (price := m.instance.price) is not None}
        shapes = [size * (1 / max(price, 1e-9)) for size, price in sized if size.cpus and size.mem]
        best: list[Resources] = []
        for per in sorted(shapes, key=lambda per: (-per.cpus, -per.mem, -per.gpus)):
            if not any(other.mem >= per.mem and other.gpus >= per.gpus for other in best):
                best.append(per)
        return best

    @cached_property
    def _replicas(self) -> Counter[tuple[str, str]]:
        nodes = self._pool.snapshot.cluster.nodes
        return Counter((pod.namespace, pod.owner) for node in nodes for pod in node.load.tasks if not pod.terminating)
