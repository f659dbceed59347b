"""After the removals are chosen: skip the marked nodes that are stuck, and report each cause's progress."""

from collections.abc import Iterable

from msgspec import Struct, structs

from clusterman.core.disruption import Disruption, DueNode
from clusterman.core.memory import Recycling
from clusterman.core.migrations import Phase, Progress
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import count, duration, some
from clusterman.planner.blockers import Blocker, Scope
from clusterman.planner.pool.members import Member, State
from clusterman.planner.scale_down.recycling.causes import TRY_AGAIN_SECONDS, Cause
from clusterman.planner.scale_down.recycling.marking import Marking
from clusterman.planner.scale_down.recycling.report import due_nodes


class RecyclingReview(Struct, frozen=True):
    memory: Recycling
    reasons: tuple[Reason, ...] = ()
    migrations: tuple[Progress, ...] = ()
    due: tuple[DueNode, ...] = ()


def review_recycling(marking: Marking, kept: Iterable[tuple[Member, Blocker]]) -> RecyclingReview:
    if not marking.causes:
        return RecyclingReview(marking.memory, due=due_nodes(marking))
    policy, now, halt = marking.pool.policy, marking.pool.now, marking.halt
    marks, skipped = dict(marking.memory.marks), dict(marking.memory.passed_over)
    longest_wait = policy.recycling.patience_seconds or policy.boot_deadline
    arriving, stuck = marking.pool.in_state(State.BOOTING, State.STARTING), {}
    for member, blocker in kept:
        mark = marks.get(member.instance.id)
        # Somebody else has made it stale, so no mark counts its wait. Only a node on its way could still help it.
        if mark is None and member.stale and blocker.code is ReasonCode.NO_ROOM and not arriving:
            stuck[member.instance.id] = blocker.message
        if mark is None or blocker.scope is Scope.MOMENT or now - mark.since < longest_wait:
            continue
        message = f"{member.name} waited {duration(now - mark.since)}: {blocker.message}"
        if blocker.scope is Scope.POOL:
            halt = halt or message
        else:
            del marks[member.instance.id]
            skipped[member.instance.id] = now + TRY_AGAIN_SECONDS, message

    marking = structs.replace(marking, obstacles={**stuck, **marking.obstacles})
    reasons, migrations = [], []
    due = {member.instance.id for cause in marking.causes for member in cause.due}
    if messages := [message for instance, (_, message) in sorted(skipped.items()) if instance in due]:
        reasons.append(Reason(ReasonCode.RECYCLING_SKIPPED, f"{count(len(messages), 'node')} skipped; {messages[0]}"))
    for cause in marking.causes:
        halted = cause.failure or (halt if cause.due and not cause.dead else None)
        progress = _progress(marking, cause, halted)
        code = ReasonCode.RECYCLING if cause.code is ReasonCode.STALE else cause.code
        if halted:
            code = ReasonCode.RECYCLING_HALTED
        elif cause.kind is Disruption.REPAIR and any(_stays(marking, member) for member in cause.due):
            code = ReasonCode.REPAIR_BLOCKED
        reasons.append(Reason(code, f"{cause.why}: {progress.message}"))
        if cause.is_migration:
            migrations.append(progress)
    memory = structs.replace(marking.memory, marks=marks, passed_over=skipped)
    return RecyclingReview(memory, tuple(reasons), tuple(migrations), due_nodes(marking))


def _stays(marking: Marking, member: Member) -> bool:
    return member.instance.id in marking.obstacles and not member.drained_by_other


def _progress(marking: Marking, cause: Cause, halted: str | None) -> Progress:
    marked = [member.name for member in cause.due if member.instance.id in marking.memory.marks]
    blocked = [member for member in cause.due if member.instance.id in marking.obstacles]
    obstacles = [f"halted: {halted}"] if halted else []
    obstacles += [f"waiting: {cause.waits}"] if cause.waits and cause.due and not halted else []
    if blocked:
        others = f" ({count(len(blocked) - 1, 'other')} cannot be removed either)" if blocked[1:] else ""
        obstacles.append(f"{blocked[0].name} cannot be removed: {marking.obstacles[blocked[0].instance.id]}{others}")
    phase = Phase.FAILED if cause.failure else Phase.IN_PROGRESS if cause.due else Phase.COMPLETED
    left = f"{count(len(cause.due), 'node')} left" + (f", now {some(marked)}" if marked else "")
    unknown = [f"it is unknown for {count(cause.unknown, 'node')}"] if cause.unknown else []
    return Progress(cause.name, phase, len(cause.due), "; ".join([left, *obstacles, *unknown]), tuple(obstacles))
