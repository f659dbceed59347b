"""The demo: a day in a small pool with three instance types, a peak, a batch job, and an instance that never joins."""

import bisect
from collections.abc import Iterator
from typing import Final

from msgspec import Struct, structs

from clusterman.core.pods import Role
from clusterman.core.policy import ConsolidationPolicy, Policy
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import CPU, MEMORY, PODS, Resources
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.control_plane import KubernetesCluster
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.replay import NodeGroup, Run, Scenario, Step
from clusterman.simulator.world import World
from clusterman.traces.demand import Trace
from clusterman.traces.prices import Prices

NODE_CPUS: Final = 8
TYPES: Final = tuple(
    SimulatedType(name, {CPU: NODE_CPUS * 1000, MEMORY: gib * 2**30, PODS: 58}, price)
    for name, gib, price in (("m5.2xlarge", 32, 0.384), ("c6a.2xlarge", 16, 0.306), ("r5.2xlarge", 64, 0.504))
)
POLICY: Final = Policy(
    min_capacity=2,
    max_capacity=40,
    max_weight_to_remove=4,
    max_tasks_to_kill=30,
    scale_down_delay_seconds=600,
    consolidation=ConsolidationPolicy(enabled=True),
)
# (hour, replicas), joined by straight lines.
_WEB: Final = (
    (0, 18), (3, 12), (6, 16), (8, 50), (11, 66), (11.99, 66), (12, 132), (13.2, 140), (13.5, 70), (16, 62),
    (16.99, 62), (17, 84), (19, 80), (21, 30), (24, 16),
)  # fmt: skip


class Minute(Struct, frozen=True):
    minute: int
    record: Record
    demand: float  # cpus
    ready: int  # nodes
    paid: int
    waiting: int  # pods
    event: str | None  # what the script did in this minute


class Day:
    def __init__(self, *, priced: bool = True) -> None:
        """Unless `priced`, the autoscaler knows no prices and does not consolidate. The instances cost the same."""
        world = self.world = World(pool=PoolId("demo", "shop"), tick_seconds=60, kube_scheduler=True)
        self._policy = POLICY if priced else structs.replace(POLICY, consolidation=ConsolidationPolicy())
        assert isinstance(world.cluster, KubernetesCluster)
        world.cluster.delays_pods = False  # each minute's pods are scheduled before its cycle
        self._name = "with prices" if priced else "without prices"
        self._groups = [
            world.add_typed_group(
                f"shop-{kind.name.partition('.')[0]}",
                kind if priced else structs.replace(kind, price=None),
                nodes=4 if kind is TYPES[0] else 0,
                join_seconds=150,
            )
            for kind in TYPES
        ]
        self._web = world.cluster.deploy(make_pod("web", 1, 2000), _WEB[0][1], grace_seconds=30)
        world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), max_unavailable=12))
        protection = "is annotated clusterman.com/safe_to_evict=false"
        self._report = world.cluster.deploy(make_pod("report", 1, 14_000, role=Role.BATCH, protection=protection), 0)
        self._oversized = world.cluster.deploy(make_pod("train", 48, 8000), 0)

    def minutes(self) -> Iterator[Minute]:
        world, autoscaler = self.world, self.world.autoscaler(self._policy)
        for minute in range(24 * 60):
            event = self._apply_script(minute)
            world.tick()
            workloads = (self._web, self._report)
            demand = sum(w.replicas * dict(w.model.needs.requests)[CPU] / 1000 for w in workloads)
            ready, paid = len(world.cluster.nodes), sum(len(group.alive) for group in self._groups)
            waiting = len(world.cluster.pending) - self._oversized.replicas
            yield Minute(minute, world.cycle(autoscaler), demand, ready, paid, waiting, event)

    def as_run(self, minutes: list[Minute]) -> Run:
        times = [minute.record.timestamp for minute in minutes]
        trace = Trace([*times, self.world.now()], [Resources(minute.demand) for minute in (*minutes, minutes[-1])])
        groups = (
            NodeGroup(name=group.id, size=Resources.of(kind.allocatable), prices=Prices({0: kind.price or 0}))
            for group, kind in zip(self._groups, TYPES, strict=True)
        )
        scenario = Scenario(name=self._name, trace=trace, groups=tuple(groups), policy=self._policy)
        return Run(scenario=scenario, steps=[Step.of(m.record) for m in minutes], lives=list(self.world.lives.values()))

    def _apply_script(self, minute: int) -> str | None:
        hour = minute / 60
        after = bisect.bisect_right(_WEB, (hour, 1e9))
        (start, low), (end, high) = _WEB[after - 1], _WEB[after]
        self._web.replicas = round(low + (high - low) * (hour - start) / (end - start))
        if minute == 4 * 60 + 10:
            group = max(self._groups, key=lambda group: group.fulfilled)
            group.never_join = True
            self.world.cloud.interrupt(group.alive[-1].id)
            self.world.tick()
            group.never_join = False
            return "An instance fails. AWS replaces it, but the new one never joins the cluster."
        if minute == 12 * 60:
            return "Lunch rush: the web Deployment doubles."
        if minute == 13 * 60:
            self._report.replicas = 8
            return "Eight reports start. They need much memory, and are marked as not safe to evict."
        if minute == 15 * 60:
            self._report.replicas = 0
            return "The reports finish."
        if minute in (19 * 60, 19 * 60 + 40):
            self._oversized.replicas = 1 - self._oversized.replicas
            return "Somebody submits a 48-cpu pod, which no node here could hold." if self._oversized.replicas else None
        return "Demand falls for the evening." if minute == 20 * 60 else None
