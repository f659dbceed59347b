"""Instances matched to nodes, and the state that each pair is in."""

from enum import StrEnum
from typing import Final

from msgspec import Struct

from clusterman.core.groups import Group, Instance
from clusterman.core.matching import CLOCK_SLACK_SECONDS, NodeFinder
from clusterman.core.memory import Absence, Memory
from clusterman.core.nodes import CORDON_TAINT, DRAIN_TAINT, INTERRUPTED_TAINT, Node
from clusterman.core.policy import Policy
from clusterman.core.selectors import Taint

_STARTUP_TAINTS: Final = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_PASSING_TAINTS: Final = (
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


class Member(Struct, gc=False):
    instance: Instance
    group: str
    node: Node | None
    state: State
    stale: bool
    absence: Absence | None = None
    outgoing: bool = False  # stale through recycling or an interruption

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.instance.id

    @property
    def late(self) -> bool:
        """Launched under our eyes, and of no use by the boot deadline."""
        return self.state is State.STALLED or (self.state is State.ORPHAN and self.never_joined)

    @property
    def never_joined(self) -> bool:
        return self.absence is not None and self.absence.saw_launch

    @property
    def interrupted(self) -> bool:
        return self.outgoing and self.node is not None and self.node.interrupted

    @property
    def vacated(self) -> bool:
        """Of no more use to anyone, so its removal takes nothing from the budget."""
        return self.interrupted and self.node is not None and not self.node.load.tasks

    def age(self, now: float) -> float:
        return 0.0 if self.instance.launched is None else now - self.instance.launched


def is_startup(taint: Taint, policy: Policy) -> bool:
    key = taint.key
    return key.startswith(_STARTUP_TAINTS) or key.endswith("not-ready") or key in policy.startup_taints


def is_lasting(taint: Taint, policy: Policy) -> bool:
    """Whether a new node of the same group would keep this taint."""
    return not is_startup(taint, policy) and not taint.key.startswith(_PASSING_TAINTS)


def enrol(group: Group, finder: NodeFinder, now: float, policy: Policy, memory: Memory) -> list[Member]:
    members = []
    young_since, marks = now - policy.boot_deadline, memory.recycling.marks
    for instance in group.alive:
        node = finder.find(instance)
        young = instance.launched is None or instance.launched > young_since
        absence = None
        if node is None:
            absence = memory.absences.get(instance.id) or _first_absence(instance, now, policy, memory)
            state = State.BOOTING if young and not absence.had_joined else State.ORPHAN
        elif node.ready and not node.taints:
            state = State.SERVING
        else:
            state = _state_of(node, instance.id, young, policy, memory)
        if (
            state is State.SERVING
            and node
            and node.taints
            and young
            and _sheds_taints(node, instance.id, group, memory)
        ):
            state = State.STARTING
        outgoing = instance.id in marks or bool(node and node.taints and node.interrupted)
        members.append(
            Member(instance, group.id, node, state, outgoing or instance.stale or group.stale, absence, outgoing)
        )
    return members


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


def _sheds_taints(node: Node, instance_id: str, group: Group, memory: Memory) -> bool:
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
    # After a long gap in our observations, it may have joined and done a day's work unseen.
    earliest = max(memory.observed_at, now - policy.orphan_instance_uptime_threshold_seconds) - CLOCK_SLACK_SECONDS
    return Absence(now, saw_launch=instance.launched is None or instance.launched >= earliest)
