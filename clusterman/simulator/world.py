"""A cloud and a cluster on one clock, with a record of any harm done to running work."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any

from msgspec import structs

from clusterman.autoscaler import Autoscaler
from clusterman.core.groups import Instance
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import is_extended
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, Taint
from clusterman.pool_manager import PoolManager
from clusterman.signals import Signal, SignalSource
from clusterman.simulator.cloud import SimulatedCloud, SimulatedGroup
from clusterman.simulator.cluster import SimulatedCluster
from clusterman.simulator.faults import Faults
from clusterman.simulator.store import MemoryStore

_NOT_READY = Taint("node.kubernetes.io/not-ready")
_TICK_SECONDS = 10.0
_MIDNIGHT = 1_767_225_600.0


class World:
    def __init__(self, start: float = _MIDNIGHT, seed: int = 0, pool: PoolId | None = None) -> None:
        self._now = start
        self.pool = pool or PoolId("simulated", "default")
        self.faults = Faults(seed)
        self.cloud = SimulatedCloud(self.now, self.faults)
        self.cluster = SimulatedCluster(self.now, self.faults)
        self.store = MemoryStore()
        self.harm: list[str] = []  # instances ended, by the autoscaler's doing, while they ran tasks
        self.cloud.on_launch, self.cloud.on_end = self._boot, self._shut_down
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._running: set[str] = set()

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        end = self._now + seconds
        while True:
            self._now = min(self._now + _TICK_SECONDS, end)
            self.tick()
            if self._now >= end:
                return

    def tick(self) -> None:
        while self._events and self._events[0][0] <= self._now:
            heapq.heappop(self._events)[2]()
        self.cloud.tick()
        self.cluster.tick()

    def at(self, time: float, event: Callable[[], object]) -> None:
        heapq.heappush(self._events, (time, next(self._order), event))

    def add_group(self, group_id: str, nodes: int = 0, **settings: Any) -> SimulatedGroup:
        """A group with `nodes` instances that launched a day ago."""
        group = self.cloud.by_id[group_id] = SimulatedGroup(group_id, **settings)
        for _ in range(nodes):
            group.desired += self.cloud.launch(group, launched=self._now - 86400).weight
        self.tick()
        return group

    def autoscaler(
        self,
        policy: Policy | None = None,
        signal: Signal | SignalSource | None = None,
        default_signal: Signal | SignalSource | None = None,
    ) -> Autoscaler:
        """The production autoscaler, on this world's ports. Another call gives a restarted one."""
        manager = PoolManager(self.cloud, self.cluster, self)
        return Autoscaler(
            self.pool, policy or Policy(), manager, self.store, signal=signal, default_signal=default_signal
        )

    def cycle(self, autoscaler: Autoscaler, period: float = 60) -> Record:
        """One cycle, and its actions until the next is due."""
        due = self._now + period
        record = autoscaler.run()
        autoscaler.manager.wait(due - self._now)
        self.sleep(max(due - self._now, 0))
        return record

    @staticmethod
    def node_name(instance_id: str) -> str:
        return f"node-{int(instance_id[2:], 16):03d}"

    def _boot(self, group: SimulatedGroup, instance: Instance) -> None:
        self._running.add(instance.id)
        if group.never_join:
            return
        name, joins = self.node_name(instance.id), (instance.launched or 0) + group.join_seconds
        taints, allocatable = group.taints, group.allocatable
        node = Node(
            name=name,
            instance_id=instance.id,
            addresses=(instance.address,) if instance.address else (),
            labels={
                HOSTNAME: name,
                ZONE_LABELS[0]: instance.zone,
                "clusterman.com/pool": self.pool.pool,
                **group.labels,
            },
            taints=taints,
            capacity=allocatable,
            allocatable=allocatable,
            created=joins,
        )

        def when(time: float, event: Callable[[], object]) -> None:
            self.at(time, lambda: instance.id in self._running and event())

        def become_ready() -> None:
            kept = tuple(taint for taint in self.cluster.nodes[name].taints if taint != _NOT_READY)
            self.cluster.change(name, ready=True, taints=kept)

        if group.ready_seconds:
            node = structs.replace(node, ready=False, taints=(*taints, _NOT_READY))
            when(joins + group.ready_seconds, become_ready)
        if group.device_seconds:
            node = structs.replace(node, allocatable={k: n for k, n in allocatable.items() if not is_extended(k)})
            when(joins + group.device_seconds, lambda: self.cluster.change(name, allocatable=allocatable))
        when(joins, lambda: self.cluster.add_node(node))

    def _shut_down(self, instance: Instance, by: str) -> None:
        self._running.discard(instance.id)
        node = self.cluster.nodes.get(self.node_name(instance.id))
        if node is not None:
            if node.load.tasks and by != "interruption":
                self.harm.append(f"{by} ended {node.name} while it ran {node.load.tasks[0].key}")
            self.cluster.remove_node(node.name)
