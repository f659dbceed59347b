"""The protocols that adapters implement, with the value types and errors that they use.

A failed read raises ObservationError, a failed write raises ActionError, and a store raises StorageError.
Every method may be called from a worker thread, and must return or fail in bounded time.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from clusterman.core.departures import DrainStage, LoadBalancers
from clusterman.core.devices import Device, DeviceRequest
from clusterman.core.drain_lease import DrainLease
from clusterman.core.groups import Group, Instance, InstanceType, LaunchFailure, LaunchResult, Lifecycle
from clusterman.core.health import NodeCondition
from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.migrations import Condition, Migration
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Levels, Node, NumaZone
from clusterman.core.notices import Hook, Kind, Message, Notice
from clusterman.core.offerings import Launch, Market, Offering, Unavailable
from clusterman.core.pods import (
    Claims,
    DisruptionBudget,
    Health,
    Needs,
    Pod,
    PodTerm,
    Port,
    Rejection,
    Role,
    SharedVolume,
    Spread,
)
from clusterman.core.record import Record
from clusterman.core.resources import Resources
from clusterman.core.selectors import NodeTerm, Requirement, Taint, Toleration
from clusterman.core.snapshot import Offset, Pause
from clusterman.core.zones import ZoneRule
from clusterman.errors import ActionError, ObservationError, SettlingError, StorageError, UnconfirmedError

__all__ = [
    "DRAIN_TAINT",
    "INTERRUPTED_TAINT",
    "ActionError",
    "Claims",
    "Clock",
    "Cloud",
    "Cluster",
    "Condition",
    "DeletionCosts",
    "Device",
    "DeviceRequest",
    "DisruptionBudget",
    "DrainLease",
    "DrainLeases",
    "DrainStage",
    "DrainSteps",
    "Group",
    "Health",
    "Hook",
    "Inbox",
    "Instance",
    "InstanceType",
    "Kind",
    "Labeller",
    "Launch",
    "LaunchFailure",
    "LaunchResult",
    "Launcher",
    "Levels",
    "Lifecycle",
    "LoadBalancers",
    "Market",
    "Memory",
    "Message",
    "MetricType",
    "Migration",
    "Needs",
    "Node",
    "NodeCondition",
    "NodeTerm",
    "Notice",
    "NumaZone",
    "ObservationError",
    "Offering",
    "Offset",
    "Pause",
    "Pod",
    "PodTerm",
    "Point",
    "Port",
    "Record",
    "Rejection",
    "Requirement",
    "Resources",
    "Role",
    "Sample",
    "Scheduler",
    "SettlingError",
    "SharedVolume",
    "Spread",
    "StorageError",
    "Store",
    "Taint",
    "Toleration",
    "Unavailable",
    "UnconfirmedError",
    "ZoneRule",
]


class Clock(Protocol):
    """It may also have `monotonic() -> float`. Waits then use that, so a step of `now` cannot shorten them."""

    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...


class Cloud(Protocol):
    """`set_desired` and `terminate` raise SettlingError while the group is busy with an earlier change."""

    def groups(self) -> tuple[Group, ...]:
        """All of the pool's groups, never only some."""

    def group(self, group_id: str) -> Group:
        """One group, read without a cache."""

    def set_desired(self, group_id: str, desired: int) -> None:
        """Below the running capacity, the cloud may terminate any instance that has no scale-in protection."""

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        """Set or clear scale-in protection, which stops the cloud from picking an instance when the group shrinks."""

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        """Never retried, because a retry could decrement again. Raises UnconfirmedError if no answer comes."""

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        """Set whether these instances are to be replaced."""


@runtime_checkable
class Launcher(Protocol):
    """A Cloud that has direct groups is also a Launcher. It terminates their instances with `Cloud.terminate`."""

    def launch(self, launch: Launch) -> LaunchResult:
        """Tries once. If the token has been used, it returns those instances and launches nothing.

        Raises ActionError if nothing was launched, and UnconfirmedError if no answer came.
        """


class Scheduler(Protocol):
    def cluster(self) -> Cluster:
        """The whole cluster. It may be slightly out of date. If it may be far out of date, its `doubts` say so."""

    def node(self, name: str) -> Node | None:
        """A node and its pods, read without a cache."""

    def has_node(self, instance: Instance) -> bool:
        """Whether the instance has joined, read without a cache."""

    def taint(self, name: str, since: float) -> None:
        """Keep new pods off the node. A pod that is being bound may still arrive. An existing taint is kept."""

    def untaint(self, name: str) -> None:
        """Undo `taint` and nothing else. A missing node or taint is not an error."""

    def evict(self, pod: Pod) -> bool:
        """False if a disruption budget forbids it for now. True means accepted; the pod may still be running."""

    def condemn(self, name: str, since: float) -> None:
        """Like `taint`, for a node that the cloud will soon reclaim. It adds INTERRUPTED_TAINT, which is permanent."""

    def kill(self, pod: Pod) -> None:
        """Delete a pod on a condemned node, with its usual grace period, ignoring its disruption budget."""

    def forget(self, name: str) -> None:
        """The node's instance has been terminated: clear whatever our taint would leave behind."""


class DrainLeases(Protocol):
    """Optional for a Scheduler. Without it, the autoscaler treats every drain taint as its own."""

    def lease_drain(self, name: str, lease: DrainLease, since: float | None) -> None:
        """Sets the drain taint's value to `core.drain_lease.leased_value`, in one step.

        With `since` it starts a drain, unless another owner's lease is active. Without it, it only renews our lease.
        """


@runtime_checkable
class DrainSteps(Protocol):
    """Optional for a Scheduler. Without it, a drain only evicts the node's tasks."""

    def record_stages(self, name: str, times: Mapping[DrainStage, float]) -> None:
        """Adds to `Node.stages` those that it lacks, if the node is tainted or condemned. `untaint` removes them.

        With DEREGISTERING, load balancers stop sending traffic to the node.
        """

    def load_balancers(self) -> LoadBalancers: ...

    def attached_volumes(self, name: str) -> int: ...


@runtime_checkable
class Labeller(Protocol):
    """Optional for a Scheduler. Without it, a node of a direct group has only the labels that it gives itself."""

    def label(self, name: str, labels: Mapping[str, str]) -> None:
        """Sets these labels on a node, and keeps its others. A missing node is not an error."""


@runtime_checkable
class DeletionCosts(Protocol):
    """Optional for a Scheduler. Without it, a workload that shrinks leaves pods on every node."""

    def set_deletion_cost(self, pod: str, cost: int | None) -> None:
        """Sets `Pod.deletion_cost` of the pod with this key. A missing pod is not an error."""


class Inbox(Protocol):
    """A queue of notices. It may deliver a message twice, and out of order."""

    name: str

    def receive(self, hold_seconds: int) -> Sequence[Message]:
        """Waits a few seconds for messages. They are hidden from other readers for `hold_seconds`."""

    def hide(self, message: Message, seconds: int) -> None:
        """The message is delivered again after `seconds`."""

    def delete(self, message: Message) -> None: ...

    def prolong_hook(self, notice: Notice) -> None: ...

    def complete_hook(self, notice: Notice) -> None:
        """Let the termination continue. A hook that is already complete is not an error."""


class Store(Protocol):
    """One pool's state and history."""

    def pause(self, now: float) -> Pause | None: ...

    def set_pause(self, pause: Pause | None) -> None: ...

    def offset(self, now: float) -> Offset | None: ...

    def set_offset(self, offset: Offset | None) -> None: ...

    def memory(self) -> Memory: ...

    def save_memory(self, memory: Memory) -> None: ...

    def add_record(self, record: Record) -> None: ...

    def records(self, start: float, end: float, limit: int) -> list[Record]:
        """The latest `limit` records in the range, both ends included, oldest first."""

    def add_samples(self, samples: Iterable[Sample]) -> None:
        """A sample replaces one of the same key and time."""

    def series(self, kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        """Both ends included, oldest first."""

    def metric_keys(self, kind: MetricType, prefix: str, start: float = 0, end: float = math.inf) -> list[str]:
        """Sorted keys with a point in the range. Unless `prefix` names an application, it may read every metric."""
