"""A simulated cloud, cluster, store and clock. It records each instance that is terminated while it runs tasks."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from msgspec import Struct, structs

from clusterman.autoscaler import Autoscaler
from clusterman.core.groups import Instance
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import Amounts, is_extended
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, Labels, Taint
from clusterman.pool_manager import PoolManager
from clusterman.readings import Signals
from clusterman.simulator.cloud import SimulatedGroup
from clusterman.simulator.cluster import SimulatedCluster
from clusterman.simulator.control_plane import KubernetesCluster
from clusterman.simulator.direct import DirectGroup, LaunchingCloud
from clusterman.simulator.faults import Faults
from clusterman.simulator.faulty_store import FaultyStore
from clusterman.simulator.instance_types import SimulatedType, TypedGroup
from clusterman.simulator.store import MemoryStore

_NOT_READY = Taint("node.kubernetes.io/not-ready")
_FOLLOW_UP_SECONDS = 2
_MIDNIGHT = 1_767_225_600.0
_G = TypeVar("_G", bound=SimulatedGroup)


class Life(Struct):
    """An instance's times, from which its cost and capacity are calculated."""

    group: str
    launched: float
    ready: float
    ended: float = math.inf
    interrupted: bool = False


class World:
    def __init__(
        self,
        start: float = _MIDNIGHT,
        seed: int = 0,
        pool: PoolId | None = None,
        tick_seconds: float = 10,
        *,
        kube_scheduler: bool = False,
    ) -> None:
        """With `kube_scheduler`, the cluster is a KubernetesCluster. Otherwise a pod goes to the emptiest node."""
        self._now, self._tick_seconds, self.random = start, tick_seconds, random.Random(seed)
        self.pool = pool or PoolId("simulated", "default")
        self._start, self._clock_error = start, 0.0
        self.faults = Faults(seed, self.sleep)
        self.cloud = LaunchingCloud(self.true_time, self.faults)
        self.cluster: SimulatedCluster = (
            KubernetesCluster(self.true_time, self.faults, self.random, lambda time: self.at(time, lambda: None))
            if kube_scheduler
            else SimulatedCluster(self.true_time, self.faults)
        )
        self.store: MemoryStore = FaultyStore(self.faults)
        self.lives: dict[str, Life] = {}
        self.harm: list[str] = []  # busy instances that were terminated, except by an interruption or an operator
        self.cloud.on_launch, self.cloud.on_end = self._boot, self._shut_down
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._running: set[str] = set()

    def now(self) -> float:
        """The wall clock of the autoscaler's host."""
        return self._now + self._clock_error

    def true_time(self) -> float:
        """The time in the cloud and the cluster. It equals `now` until `step_clock` is called."""
        return self._now

    def monotonic(self) -> float:
        """The seconds that have really elapsed since the world began."""
        return self._now - self._start

    def step_clock(self, seconds: float) -> None:
        """Sets the host's wall clock forward, or back if negative. No time passes."""
        self._clock_error += seconds

    def sleep(self, seconds: float) -> None:
        # Time must advance even if `seconds` is below the precision of a timestamp, or a wait would never end.
        end = max(self._now + seconds, math.nextafter(self._now, math.inf)) if seconds > 0 else self._now
        while True:
            next_event = max(self._events[0][0], self._now) if self._events else end
            self._now = min(self._now + self._tick_seconds, next_event, end)
            self.tick()
            if self._now >= end:
                return

    def tick(self) -> None:
        while self._events and self._events[0][0] <= self._now:
            heapq.heappop(self._events)[2]()
        self.cloud.tick()
        self.cluster.tick()

    def at(self, time: float, event: Callable[[], object]) -> None:
        """Runs `event` when `true_time` reaches `time`."""
        heapq.heappush(self._events, (time, next(self._order), event))

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        self.at(self._now + seconds, event)

    def add_group(self, group_id: str, nodes: int = 0, **settings: Any) -> SimulatedGroup:
        """Adds a group with `nodes` instances that launched a day ago."""
        return self._add(SimulatedGroup(group_id, **settings), nodes)

    def add_typed_group(self, group_id: str, kind: SimulatedType, nodes: int = 0, **settings: Any) -> TypedGroup:
        """Like `add_group`, for a type with a price and a predicted allocatable."""
        return self._add(TypedGroup(group_id, kind=kind, **settings), nodes)

    def add_direct_group(
        self, group_id: str, types: Iterable[SimulatedType], nodes: int = 0, **settings: Any
    ) -> DirectGroup:
        """Adds a group that grows by a Launch. Its `nodes` instances are of the first type and the first market."""
        return self._add(DirectGroup(group_id, types=tuple(types), **settings), nodes)

    def _add(self, group: _G, nodes: int) -> _G:
        self.cloud.by_id[group.id] = group
        group.desired += sum(self.cloud.launch(group, launched=self._now - 86400).weight for _ in range(nodes))
        self.tick()
        return group

    def autoscaler(
        self,
        policy: Policy | None = None,
        signal: Signals | None = None,
        default_signal: Signals | None = None,
    ) -> Autoscaler:
        """Returns the production autoscaler, connected to this world. Call it again to simulate a restart."""
        manager = PoolManager(self.cloud, self.cluster, self)
        return Autoscaler(
            self.pool, policy or Policy(), manager, self.store, signal=signal, default_signal=default_signal
        )

    def cycle(self, autoscaler: Autoscaler, period: float = 60) -> Record:
        """Runs one cycle, and continues its actions until the next cycle is due."""
        due = self._now + period
        record = autoscaler.run()
        # As in the daemon, a launch that falls short is followed by a growth-only cycle.
        while autoscaler.manager.take_shortfall() and self._now + _FOLLOW_UP_SECONDS < due:
            self.sleep(_FOLLOW_UP_SECONDS)
            autoscaler.run(growth_only=True)
        autoscaler.manager.wait(due - self._now)
        self.sleep(max(due - self._now, 0))
        return record

    @staticmethod
    def node_name(instance_id: str) -> str:
        return f"node-{int(instance_id[2:], 16):03d}"

    def _boot(self, group: SimulatedGroup, instance: Instance) -> None:
        self._running.add(instance.id)
        delay = max(self.random.gauss(group.join_seconds, group.join_stdev), 0)
        name, joins = self.node_name(instance.id), (instance.launched or 0) + delay
        life = self.lives[instance.id] = Life(group.id, instance.launched or 0, joins + group.ready_seconds)
        if group.never_join:
            life.ready = math.inf
            return
        taints, (allocatable, labels) = group.taints, _node_shape(group, instance)
        node = Node(
            name=name,
            instance_id=instance.id,
            addresses=(instance.address,) if instance.address else (),
            labels={
                HOSTNAME: name,
                ZONE_LABELS[0]: instance.zone,
                "clusterman.com/pool": self.pool.pool,
                **labels,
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
        self.lives[instance.id].ended, self.lives[instance.id].interrupted = self._now, by == "interruption"
        node = self.cluster.nodes.get(self.node_name(instance.id))
        if node is not None:
            if node.load.tasks and by not in ("interruption", "operator"):
                self.harm.append(f"{by} terminated {node.name} while it ran {node.load.tasks[0].key}")
            self.cluster.remove_node(node.name)


def _node_shape(group: SimulatedGroup, instance: Instance) -> tuple[Amounts, Labels]:
    """Returns the allocatable of the instance's node, and the labels that its kubelet sets for its type."""
    if isinstance(group, DirectGroup):
        kind = group.type_named(instance.type)
        return kind.allocatable, kind.labels
    return group.allocatable, group.kind.labels if isinstance(group, TypedGroup) else {}
