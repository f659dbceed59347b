"""What the autoscaler needs from the world. Reads raise ObservationError, writes ActionError, stores StorageError.

Every method may be called from a worker thread, and must return or fail in bounded time.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from clusterman.core.groups import Group, Instance
from clusterman.core.memory import Memory
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.nodes import Cluster, Node
from clusterman.core.notices import Message, Notice
from clusterman.core.pods import Pod
from clusterman.core.record import Record
from clusterman.core.snapshot import Offset, Pause


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...


class Cloud(Protocol):
    """`set_desired` and `terminate` raise SettlingError while the group is busy with an earlier change."""

    def groups(self) -> tuple[Group, ...]:
        """All of the pool's groups, never just some."""

    def group(self, group_id: str) -> Group:
        """One group, read afresh."""

    def set_desired(self, group_id: str, desired: int) -> None:
        """Going below what the group runs lets the cloud end any instance that is not shielded."""

    def shield(self, group_id: str, instance_ids: Sequence[str], *, shielded: bool) -> None:
        """Set whether the cloud may pick these instances when the group shrinks."""

    def terminate(self, group_id: str, instance_id: str, *, decrement: bool) -> None:
        """Sent at most once, because a second could decrement again. Raises UnconfirmedError if no answer comes."""

    def mark_stale(self, instance_ids: Sequence[str], *, stale: bool) -> None:
        """Set whether these instances are to be replaced."""


class Scheduler(Protocol):
    def cluster(self) -> Cluster:
        """The whole cluster. It may lag a little; where it may lag a lot, its `doubts` say so."""

    def node(self, name: str) -> Node | None:
        """A node and its pods, read afresh."""

    def has_node(self, instance: Instance) -> bool:
        """Whether the instance has joined, read afresh."""

    def taint(self, name: str, since: float) -> None:
        """Keep new pods off the node. One that is being bound may still arrive. An existing taint stays as it is."""

    def untaint(self, name: str) -> None:
        """Undo `taint` and nothing else. A missing node or taint is no error."""

    def evict(self, pod: Pod) -> bool:
        """False if a disruption budget forbids it for now. True means accepted, not gone."""

    def condemn(self, name: str, since: float) -> None:
        """Like `taint`, for a node that the cloud is about to take. It shows as INTERRUPTED_TAINT, and is for good."""

    def kill(self, pod: Pod) -> None:
        """End a pod of a condemned node at once, with its usual grace, whatever its disruption budget says."""

    def forget(self, name: str) -> None:
        """The node's instance has been terminated: clear whatever our taint would leave behind."""


class Inbox(Protocol):
    """A queue of notices. It may deliver a message twice, and out of order."""

    name: str

    def receive(self, hold_seconds: int) -> Sequence[Message]:
        """Waits a few seconds for some. They are hidden from other readers for `hold_seconds`."""

    def hide(self, message: Message, seconds: int) -> None:
        """It is delivered again that long from now."""

    def delete(self, message: Message) -> None: ...

    def prolong_hook(self, notice: Notice) -> None: ...

    def complete_hook(self, notice: Notice) -> None:
        """Let the termination go on. A hook that has already ended is no error."""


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
        """Those with a point in the range, sorted. Unless `prefix` names an application, it may read every metric."""
