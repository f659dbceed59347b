"""What one cycle leaves for the next. This is a stored format: add fields with defaults, and change none."""

from collections.abc import Iterable, Mapping
from typing import Final

from msgspec import Struct, structs

from clusterman.core.nodes import NumaZone
from clusterman.core.plan import Action, Outcome, Result
from clusterman.core.pods import Port, Rejection
from clusterman.core.policy import Policy
from clusterman.core.resources import Amounts
from clusterman.core.selectors import Labels, Taint

# How long the cloud may go on describing an instance as running after we asked it to terminate it.
TERMINATION_ECHO_SECONDS: Final = 120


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


class Campaign(Struct, frozen=True, omit_defaults=True):
    """A migration, or the recycling by uptime, from its first mark on."""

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

    def just_ended(self, instance_id: str, now: float) -> bool:
        return instance_id in self.ended and now - self.ended[instance_id] < TERMINATION_ECHO_SECONDS

    def after(self, outcomes: Iterable[Outcome], policy: Policy) -> "Memory":
        """This memory, updated with the outcomes of the actions."""
        ended, backoffs, groups = dict(self.ended), dict(self.drain_backoffs), dict(self.groups)
        recycling = self.recycling
        for outcome in outcomes:
            if outcome.action is Action.REMOVE:
                if outcome.result in (Result.DONE, Result.UNCONFIRMED):
                    ended[outcome.subject] = outcome.time
                elif outcome.result is not Result.CALLED_OFF:
                    backoffs[outcome.subject] = outcome.time + policy.draining.backoff_seconds
                    recycling = recycling.after_failure(outcome) if outcome.failed else recycling
            elif outcome.action is Action.RESIZE and outcome.result is Result.FAILED:
                group = groups.get(outcome.subject, GroupMemory())
                if group.backoff is None or group.backoff.until <= outcome.time:
                    backoff = back_off(group.backoff, outcome.time, outcome.message, policy)
                    groups[outcome.subject] = structs.replace(group, backoff=backoff)
        return structs.replace(self, ended=ended, drain_backoffs=backoffs, groups=groups, recycling=recycling)


def back_off(last: Backoff | None, now: float, cause: str, policy: Policy, *, forbid: bool = False) -> Backoff:
    strikes = last.strikes + 1 if last else 1
    return Backoff(now, now + policy.launch_backoff_seconds * min(2 ** min(strikes - 1, 3), 6), strikes, cause, forbid)
