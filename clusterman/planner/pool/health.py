"""Which nodes are unhealthy, and whether the cause lies in those nodes or in something that they share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.health import UNREACHABLE, Unhealthy
from clusterman.core.memory import Memory
from clusterman.core.nodes import Node
from clusterman.core.policy import Policy, RepairPolicy
from clusterman.core.selectors import ZONE_LABELS
from clusterman.core.snapshot import Snapshot
from clusterman.core.wording import count, duration, some
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member, State, has_failed

# No more than this counts of the time between two cycles, because a long gap may be a step of the clock.
_LONGEST_GAP_SECONDS: Final = 600


class Patient(Struct, frozen=True):
    member: Member
    node: Node
    record: Unhealthy
    left: float | None  # seconds until it is replaced; None if it never is
    dead: bool = False  # unreachable for so long that its pods can never finish
    obstacle: str | None = None  # what alone keeps it from counting as dead

    @property
    def due(self) -> bool:
        return self.left is not None and self.left <= 0

    def __str__(self) -> str:
        verb = "been" if self.record.problem == self.node.outage else "had"
        return f"it has {verb} {self.record.problem} for {duration(self.record.seconds)}"


class Health(Struct, frozen=True):
    patients: Mapping[str, Patient] = {}  # by instance id
    halt: str | None = None  # why no node is replaced
    failing_zones: tuple[str, ...] = ()

    def given_up(self, member: Member) -> str | None:
        """Its node's outage, if nobody waits any more for its kubelet to confirm that a pod has ended."""
        patient = self.patients.get(member.instance.id)
        return patient.node.outage if patient and patient.due else None


def assess_health(groups: Sequence[GroupState], snapshot: Snapshot, settings: Policy, memory: Memory) -> Health:
    policy, young_since = settings.repair, snapshot.now - settings.boot_deadline
    watches_all = policy.enabled and policy.conditions
    found = [
        (member, member.node, *problem)
        for group in groups
        for member in (group.members if watches_all else group.not_serving)
        if member.node and not _is_starting(member, member.node, young_since)
        if (problem := _worst_problem(member, member.node, snapshot, policy, memory))
    ]
    if not found:
        return Health()
    zones = _failing_zones([member for member, node, _, _ in found if not node.ready], groups, snapshot.cluster.nodes)
    halt = _why_many(len(found), zones, groups, snapshot.cluster.nodes, policy)
    # The pool grows while nodes are down, and that must not make them look few.
    still_down = sum(record.together for _, _, record, _ in found)
    many = halt is not None
    if not halt and still_down > 1:
        halt = f"{still_down} nodes that failed together are still unhealthy"
    patients = {}
    for member, node, record, after in found:
        if halt:
            record = structs.replace(record, excused=record.seconds, together=record.together or many)
        patients[member.instance.id] = _patient(member, node, record, None if halt else after, policy, snapshot.now)
    return Health(patients, halt, zones)


def _patient(
    member: Member, node: Node, record: Unhealthy, after: float | None, policy: RepairPolicy, now: float
) -> Patient:
    """`after` is None during a halt."""
    if after is None:
        return Patient(member, node, record, None)
    waited = record.seconds - record.excused
    left = after - waited if policy.enabled else None
    if record.problem != UNREACHABLE or waited < policy.dead_after_seconds:
        return Patient(member, node, record, left)
    # A node that is only cut off from the API server still runs its pods.
    for pod in node.load.tasks:
        if not pod.is_overdue(now):
            state = "is still in its grace period" if pod.terminating else "is not deleted"
            return Patient(member, node, record, left, obstacle=f"pod {pod.key} {state}, and may be running")
        if pod.protection and not policy.enabled:
            return Patient(member, node, record, left, obstacle=f"pod {pod.key} {pod.protection}, and may be running")
    return Patient(member, node, record, 0, dead=True)


def _is_starting(member: Member, node: Node, young_since: float) -> bool:
    """A pod that tolerates every taint can be on a node that has never been ready."""
    if member.state in (State.STARTING, State.STALLED):
        return True
    return not node.ready and node.created > young_since and not has_failed(node)


def _worst_problem(
    member: Member, node: Node, snapshot: Snapshot, policy: RepairPolicy, memory: Memory
) -> tuple[Unhealthy, float] | None:
    """The problem, and after how many seconds repair acts on it."""
    problems = list(_problems(node, policy))
    if not problems or memory.just_ended(member.instance.id, snapshot.now):
        return None
    problem, changed, after = min(problems, key=lambda each: each[1] + each[2])
    if memory.observed_at is None:
        return Unhealthy(problem, changed, max(snapshot.now - changed, 0) if changed else 0), after
    known = memory.unhealthy.get(member.instance.id)
    if known is None or (known.problem, known.changed) != (problem, changed):
        return Unhealthy(problem, changed, together=known is not None and known.together), after
    gap = 0 if snapshot.cluster.doubts else min(max(snapshot.now - memory.observed_at, 0), _LONGEST_GAP_SECONDS)
    return structs.replace(known, seconds=known.seconds + gap), after


def _problems(node: Node, policy: RepairPolicy) -> Iterator[tuple[str, float, float]]:
    if outage := node.outage:
        yield outage, node.ready_changed, policy.after_seconds
        return
    for bad in policy.conditions if policy.enabled else ():
        for each in node.conditions:
            if (each.type, each.status) == (bad.type, bad.status):
                yield f"{each.type}={each.status}", each.changed, bad.after_seconds


def _why_many(
    unhealthy: int, zones: Sequence[str], groups: Sequence[GroupState], cluster: Sequence[Node], policy: RepairPolicy
) -> str | None:
    if zones:
        return f"most nodes in {some(zones)} are not ready"
    size = sum(member.node is not None for group in groups for member in group.members)
    if unhealthy > max(policy.max_unhealthy.of(size), 1):
        return f"{unhealthy} of {size} nodes are unhealthy, more than repair.max_unhealthy ({policy.max_unhealthy})"
    if _most(unreachable := sum(node.outage == UNREACHABLE for node in cluster), len(cluster)):
        return f"{unreachable} of the cluster's {count(len(cluster), 'node')} are unreachable"
    return None


def _failing_zones(down: Sequence[Member], groups: Sequence[GroupState], cluster: Sequence[Node]) -> tuple[str, ...]:
    """New nodes and other pools' nodes count only if unreachable, because any node starts as not ready."""
    ours = {member.name: member.instance.zone for group in groups for member in group.members if member.node}
    known = {member.name for member in down}
    failed, total = Counter[str](), Counter[str]()
    for node in cluster if down else ():
        zone = ours.get(node.name) or node.labels.get(ZONE_LABELS[0], "")
        is_down = node.name in known or node.outage == UNREACHABLE
        failed[zone] += is_down
        total[zone] += is_down or node.ready
    return tuple(sorted(zone for zone in {ours[name] for name in known} if zone and _most(failed[zone], total[zone])))


def _most(failed: int, total: int) -> bool:
    return failed > 1 and 2 * failed > total
