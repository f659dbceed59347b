"""Consolidating one part on paper, with the planner's own search, until it finds nothing more or its work is spent.

The daemon searches a few dozen nodes, makes that move, and looks at the pool again. That would take minutes here, so
one round searches all the nodes, a few dozen at a time, and only then looks again.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Final

from msgspec import Struct, structs

from clusterman.core.groups import Group, Instance
from clusterman.core.memory import GroupMemory, Memory
from clusterman.core.nodes import Cluster, Node
from clusterman.core.policy import ConsolidationPolicy, Policy
from clusterman.core.snapshot import Snapshot
from clusterman.operations.savings.parts import Part, Supply
from clusterman.operations.savings.prices import Prices
from clusterman.operations.savings.rounds import Round
from clusterman.planner.pool.inference import THRIFTY_SAVING_PER_EVICTION, type_of, zone_of
from clusterman.planner.pool.state import PoolState

_AGE_SECONDS: Final = 86_400  # so that no node counts as booting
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
    min_saving_per_eviction: float = THRIFTY_SAVING_PER_EVICTION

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
        part = part.merged(supply.merged_into)
        pool, left, done = self._first_state(cluster, part, supply), work, 0.0
        for number in range(_MOST_ROUNDS):
            this, before = Round(pool, self._names, left if number else left // 2), pool.running_cost[0] or 0
            for searched in this.run(whole=not number):
                spent = min((work - left + this.work) / work, 1.0)
                report(done := max(spent if number else min(spent, searched), done))
            left -= this.work
            if not this.changed:
                break
            cluster = this.cluster()
            part = part.updated(cluster, this.launched)
            pool = self._state(cluster, part, pool.snapshot.groups, pool.memory)
            if left <= 0 or (number and before - (pool.running_cost[0] or 0) < _LEAST_GAIN * before):
                break
        return Converged(cluster, part, pool)

    def _first_state(self, cluster: Cluster, part: Part, supply: Supply) -> PoolState:
        """A group launches only if it has a working node now, which it remembers even when it has become empty."""
        seen = self._state(cluster, part, supply.groups, Memory()).groups
        memory = Memory(groups={name: GroupMemory(templates=group.seen_templates) for name, group in seen.items()})
        groups = [
            group if seen[group.id].seen_templates else structs.replace(group, cannot_launch="it has no working node")
            for group in supply.groups
        ]
        return self._state(cluster, part, groups, memory)

    def _state(self, cluster: Cluster, part: Part, groups: Iterable[Group], memory: Memory) -> PoolState:
        def running(group: Group) -> Group:
            instances = tuple(map(self._instance, part.groups.get(group.id, ())))
            return structs.replace(group, desired=len(instances), instances=instances)

        snapshot = Snapshot(self._now, tuple(map(running, groups)), cluster)
        return PoolState(snapshot, self._terms.policy(part.pool), memory)

    def _instance(self, node: Node) -> Instance:
        price, launched = self._prices.of(node), self._now - _AGE_SECONDS
        return Instance(node.name, launched=launched, type=type_of(node), zone=zone_of(node), price=price)
