"""What one cycle leaves for the next. This is a stored format: add fields with defaults, and change none."""

from collections.abc import Callable, Iterable, Mapping
from typing import Final

from msgspec import Struct, structs

from clusterman.core.clock_step import ClockStep
from clusterman.core.devices import Device
from clusterman.core.health import Unhealthy
from clusterman.core.launches import Launches, LaunchReport
from clusterman.core.nodes import NumaZone
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.pods import Port, Rejection
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import Consolidation
from clusterman.core.resources import Amounts
from clusterman.core.selectors import Labels, Taint

# How long the cloud may go on describing an instance as running after we asked it to terminate it.
TERMINATION_ECHO_SECONDS: Final = 120
LONGEST_DRAIN_BACKOFF_SECONDS: Final = 7 * 86_400
_REFUSAL_RETRY_SECONDS: Final = 600
_MAX_REFUSAL_RETRY_SECONDS: Final = 1800
_GROUP_FAILURES: Final = {
    (Action.RESIZE, Result.FAILED),
    (Action.LAUNCH, Result.FAILED),
    (Action.LAUNCH, Result.UNCONFIRMED),
}


class DaemonPod(Struct, frozen=True):
    namespace: str
    labels: Labels


class Template(Struct, frozen=True, omit_defaults=True):
    """The node that a new instance of one type is expected to become."""

    instance_type: str = ""
    weight: int = 1
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    allocatable: Amounts = {}
    unknown: tuple[str, ...] = ()  # resources assumed to be enough, because their amounts are unknown
    overhead: Amounts = {}  # of DaemonSet pods
    ports: tuple[Port, ...] = ()
    daemons: tuple[DaemonPod, ...] = ()
    numa_zones: tuple[NumaZone, ...] = ()
    devices: tuple[Device, ...] = ()
    zone_ids: Mapping[str, str] = {}  # by zone name


class Absence(Struct, frozen=True, omit_defaults=True):
    """An instance with no node."""

    since: float
    saw_launch: bool = False  # and never saw it join
    had_joined: bool = False


class Backoff(Struct, frozen=True, omit_defaults=True):
    since: float
    until: float
    strikes: int
    cause: str
    # Otherwise the group is only the last resort.
    forbids_growth: bool = False


class Surge(Struct, frozen=True):
    """Somebody else has raised a group's desired capacity, as EKS does before an upgrade."""

    weight: int
    since: float


class GroupMemory(Struct, frozen=True, omit_defaults=True):
    recipe: str = ""
    templates: tuple[Template, ...] = ()
    grown_at: float | None = None
    unfilled_since: float | None = None
    fulfilled: int = 0
    backoff: Backoff | None = None
    # Instances that we protected from scale-in in order to change the desired capacity, and when.
    shielded: tuple[str, ...] = ()
    shielded_at: float = 0.0
    target: int | None = None
    unavailable: Mapping[str, Backoff] = {}  # offerings that failed to launch, by key
    desired: int | None = None  # the most that the desired capacity can be, unless somebody else raises it
    surge: Surge | None = None
    booting: tuple[str, ...] = ()  # in a direct group: instances that we saw launch, and that have no node yet


class DrainHistory(Struct, frozen=True):
    """The drains that were begun on a node with pods. The node is still there, so they gained nothing."""

    attempts: int
    last_at: float
    live_pods: int = 0  # running or pending, when the last one began


class Evicted(Struct, frozen=True, omit_defaults=True):
    """A workload whose pods we have evicted."""

    last_at: float
    refusals: int = 0  # drains after which the scheduler did not place its pod where we expected
    refused_at: float = 0.0


class Trial(Struct, frozen=True, omit_defaults=True):
    """A pending pod that the scheduler may refuse for a reason that we do not model."""

    fits_since: float | None = None
    refused_through: float | None = None  # nodes created up to this time are no use to it
    futile_at: float | None = None


class Mark(Struct, frozen=True):
    """Recycling has made this instance stale."""

    since: float
    cause: str  # its campaign
    why: str
    in_kind: bool = True  # its own group can supply the replacement
    code: str = ReasonCode.STALE  # of its removal


class Campaign(Struct, frozen=True, omit_defaults=True):
    """One cause of recycling, such as a migration, from its first mark on."""

    since: float
    failed_drains: int = 0
    failed_at: float = 0.0
    failure: str | None = None  # why a migration has failed, kept in case its status cannot be written


class Recycling(Struct, frozen=True, omit_defaults=True):
    marks: Mapping[str, Mark] = {}
    campaigns: Mapping[str, Campaign] = {}
    passed_over: Mapping[str, tuple[float, str]] = {}  # instances: until when, and why

    def after_failure(self, outcome: Outcome) -> "Recycling":
        mark = self.marks.get(outcome.subject)
        if mark is None or (campaign := self.campaigns.get(mark.cause)) is None:
            return self
        campaign = structs.replace(campaign, failed_drains=campaign.failed_drains + 1, failed_at=outcome.time)
        return structs.replace(self, campaigns={**self.campaigns, mark.cause: campaign})


class Memory(Struct, frozen=True, omit_defaults=True):
    observed_at: float | None = None
    joined: frozenset[str] = frozenset()
    absences: Mapping[str, Absence] = {}
    starting: frozenset[str] = frozenset()  # joined, and never yet able to take a pod
    leaving: frozenset[str] = frozenset()  # our own removals, which do not count as lost nodes
    ended: Mapping[str, float] = {}  # instances that we terminated, and when
    drain_backoffs: Mapping[str, float] = {}
    peaks: tuple[tuple[float, float], ...] = ()  # (time, wanted), falling
    added: int = 0  # weight, since this period began
    groups: Mapping[str, GroupMemory] = {}
    trials: Mapping[str, Trial] = {}
    rejections: tuple[Rejection, ...] = ()
    recycling: Recycling = Recycling()
    afforded: int | None = None  # the target, minus what it has gained while above max_hourly_cost
    drains: Mapping[str, DrainHistory] = {}  # by instance id
    evicted: Mapping[str, Evicted] = {}  # by `namespace/owner`
    refusals: Mapping[str, Backoff] = {}  # groups whose latest request to terminate was refused
    stuck_taints: frozenset[str] = frozenset()  # instances whose drain taint we failed to remove
    clock_step: ClockStep = ClockStep()
    consolidation: Consolidation = Consolidation()
    launches: Launches = Launches()
    served: frozenset[int] = frozenset()  # among several pools: checksums of the pending pods that this one serves
    unhealthy: Mapping[str, Unhealthy] = {}  # by instance id
    cluster_usage: Mapping[str, float] = {}  # among several pools: what this one uses of each cluster limit

    def just_ended(self, instance_id: str, now: float) -> bool:
        return instance_id in self.ended and now - self.ended[instance_id] < TERMINATION_ECHO_SECONDS

    def drain_backoff_seconds(self, instance_id: str, policy: Policy) -> float:
        history = self.drains.get(instance_id)
        return doubled_backoff(history.attempts if history else 1, policy)

    def after(self, outcomes: Iterable[Outcome], policy: Policy) -> "Memory":
        """This memory, updated with the outcomes of the actions."""
        ended, backoffs, groups = dict(self.ended), dict(self.drain_backoffs), dict(self.groups)
        recycling, refusals, stuck_taints = self.recycling, dict(self.refusals), self.stuck_taints
        launches, added = {each.launch.token: each for each in self.launches.open}, self.added
        for outcome in outcomes:
            if (report := outcome.launch) and outcome.result is not Result.UNCONFIRMED:
                groups[outcome.subject] = _avoiding(groups.get(outcome.subject, GroupMemory()), report, outcome.time)
                if (sent := launches.get(report.token)) and sent.unlisted is None:
                    replied = report.instances or report.unavailable
                    launches[report.token] = (
                        sent.answered(report, outcome.time) if replied else sent.refused(outcome.time)
                    )
                    if launches[report.token].unlisted is not None:
                        # What did not launch must not use up max_weight_to_add, or the next offering would wait.
                        added = max(added - sent.launch.count + len(report.instances), 0)
            if outcome.action is Action.REMOVE:
                if outcome.result in (Result.DONE, Result.UNCONFIRMED):
                    ended[outcome.subject] = outcome.time
                elif outcome.result is not Result.CALLED_OFF:
                    backoffs[outcome.subject] = outcome.time + self.drain_backoff_seconds(outcome.subject, policy)
                    recycling = recycling.after_failure(outcome) if outcome.failed else recycling
                if outcome.accepted_by:
                    refusals.pop(outcome.accepted_by, None)
                elif outcome.refused_by:
                    refusal = refusals[outcome.refused_by] = _after_refusal(refusals.get(outcome.refused_by), outcome)
                    # The cause may be this one instance, so another empty node is tried first, if there is one.
                    backoffs[outcome.subject] = refusal.until + _REFUSAL_RETRY_SECONDS
            elif outcome.action is Action.WITHDRAW and outcome.failed:
                stuck_taints |= {outcome.subject}
            elif (outcome.action, outcome.result) in _GROUP_FAILURES:
                group = groups.get(outcome.subject, GroupMemory())
                if group.backoff is None or group.backoff.until <= outcome.time:
                    backoff = back_off(group.backoff, outcome.time, outcome.message, policy)
                    groups[outcome.subject] = structs.replace(group, backoff=backoff)
        return structs.replace(
            self,
            ended=ended,
            drain_backoffs=backoffs,
            groups=groups,
            recycling=recycling,
            refusals=refusals,
            stuck_taints=stuck_taints,
            launches=Launches(tuple(launches.values()), self.launches.tokens),
            added=added,
        )

    def after_clock_step(self, seconds: float, now: float) -> "Memory":
        """This memory on a wall clock that has jumped by `seconds`. Every wait keeps the time that it had left."""
        shifted = self.with_times(past=lambda time: time + seconds, future=lambda time: time + seconds)
        return structs.replace(shifted, clock_step=self.clock_step.plus(seconds, now))

    def with_times(self, past: Callable[[float], float], future: Callable[[float], float]) -> "Memory":
        """Converts each time that was read from our clock. `past` is for events, and `future` for ends of waits."""
        replace = structs.replace

        def optional(time: float | None) -> float | None:
            return None if time is None else past(time)

        def moved(backoff: Backoff) -> Backoff:
            return replace(backoff, since=past(backoff.since), until=future(backoff.until))

        def group_with_times(group: GroupMemory) -> GroupMemory:
            return replace(
                group,
                grown_at=optional(group.grown_at),
                unfilled_since=optional(group.unfilled_since),
                backoff=group.backoff and moved(group.backoff),
                surge=group.surge and replace(group.surge, since=past(group.surge.since)),
                shielded_at=group.shielded_at and past(group.shielded_at),
                unavailable={key: moved(backoff) for key, backoff in group.unavailable.items()},
            )

        recycling = Recycling(
            {key: replace(mark, since=past(mark.since)) for key, mark in self.recycling.marks.items()},
            {
                key: replace(
                    campaign, since=past(campaign.since), failed_at=campaign.failed_at and past(campaign.failed_at)
                )
                for key, campaign in self.recycling.campaigns.items()
            },
            {key: (future(until), why) for key, (until, why) in self.recycling.passed_over.items()},
        )
        return replace(
            self,
            observed_at=optional(self.observed_at),
            absences={key: replace(absence, since=past(absence.since)) for key, absence in self.absences.items()},
            ended={key: past(time) for key, time in self.ended.items()},
            drain_backoffs={key: future(until) for key, until in self.drain_backoffs.items()},
            peaks=tuple((past(time), wanted) for time, wanted in self.peaks),
            groups={key: group_with_times(group) for key, group in self.groups.items()},
            trials={
                key: replace(trial, fits_since=optional(trial.fits_since), futile_at=optional(trial.futile_at))
                for key, trial in self.trials.items()
            },
            recycling=recycling,
            consolidation=self.consolidation.with_times(past, future),
            launches=self.launches.with_times(past, future),
            drains={key: replace(history, last_at=past(history.last_at)) for key, history in self.drains.items()},
            evicted={
                key: replace(each, last_at=past(each.last_at), refused_at=each.refused_at and past(each.refused_at))
                for key, each in self.evicted.items()
            },
            refusals={key: moved(refusal) for key, refusal in self.refusals.items()},
        )


def doubled_backoff(attempts: int, policy: Policy) -> float:
    """The seconds to wait after this many drains that gained nothing."""
    first = policy.draining.backoff_seconds
    return max(min(first * 2.0 ** min(attempts - 1, 30), LONGEST_DRAIN_BACKOFF_SECONDS), first)


def _avoiding(group: GroupMemory, report: LaunchReport, now: float) -> GroupMemory:
    failed = {each.key: Backoff(now, now + each.seconds, 1, each.cause) for each in report.unavailable}
    return structs.replace(group, unavailable={**group.unavailable, **failed})


def _after_refusal(last: Backoff | None, outcome: Outcome) -> Backoff:
    if last and outcome.time < last.until:
        return last  # another drain of the same plan
    strikes = last.strikes + 1 if last else 1
    wait = min(_REFUSAL_RETRY_SECONDS * strikes, _MAX_REFUSAL_RETRY_SECONDS)
    return Backoff(outcome.time, outcome.time + wait, strikes, outcome.message)


def back_off(last: Backoff | None, now: float, cause: str, policy: Policy, *, forbid: bool = False) -> Backoff:
    strikes = last.strikes + 1 if last else 1
    return Backoff(now, now + policy.launch_backoff_seconds * min(2 ** min(strikes - 1, 3), 6), strikes, cause, forbid)
