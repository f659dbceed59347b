"""A decision, with its reasons, and its outcomes. These are the fields of the JSON record."""

from enum import StrEnum
from typing import Final

from msgspec import Struct

from clusterman.core.disruption import DisruptionReport
from clusterman.core.launches import LaunchReport
from clusterman.core.migrations import Progress
from clusterman.core.offerings import Launch
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import ExpensiveNode, MovedPod, Replacement
from clusterman.core.resources import Request
from clusterman.core.selectors import Labels
from clusterman.core.wording import some

# Reasons that somebody should look into.
ALERTS: Final = frozenset(
    {
        ReasonCode.SIGNAL_FAILED,
        ReasonCode.STORE_FAILED,
        ReasonCode.STUCK_POOL,
        ReasonCode.ORPHAN_BRAKE,
        ReasonCode.CANNOT_TERMINATE,
        ReasonCode.MAX_CAPACITY,
        ReasonCode.MAX_HOURLY_COST,
        ReasonCode.CLUSTER_LIMIT,
        ReasonCode.RECYCLING_HALTED,
        ReasonCode.RECYCLING_SKIPPED,
        ReasonCode.REPAIR_HALTED,
        ReasonCode.REPAIR_BLOCKED,
    }
)
REPLACEMENT_NOTES: Final = frozenset(
    {ReasonCode.REPLACING, ReasonCode.REPLACEMENT_DONE, ReasonCode.REPLACEMENT_ABANDONED}
)


class Reason(Struct, frozen=True):
    code: str  # a ReasonCode, unless a later release stored it
    message: str


class Usage(Struct, frozen=True):
    """The sizing arithmetic for one resource."""

    resource: str
    requested: float
    total: float
    per_weight: float | None
    wanted: float | None


class Share(Struct, frozen=True):
    """What one signal asked for; None if it failed."""

    signal: str
    request: Request | None
    outlook: Request | None = None  # the most that it expects to ask for soon


class GroupChange(Struct, frozen=True):
    id: str
    current_target: int
    target: int
    current_desired: int
    # What to set the desired capacity to. Removals lower it further, one instance at a time.
    desired: int
    shield: tuple[str, ...] = ()  # instances to protect from scale-in before changing it
    unshield: tuple[str, ...] = ()
    direct: bool = False  # it has no desired capacity to set, and grows by the plan's launches


class Lowering(StrEnum):
    """What a termination does to its group's desired capacity."""

    DECREMENT = "decrement"
    REPLACE = "replace"  # unchanged, so the cloud launches another
    EXCESS = "excess"  # unchanged, because the group is above its desired capacity


class Removal(Struct, frozen=True):
    instance_id: str
    node: str | None
    group: str
    weight: int
    lowering: Lowering
    reason: Reason
    pods: tuple[str, ...] = ()  # the tasks that were checked; any other cancels the removal
    draining_since: float | None = None
    stale: bool = False
    always_drained: bool = False  # even in a pool whose draining is off
    # For each of `pods`: its turn to be evicted, among all the plan's removals. Empty if the order does not matter.
    turns: tuple[int, ...] = ()
    # As in Node. While it lasts, the drain does not wait for overdue pods. When it ends, the drain is cancelled.
    outage: str | None = None
    filler_below: int | None = None  # the pool's pod_priority_cutoff


class Verdict(Struct, frozen=True):
    """Why an instance stays."""

    instance_id: str
    node: str | None
    group: str
    reason: Reason


class Labelling(Struct, frozen=True):
    """Labels to set on a node of a direct group."""

    node: str
    group: str
    labels: Labels


class PoolReason(Struct, frozen=True):
    pool: str
    message: str


class PendingPods(Struct, frozen=True):
    """Pending pods that have the same reason."""

    count: int
    pods: tuple[str, ...]  # the first few
    groups: tuple[str, ...]
    reason: Reason
    pools: tuple[PoolReason, ...] = ()  # if no pool of the cluster takes them: why each does not


class DeletionCost(Struct, frozen=True):
    cost: int | None  # None removes it
    pods: tuple[str, ...]


class Plan(Struct, frozen=True, kw_only=True):
    timestamp: float
    signal: str | None = None
    request: Request = Request()
    shares: tuple[Share, ...] = ()
    setpoint: float | None = None
    max_capacity: int | None = None
    paused: bool = False
    growth_only: bool = False
    joined_capacity: int | None = None
    usage: tuple[Usage, ...] = ()
    most_constrained_resource: str | None = None
    current_target: int | None = None
    wanted_target: float | None = None  # before the margin and every limit
    applied_target: int | None = None
    groups: tuple[GroupChange, ...] = ()
    removals: tuple[Removal, ...] = ()
    withdrawals: tuple[Verdict, ...] = ()  # drains that are cancelled
    kept: tuple[Verdict, ...] = ()
    pending: tuple[PendingPods, ...] = ()
    hourly_cost: float | None = None  # of the running instances that have a price
    unpriced_instances: int = 0
    migrations: tuple[Progress, ...] = ()
    reasons: tuple[Reason, ...] = ()
    launches: tuple[Launch, ...] = ()  # in direct groups
    labellings: tuple[Labelling, ...] = ()
    single_evictions: tuple[MovedPod, ...] = ()
    replacement: Replacement | None = None  # under way, or finished or abandoned in this cycle
    expensive: tuple[ExpensiveNode, ...] = ()  # as of the latest search
    estimated_prices: bool = False
    deletion_costs: tuple[DeletionCost, ...] = ()  # to set; stored records leave them out
    disruption: DisruptionReport = DisruptionReport()

    def growth_of(self, group: GroupChange) -> str:
        launched = some([str(launch) for launch in self.launches if launch.group == group.id])
        return f"launches {launched}" if launched else f"grows from {group.current_desired} to {group.desired}"


class Action(StrEnum):
    RESIZE = "resize"
    REMOVE = "remove"
    WITHDRAW = "withdraw"
    UNSHIELD = "unshield"
    EVACUATE = "evacuate"
    LAUNCH = "launch"
    LABEL = "label"
    ANNOTATE = "annotate"
    EVICT = "evict"


class Result(StrEnum):
    DONE = "done"
    CALLED_OFF = "called_off"  # a recheck found the action no longer safe or needed
    DEFERRED = "deferred"  # cancelled, and not to be tried again soon
    TIMED_OUT = "timed_out"
    UNCONFIRMED = "unconfirmed"  # sent once, and it is not known whether it took effect
    FAILED = "failed"


class Outcome(Struct, frozen=True):
    time: float
    action: Action
    subject: str  # a group or instance id
    result: Result
    message: str
    # The group, if a removal got as far as asking it to terminate the instance.
    accepted_by: str | None = None
    refused_by: str | None = None
    launch: LaunchReport | None = None

    @property
    def failed(self) -> bool:
        return self.result in (Result.TIMED_OUT, Result.UNCONFIRMED, Result.FAILED)
