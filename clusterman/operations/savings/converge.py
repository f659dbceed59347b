"""Consolidating one part on paper, with the planner's own search, until it finds nothing more or its work is spent.

The daemon searches a few dozen nodes, makes that move, and looks at the pool again. That would take minutes here, so
one round searches all the nodes, a few dozen at a time, and only then looks again.
"""

import itertools
import math
from collections.abc import Callable
from typing import Final

from msgspec import Struct, structs

from clusterman.core.groups import Instance
from clusterman.core.memory import GroupMemory, Memory
from clusterman.core.nodes import Cluster, Node
from clusterman.core.policy import ConsolidationPolicy, Policy
from clusterman.core.snapshot import Snapshot
from clusterman.operations.savings.parts import Part, Supply
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.rounds import Round
from clusterman.planner.pool.inference import type_of, zone_of
from clusterman.planner.pool.state import PoolState

_MOST_ROUNDS: Final = 8
_LEAST_GAIN: Final = 0.003  # of the part's cost, for another round to be worth its time


class Converged(Struct, frozen=True):
    cluster: Cluster
    part: Part
    pool: PoolState


class Terms(Struct, frozen=True):
    """The pool settings that the end state depends on."""

    setpoint: float = 1.0
    # Far below a pool's default, which gives up some of the saving to disturb fewer pods.
    min_saving_per_eviction: float = 0.0005

    def policy(self, pool: str) -> Policy:
        """With no delays and no limits on the pace."""
        eviction = self.min_saving_per_eviction
        return Policy(
            pool=pool,
            setpoint=self.setpoint,
            target_capacity_margin=0,
            max_weight_to_remove=10**6,
            max_tasks_to_kill=math.inf,
            consolidation=ConsolidationPolicy(enabled=True, after_seconds=0, min_saving_per_eviction=eviction),
        )


class Converger:
    def __init__(self, prices: Prices, terms: Terms, now: float) -> None:
        self._prices, self._terms, self._now = prices, terms, now
        self._names = (f"new node {number}" for number in itertools.count(1))

    def converge(
        self, cluster: Cluster, part: Part, supply: Supply, work: int, report: Callable[[float], None]
    ) -> Converged:
        """`work` is in the search's units. The first round is finished however little there is.

        `report` is told the share that is done.
        """
        groups = {group.id: list[Node]() for group in supply.groups}
        for name, nodes in part.groups.items():
            groups[supply.merged_into[name]] += nodes
        supply = structs.replace(supply, groups=tuple(group for group in supply.groups if groups[group.id]))
        groups = {name: nodes for name, nodes in groups.items() if nodes}
        pool, left, done = self._state(cluster, part, supply, groups, Memory()), work, 0.0
        # A group that has become empty still launches what it ran.
        memory = Memory(groups={name: GroupMemory(templates=g.seen_templates) for name, g in pool.groups.items()})
        for number in range(_MOST_ROUNDS):
            this = Round(pool, self._names, left if number else left // 2)
            for searched in this.run(whole=not number):
                share = min((work - left + this.work) / work, 1.0)
                report(done := max(share if number else min(share, searched), done))
            left -= this.work
            if not this.changed:
                break
            cluster, before = this.cluster(), pool.running_cost[0] or 0
            by_name = {node.name: node for node in cluster.nodes}
            for name, nodes in groups.items():
                names = (*(node.name for node in nodes), *this.launched_in(name))
                groups[name] = [by_name[each] for each in names if each in by_name]
            pool = self._state(cluster, part, supply, groups, memory)
            if left <= 0 or (number and before - (pool.running_cost[0] or 0) < _LEAST_GAIN * before):
                break
        return Converged(cluster, structs.replace(part, groups={k: tuple(v) for k, v in groups.items() if v}), pool)

    def _state(
        self, cluster: Cluster, part: Part, supply: Supply, groups: dict[str, list[Node]], memory: Memory
    ) -> PoolState:
        clouds = tuple(
            structs.replace(
                group, desired=len(groups[group.id]), instances=tuple(map(self._instance, groups[group.id]))
            )
            for group in supply.groups
        )
        return PoolState(Snapshot(self._now, clouds, cluster), self._terms.policy(part.pool), memory)

    def _instance(self, node: Node) -> Instance:
        return Instance(node.name, launched=0, type=type_of(node), zone=zone_of(node), price=self._prices.of(node))
