"""Instances matched to nodes, and the state that each pair is in."""

from collections.abc import Set
from enum import Enum, StrEnum, auto
from typing import Final

from msgspec import Struct, structs

from clusterman.core.drain_lease import lease_of
from clusterman.core.groups import Group, Instance
from clusterman.core.health import UNREACHABLE
from clusterman.core.matching import CLOCK_SLACK_SECONDS, NodeFinder
from clusterman.core.memory import Absence, GroupMemory, Memory
from clusterman.core.nodes import CORDON_TAINT, DRAIN_TAINT, INTERRUPTED_TAINT, Node
from clusterman.core.policy import DrainMode, Policy
from clusterman.core.selectors import Labels, Taint
from clusterman.planner.pool.devices import awaited_devices, usable_templates
from clusterman.planner.pool.node_labels import NodeLabels

_STARTUP_TAINTS: Final = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "readiness.k8s.io/",
)
_TEMPORARY_TAINTS: Final = (
    DRAIN_TAINT,
    INTERRUPTED_TAINT,
    CORDON_TAINT,
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/",
    "aws-node-termination-handler/",
    "NodeWithImpairedVolumes",
    "eks.amazonaws.com/nodegroup",  # on the old nodes of an upgrade
)


class State(StrEnum):
    BOOTING = "booting"  # no node yet, and within the boot deadline
    STARTING = "starting"  # a node that cannot take pods yet
    STALLED = "stalled"  # still starting after the boot deadline
    SERVING = "serving"
    UNREADY = "unready"
    CORDONED = "cordoned"
    DRAINING = "draining"
    INTERRUPTED = "interrupted"  # the cloud is about to take it
    ORPHAN = "orphan"


class ReplaceCause(Enum):
    MARKED_STALE = auto()  # the instance, or its whole group
    RECYCLED = auto()
    INTERRUPTED = auto()


class Member(Struct, frozen=True, gc=False):
    instance: Instance
    group: str
    node: Node | None
    state: State
    replace_cause: ReplaceCause | None = None
    absence: Absence | None = None
    drained_by_other: bool = False  # another process has an active lease on its drain
    labels_to_set: Labels | None = None
    young: bool = False  # within its boot deadline

    @property
    def stale(self) -> bool:
        """Whether it is to be replaced, and so no longer counts towards the target."""
        return self.replace_cause is not None

    @property
    def always_drained(self) -> bool:
        """Whether it is drained even in a pool whose draining is off."""
        return self.replace_cause in (ReplaceCause.RECYCLED, ReplaceCause.INTERRUPTED)

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.id

    @property
    def late(self) -> bool:
        """We saw it launch, and it was not a usable node by the boot deadline."""
        return self.state is State.STALLED or (self.state is State.ORPHAN and self.never_joined)

    @property
    def never_joined(self) -> bool:
        return self.absence is not None and self.absence.saw_launch

    @property
    def interrupted(self) -> bool:
        return self.replace_cause is ReplaceCause.INTERRUPTED

    @property
    def interrupted_and_empty(self) -> bool:
        """Such a node is of no use, so its removal is not charged to the budget."""
        return self.interrupted and self.node is not None and not self.node.load.tasks

    def is_evicted_under(self, policy: Policy) -> bool:
        """Whether draining it evicts its pods."""
        return (policy.draining.turned_on() if self.always_drained else policy.draining).mode is DrainMode.EVICT

    def age(self, now: float) -> float:
        return 0.0 if self.instance.launched is None else now - self.instance.launched


def is_startup(taint: Taint, policy: Policy) -> bool:
    key = taint.key
    return key.startswith(_STARTUP_TAINTS) or key.endswith("not-ready") or key in policy.startup_taints


def has_failed(node: Node) -> bool:
    """Whether it is down, rather than still starting. A starting node's Ready condition is as old as the node."""
    return node.outage == UNREACHABLE or (not node.ready and node.ready_changed - node.created >= CLOCK_SLACK_SECONDS)


def is_lasting(taint: Taint, policy: Policy) -> bool:
    """Whether a new node of the same group would keep this taint."""
    return not is_startup(taint, policy) and not taint.key.startswith(_TEMPORARY_TAINTS)


def members_of(
    group: Group, finder: NodeFinder, now: float, policy: Policy, memory: Memory, awaited: Set[str]
) -> list[Member]:
    """`awaited` names the extended resources that pending pods ask for."""
    members = []
    young_since, marks = now - policy.boot_deadline, memory.recycling.marks
    adjust, labels = memory.clock_step.adjust, NodeLabels(group, policy) if group.direct else None
    for instance in group.alive:
        node = finder.find(instance)
        young = instance.launched is None or adjust(instance.launched) > young_since
        if instance.launched is None and group.outdated and instance.id in memory.absences:
            # It launched before we first missed its node. Pods must not wait for it for ever.
            young = memory.absences[instance.id].since > young_since
        to_set = labels.to_set(instance, node) if labels and node else None
        if to_set and node and young:
            # It is about to get them. Otherwise the pods that it was launched for would get another node.
            node = structs.replace(node, labels={**node.labels, **to_set})
        absence = None
        if node is None:
            absence = memory.absences.get(instance.id) or _first_absence(instance, now, policy, memory)
            if absence.saw_launch and memory.clock_step.seconds > 0:
                young = absence.since > young_since  # our clock may still be ahead of the launch time
            state = State.BOOTING if young and not absence.had_joined else State.ORPHAN
        elif node.ready and not node.taints:
            state = State.SERVING
        else:
            state = _state_of(node, instance.id, young, policy, memory)
        if (
            young
            and node
            and state is State.SERVING
            and (
                (node.taints and _has_unusual_taint(node, instance.id, group, memory))
                or (awaited and _lacks_device(node, instance, group, memory, awaited))
            )
        ):
            state = State.STARTING
        cause = None
        if node and node.taints and node.interrupted:
            cause = ReplaceCause.INTERRUPTED
        elif instance.id in marks:
            cause = ReplaceCause.RECYCLED
        elif instance.stale or group.stale:
            cause = ReplaceCause.MARKED_STALE
        lease = lease_of(node) if node and state is State.DRAINING else None
        leased = lease is not None and lease.is_active(now + lease.renewed - adjust(lease.renewed))
        members.append(Member(instance, group.id, node, state, cause, absence, leased, to_set, young))
    return members


def _lacks_device(node: Node, instance: Instance, group: Group, memory: Memory, awaited: Set[str]) -> bool:
    """Whether the node has not yet advertised a device that its type has and that a pod waits for."""
    known = memory.groups.get(group.id, GroupMemory())
    promised = awaited_devices(group, instance.type, usable_templates(group, known))
    return any(not node.allocatable.get(name) for name in promised if name in awaited)


def _state_of(node: Node, instance_id: str, young: bool, policy: Policy, memory: Memory) -> State:
    if node.draining_since is not None:
        return State.DRAINING
    if node.interrupted:
        return State.INTERRUPTED
    if node.cordoned:
        return State.CORDONED
    if not node.load.tasks and (not node.ready or any(is_startup(taint, policy) for taint in node.taints)):
        if instance_id in memory.starting:
            return State.STARTING if young else State.STALLED
        return State.STARTING if young and instance_id not in memory.joined else State.UNREADY
    return State.SERVING if node.ready else State.UNREADY


def _has_unusual_taint(node: Node, instance_id: str, group: Group, memory: Memory) -> bool:
    """Whether a new, empty node has a taint that its group's earlier nodes did not keep."""
    known = memory.groups.get(group.id)
    if node.load.tasks or not known or not known.templates or known.recipe != group.recipe:
        return False
    new = instance_id in memory.starting or instance_id not in memory.joined
    usual = {taint for template in known.templates for taint in template.taints}
    return new and any(taint.effect != "PreferNoSchedule" and taint not in usual for taint in node.taints)


def _first_absence(instance: Instance, now: float, policy: Policy, memory: Memory) -> Absence:
    if instance.id in memory.joined:
        return Absence(now, had_joined=True)
    if memory.observed_at is None:
        return Absence(now)
    # After a long gap in our observations, it may have joined and run pods without our seeing it.
    earliest = max(memory.observed_at, now - policy.orphan_instance_uptime_threshold_seconds) - CLOCK_SLACK_SECONDS
    # Launch times come from the cloud's clock, which did not step forward with ours.
    earliest -= max(memory.clock_step.seconds, 0)
    return Absence(now, saw_launch=instance.launched is None or instance.launched >= earliest)
