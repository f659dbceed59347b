"""Marking old or outdated nodes stale, a few at a time. The planner then replaces them as it would any stale node."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.memory import Campaign, Mark, Recycling
from clusterman.core.migrations import OPEN, Migration, Phase, Progress
from clusterman.core.plan import Reason, Verdict
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import matches
from clusterman.core.wording import count, duration, some
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.safety import Safety

MAX_UPTIME: Final = "max_uptime"  # stands where a migration's name would
_TRY_AGAIN_SECONDS: Final = 3600
# These are about the pool, so another node would fare no better.
_POOL_WIDE: Final = (ReasonCode.STILL_NEEDED, ReasonCode.DOUBT, ReasonCode.GROUP_BUSY)
_PASSING: Final = (ReasonCode.WEIGHT_BUDGET, ReasonCode.ENDING, ReasonCode.AWAITED)


class _Cause(Struct, frozen=True):
    name: str
    why: str
    due: list[Member]
    failure: str | None = None
    unknown: int = 0  # nodes that do not tell whether they meet the condition
    in_kind: bool = True

    def mark(self, since: float) -> Mark:
        return Mark(since, self.name, self.why, self.in_kind)


class Recycler:
    def __init__(self, survey: PoolState, *, may_mark: bool, doubted: bool) -> None:
        """`survey` becomes that of the pool with this cycle's marks. In doubt, they stay as they were."""
        self.survey, self._now, self._policy = survey, survey.now, survey.policy.recycling
        self._state = survey.memory.recycling
        self._causes: list[_Cause] = []
        self._obstacles: dict[str, str] = {}
        self._held: str | None = None
        self.reasons: list[Reason] = []
        self.progress: list[Progress] = []
        migrations = [each for each in survey.snapshot.cluster.migrations if each.phase in OPEN]
        if doubted or not (migrations or self._policy.max_uptime_seconds or self._state != Recycling()):
            return
        members = [m for m in survey.members() if m.node and not survey.memory.just_ended(m.instance.id, self._now)]
        self._causes = [self._migration(m, members) for m in sorted(migrations, key=lambda m: (m.created, m.name))]
        self._causes += self._uptime(members)
        before = self._state.marks.keys()
        self._mark(sum(member.instance.id not in before for member in members), may_mark=may_mark)
        if self._state.marks.keys() != before:
            self.survey = PoolState(
                survey.snapshot, survey.policy, structs.replace(survey.memory, recycling=self._state)
            )

    def review(self, kept: Iterable[Verdict]) -> Recycling:
        """Report, given what the planner made of the marks, and give what the next cycle must remember."""
        if not self._causes:
            return self._state
        marks, passed_over = dict(self._state.marks), dict(self._state.passed_over)
        patience = self._policy.patience_seconds or self.survey.policy.boot_deadline
        for verdict in kept:
            mark = marks.get(verdict.instance_id)
            if mark is None or verdict.reason.code in _PASSING or self._now - mark.since < patience:
                continue
            story = f"{verdict.node} waited {duration(self._now - mark.since)}: {verdict.reason.message}"
            if verdict.reason.code in _POOL_WIDE:
                self._held = self._held or story
            else:
                del marks[verdict.instance_id]
                passed_over[verdict.instance_id] = self._now + _TRY_AGAIN_SECONDS, story
        due = {member.instance.id for cause in self._causes for member in cause.due}
        if stories := [story for instance, (_, story) in sorted(passed_over.items()) if instance in due]:
            self.reasons.append(
                Reason(ReasonCode.RECYCLING_SKIPPED, f"{count(len(stories), 'node')} passed over; {stories[0]}")
            )
        for cause in self._causes:
            self._report(cause)
        return structs.replace(self._state, marks=marks, passed_over=passed_over)

    def _migration(self, migration: Migration, members: Sequence[Member]) -> _Cause:
        name, why = migration.name, f"migration {migration.name} wants {migration.condition}"
        if migration.fault:
            return _Cause(name, why, [], migration.fault)
        verdicts = judge(migration, members)
        due = [member for member, holds in verdicts if holds is False]
        failure = None
        if campaign := self._state.campaigns.get(name):
            newest, holds = max(verdicts, key=lambda entry: entry[0].instance.launched or 0, default=(None, None))
            # EC2's launch times are in whole seconds.
            if newest and holds is False and (newest.instance.launched or 0) >= int(campaign.since):
                failure = (
                    f"the new node {newest.name} has {_trait_of(newest, migration)} too; "
                    f"change what {newest.group} launches, and migrate again"
                )
            failure = campaign.failure or failure or self._too_many_failures(campaign)
        return _Cause(
            name,
            why,
            due,
            failure,
            sum(holds is None for _, holds in verdicts),
            migration.condition.trait != "instance_type",
        )

    def _uptime(self, members: Sequence[Member]) -> Iterator[_Cause]:
        limit, campaign = self._policy.max_uptime_seconds, self._state.campaigns.get(MAX_UPTIME)
        if limit and (due := [member for member in members if member.age(self._now) > limit]):
            failure = self._too_many_failures(campaign) if campaign else None
            yield _Cause(MAX_UPTIME, f"max_uptime is {duration(limit)}", due, failure)

    def _too_many_failures(self, campaign: Campaign) -> str | None:
        allowed = self._policy.allowed_failed_drains
        if campaign.failed_drains <= allowed:
            return None
        return f"{count(campaign.failed_drains, 'drain')} failed, and allowed_failed_drains is {allowed}"

    def _mark(self, nodes: int, *, may_mark: bool) -> None:
        state, now, safety = self._state, self._now, Safety(self.survey)
        passed_over = {instance: entry for instance, entry in state.passed_over.items() if entry[0] > now}
        campaigns = {
            c.name: structs.replace(state.campaigns[c.name], failure=c.failure)
            for c in self._causes
            if c.name in state.campaigns
        }
        if MAX_UPTIME in campaigns and now - campaigns[MAX_UPTIME].failed_at >= _TRY_AGAIN_SECONDS:
            del campaigns[MAX_UPTIME]  # it has no end, so its failures lapse
        # The cloud may go on listing an ended instance, which must stay stale or it would count as capacity.
        marks = {i: mark for i, mark in state.marks.items() if self.survey.memory.just_ended(i, now)}
        room = self._policy.at_once(nodes) + len(marks)
        waiting = []
        for cause in self._causes:
            for member in () if cause.failure else sorted(cause.due, key=self._precedence):
                instance = member.instance.id
                mark = state.marks.get(instance)
                retry_at = passed_over[instance][0] if instance in passed_over else None
                if obstacle := self._obstacle(member, safety, retry_at, marked=mark is not None):
                    self._obstacles[instance] = obstacle
                elif mark:
                    marks.setdefault(instance, cause.mark(mark.since))
                elif not member.stale and member.state in (State.SERVING, State.UNREADY):
                    waiting.append((cause, member))
        self._held = self._unhealthy()
        for cause, member in waiting if may_mark and not self._held else ():
            if len(marks) < room and member.instance.id not in marks:
                marks[member.instance.id] = cause.mark(now)
        for mark in marks.values():
            campaigns.setdefault(mark.cause, Campaign(now))
        self._state = Recycling(marks, campaigns, passed_over)

    def _obstacle(self, member: Member, safety: Safety, retry_at: float | None, *, marked: bool) -> str | None:
        """Why a replacement bought for this node would be wasted."""
        refusal = safety.forbids(member) or safety.over_weight(member)
        if refusal and not (marked and refusal.code in (*_POOL_WIDE, *_PASSING, ReasonCode.HEADROOM)):
            return refusal.message
        if retry_at:
            return f"it could not be drained, and is tried again in {duration(retry_at - self._now)}"
        refusal = None if member.state is State.DRAINING else safety.over_tasks(member)
        return refusal.message if refusal else None

    def _unhealthy(self) -> str | None:
        supplies = self.survey.groups.values()
        for supply in supplies:
            if supply.failing_to_join:
                return f"in {supply.id}, {supply.failing_to_join}"
        if all(supply.last_resort or supply.cannot_grow for supply in supplies):
            return "no group is delivering new nodes"
        return None

    def _precedence(self, member: Member) -> tuple[object, ...]:
        order, instance = self._policy.precedence, member.instance
        tasks = len(member.node.load.tasks) if member.node and order == "lowest_task_count" else 0
        return tasks, instance.zone if order == "az_name_alphabetical" else "", -member.age(self._now), instance.id

    def _report(self, cause: _Cause) -> None:
        marked = [member.name for member in cause.due if member.instance.id in self._state.marks]
        blocked = [member for member in cause.due if member.instance.id in self._obstacles]
        halt = cause.failure or (self._held if cause.due else None)
        obstacles = [f"halted: {halt}"] if halt else []
        if blocked:
            others = f" ({count(len(blocked) - 1, 'other')} cannot go either)" if blocked[1:] else ""
            obstacles.append(f"{blocked[0].name} cannot go: {self._obstacles[blocked[0].instance.id]}{others}")
        phase = Phase.FAILED if cause.failure else Phase.IN_PROGRESS if cause.due else Phase.COMPLETED
        news = f"{count(len(cause.due), 'node')} left" + (f", now {some(marked)}" if marked else "")
        unknown = [f"it is unknown for {count(cause.unknown, 'node')}"] if cause.unknown else []
        message = "; ".join([news, *obstacles, *unknown])
        self.reasons.append(
            Reason(ReasonCode.RECYCLING_HALTED if halt else ReasonCode.RECYCLING, f"{cause.why}: {message}")
        )
        if cause.name != MAX_UPTIME:
            self.progress.append(Progress(cause.name, phase, len(cause.due), message, tuple(obstacles)))


def judge(migration: Migration, members: Iterable[Member]) -> list[tuple[Member, bool | None]]:
    """The nodes that it selects, and whether each meets its condition."""
    chosen = (member for member in members if member.node and matches(migration.selector, member.node.labels))
    return [(member, migration.condition.holds(_trait_of(member, migration))) for member in chosen]


def _trait_of(member: Member, migration: Migration) -> str:
    node, instance = member.node, member.instance
    if migration.condition.trait == "uptime":
        # As of the request, or a slow migration would come round to its own replacements.
        return "" if instance.launched is None else str(migration.created - instance.launched)
    if node is None or migration.condition.trait == "instance_type":
        return instance.type
    return node.kernel if migration.condition.trait == "kernel" else node.os_image
