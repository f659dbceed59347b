"""What the scheduler knows: nodes, the pods on them, and the pods that wait."""

from collections.abc import Mapping
from functools import cached_property
from typing import Final

from msgspec import Struct

from clusterman.core.departures import DrainStage
from clusterman.core.devices import Device
from clusterman.core.health import NOT_READY, READY, UNREACHABLE, NodeCondition
from clusterman.core.migrations import Migration
from clusterman.core.pods import DisruptionBudget, Pod, Port, Rejection, Role, SharedVolume
from clusterman.core.resources import Amounts, Resources, add_to
from clusterman.core.selectors import Labels, NodeAffinity, Taint

DRAIN_TAINT: Final = "clusterman.yelp.com/terminating"
INTERRUPTED_TAINT: Final = "clusterman.com/interrupted"
CORDON_TAINT: Final = "node.kubernetes.io/unschedulable"
UNREACHABLE_TAINT: Final = "node.kubernetes.io/unreachable"


class Levels(Struct, frozen=True):
    """One resource of a node or NUMA zone. Always 0 ≤ available ≤ allocatable ≤ capacity."""

    capacity: int
    allocatable: int
    available: int

    @classmethod
    def ordered(cls, capacity: int, allocatable: int, available: int) -> "Levels":
        # The scheduler believes allocatable, so the other two are adjusted to it.
        allocatable = max(allocatable, 0)
        return cls(max(capacity, allocatable), allocatable, min(max(available, 0), allocatable))


class NumaZone(Struct, frozen=True):
    name: str
    levels: Mapping[str, Levels]


class Load(Struct, frozen=True):
    """A summary of a node's pods."""

    requested: Amounts
    promised: Amounts  # to companions that have not arrived
    daemons: Amounts
    allocated: Resources  # requested and promised
    terminating: Resources  # of pods whose replacements exist
    tasks: tuple[Pod, ...]
    batch_tasks: int
    filler: tuple[Pod, ...]
    ports: tuple[Port, ...]
    repellers: tuple[Pod, ...]  # pods with a required anti-affinity
    protection: str | None


class Node(Struct, frozen=True, dict=True):
    name: str
    instance_id: str | None = None  # None when the node has no provider id
    addresses: tuple[str, ...] = ()
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    capacity: Amounts = {}
    allocatable: Amounts = {}
    ready: bool = True
    created: float = 0.0
    protection: str | None = None  # why it must not be removed, apart from its pods
    pods: tuple[Pod, ...] = ()
    numa_zones: tuple[NumaZone, ...] = ()
    single_numa_node: bool = False
    kernel: str = ""
    os_image: str = ""
    devices: tuple[Device, ...] = ()
    taken_devices: tuple[int, ...] = ()  # positions in `devices`
    # Attached volumes that no pod's requests count: shared ones, and those that a pod has left behind.
    shared_volumes: tuple[SharedVolume, ...] = ()
    kubelet: str = ""  # its version
    conditions: tuple[NodeCondition, ...] = ()  # without Kubernetes' own, while those are good
    stages: Mapping[DrainStage, float] = {}  # of its drain, with the time at which each began

    @property
    def outage(self) -> str | None:
        """UNREACHABLE or NOT_READY. None if it is ready."""
        if self.ready:
            return None
        if status := next((each.status for each in self.conditions if each.type == READY), None):
            return UNREACHABLE if status == "Unknown" else NOT_READY
        return UNREACHABLE if any(taint.key == UNREACHABLE_TAINT for taint in self.taints) else NOT_READY

    @property
    def ready_changed(self) -> float:
        """When it stopped being ready, or registered without being so. 0 if it is ready, or that is not known."""
        return next((each.changed for each in self.conditions if each.type == READY), 0.0)

    @cached_property
    def interrupted(self) -> bool:
        return any(taint.key == INTERRUPTED_TAINT for taint in self.taints)

    @cached_property
    def cordoned(self) -> bool:
        return any(taint.key == CORDON_TAINT for taint in self.taints)

    @cached_property
    def draining_since(self) -> float | None:
        for taint in self.taints:
            if taint.key == DRAIN_TAINT:
                try:
                    return float(int(taint.value.partition(".")[0][:12]))
                except ValueError:
                    return 0.0  # an unreadable start has timed out
        return None

    @cached_property
    def size(self) -> Resources:
        return Resources.of(self.allocatable)

    @cached_property
    def load(self) -> Load:
        return _summarise(self.pods)

    def levels(self) -> dict[str, Levels]:
        requested = dict(self.load.requested)
        add_to(requested, ((volume.slots, 1) for volume in self.shared_volumes))
        return {
            name: Levels.ordered(
                self.capacity.get(name, 0),
                self.allocatable.get(name, 0),
                self.allocatable.get(name, 0) - requested.get(name, 0),
            )
            for name in sorted({*self.capacity, *self.allocatable})
        }


def _summarise(pods: tuple[Pod, ...]) -> Load:
    requested: dict[str, int] = {}
    daemons: dict[str, int] = {}
    terminating: dict[str, int] = {}
    promised: dict[str, int] = {}
    tasks, filler, repellers, protections = [], [], [], []
    ports: list[Port] = []
    batch_tasks = 0
    # An enum's members are slow to look up, and this loop sees every pod of the cluster.
    daemon, filling, batch = Role.DAEMON, Role.FILLER, Role.BATCH
    for pod in pods:
        needs, role = pod.needs, pod.role
        for name, amount in needs.requests:
            requested[name] = requested.get(name, 0) + amount
        if role is daemon:
            add_to(daemons, needs.requests)
        elif role is filling:
            filler.append(pod)
        else:
            tasks.append(pod)
            batch_tasks += role is batch
            if pod.terminating and pod.replaced:
                add_to(terminating, needs.requests)
        if needs.ports:
            ports += needs.ports
        if needs.anti_affinity:
            repellers.append(pod)
        if pod.protection and not pod.terminating:
            protections.append(f"pod {pod.key} {pod.protection}")
        if pod.companion and not pod.terminating:
            add_to(promised, _not_yet_started(pod, pods).items())
    return Load(
        requested=requested,
        promised=promised,
        daemons=daemons,
        allocated=Resources.of(requested) + Resources.of(promised),
        terminating=Resources.of(terminating),
        tasks=tuple(tasks),
        batch_tasks=batch_tasks,
        filler=tuple(filler),
        ports=tuple(ports),
        repellers=tuple(repellers),
        protection=min(protections, default=None),
    )


def _not_yet_started(pod: Pod, neighbours: tuple[Pod, ...]) -> dict[str, int]:
    outstanding = dict(pod.companion)
    for other in neighbours:
        if other.companion_of == pod.name and other.namespace == pod.namespace:
            add_to(outstanding, other.needs.requests, -1)
    return {name: amount for name, amount in outstanding.items() if amount > 0}


class Cluster(Struct, frozen=True):
    """The whole cluster: an instance may have joined under any labels, and affinities reach across pools."""

    nodes: tuple[Node, ...] = ()
    pending: tuple[Pod, ...] = ()  # unbound pods that the scheduler found no place for
    rejections: tuple[Rejection, ...] = ()
    budgets: tuple[DisruptionBudget, ...] = ()
    # What each claim's volume asks of a node, by `namespace/name`. None when claims were not read.
    volumes: Mapping[str, tuple[NodeAffinity, ...]] | None = None
    namespaces: Mapping[str, Labels] = {}
    # Demand that is known only in total, as in a recording. It fills the ready nodes, and the rest is pending.
    bulk: Resources | None = None
    migrations: tuple[Migration, ...] = ()  # the pool's own
    doubts: tuple[str, ...] = ()  # what is stale or could not be read
