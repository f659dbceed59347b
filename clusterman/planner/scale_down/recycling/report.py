"""What a decision says about nodes that are unhealthy, drifted or due for recycling."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from clusterman.core.disruption import Disruption, DisruptionReport, DueNode
from clusterman.core.memory import Recycling
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Replacement
from clusterman.core.wording import count, duration, some
from clusterman.planner.pool.disruptions import charged_marks, max_nodes, nodes_in
from clusterman.planner.pool.health import Patient
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.recycling.causes import Cause
from clusterman.planner.scale_down.recycling.marking import Marking, mark_for_recycling

_MOST_NODES: Final = 10  # in a record
_IN_DOUBT: Final = "it waits until the cluster can be read"


def due_nodes(marking: Marking) -> tuple[DueNode, ...]:
    """Each node once for each kind of cause. Those that are being replaced come first."""
    pool, marks = marking.pool, marking.memory.marks
    found: dict[tuple[str, Disruption], DueNode] = {}

    def add(member: Member, kind: Disruption, code: ReasonCode, message: str) -> None:
        instance = member.instance.id
        found.setdefault((instance, kind), DueNode(instance, member.name, kind, instance in marks, code, message))

    for cause in marking.causes:
        code = ReasonCode.RECYCLING if cause.code is ReasonCode.STALE else cause.code
        for member in cause.due:
            why = cause.details.get(member.instance.id, cause.why)
            add(member, cause.kind, code, f"{why}; {_prospect(marking, cause, member)}")
    for patient in pool.health.patients.values():
        add(patient.member, Disruption.REPAIR, ReasonCode.UNHEALTHY, f"{patient}; {_patience(pool, patient)}")
    for group in pool.groups.values():
        for member in group.members if group.cloud.drifted else ():
            if member.instance.drift and member.node and not pool.memory.just_ended(member.instance.id, pool.now):
                stays = group.cloud.upgrading or (_IN_DOUBT if pool.policy.drift.enabled else "drift.enabled is false")
                add(member, Disruption.DRIFT, ReasonCode.DRIFTED, f"{member.instance.drift}; {stays}")
    order = list(Disruption)
    return tuple(sorted(found.values(), key=lambda node: (not node.replacing, order.index(Disruption(node.cause)))))


def due_now(pool: PoolState) -> tuple[DueNode, ...]:
    """With the marks that the last cycle left."""
    return due_nodes(mark_for_recycling(pool, may_mark=False))


def disruption_report(
    pool: PoolState, memory: Recycling, due: Sequence[DueNode], replacement: Replacement | None
) -> DisruptionReport:
    policy = pool.policy.disruption
    closed = {str(cause): policy.closed_until(cause, pool.now) for cause in Disruption} if policy.windows else {}
    return DisruptionReport(
        due=dict(Counter(str(node.cause) for node in due)) if due else {},
        nodes=tuple(due[:_MOST_NODES]),
        replacing=charged_marks(pool, memory.marks) + nodes_in(pool, replacement),
        max_nodes=max_nodes(pool),
        closed_until={cause: until for cause, until in closed.items() if until is not None},
        failing_zones=pool.health.failing_zones,
    )


def health_notes(pool: PoolState) -> Iterator[Reason]:
    health, policy = pool.health, pool.policy.repair
    patients = health.patients.values()
    if health.halt and (policy.enabled or any(each.record.seconds >= policy.dead_after_seconds for each in patients)):
        names = some(sorted(each.member.name for each in patients))
        message = f"no node is replaced, because {health.halt} ({names}); look for a cause that they share"
        yield Reason(ReasonCode.REPAIR_HALTED, message)
    if pool.avoided_zones:
        yield Reason(
            ReasonCode.ZONE_AVOIDED, f"launches avoid {some(pool.avoided_zones)}, where most nodes are not ready"
        )
    if stuck := [each for each in patients if each.obstacle and each.left is None]:
        more = f" ({count(len(stuck) - 1, 'other')} too)" if stuck[1:] else ""
        message = f"{stuck[0].member.name} stays{more}: {stuck[0]}, but {stuck[0].obstacle}"
        yield Reason(ReasonCode.REPAIR_BLOCKED, message)


def _prospect(marking: Marking, cause: Cause, member: Member) -> str:
    if member.instance.id in marking.memory.marks or member.stale:
        return "it is being replaced"
    if obstacle := cause.failure or marking.obstacles.get(member.instance.id):
        return f"it stays: {obstacle}"
    return f"it waits: {cause.waits or marking.halt}" if cause.waits or marking.halt else "it waits for its turn"


def _patience(pool: PoolState, patient: Patient) -> str:
    if pool.health.halt:
        return f"it stays, because {pool.health.halt}"
    if patient.left is None:
        return f"it stays, because {patient.obstacle or 'repair.enabled is false'}"
    return _IN_DOUBT if patient.due else f"it is replaced in {duration(patient.left)} unless it recovers"
