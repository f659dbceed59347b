"""Why nodes are due to be replaced: their health, an open migration, drift, or max_uptime."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.disruption import Disruption
from clusterman.core.memory import Campaign, Mark
from clusterman.core.migrations import Migration
from clusterman.core.reasons import ReasonCode
from clusterman.core.selectors import matches
from clusterman.core.wording import count, duration
from clusterman.planner.pool.disruptions import why_not_now
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState

TRY_AGAIN_SECONDS: Final = 3600
# Used in place of a migration's name, which cannot have an underscore.
MAX_UPTIME: Final = "max_uptime"
_DEAD: Final = "dead_nodes"
_REPAIR: Final = "unhealthy_nodes"
_DRIFT: Final = "drifted_nodes"


class Cause(Struct, frozen=True):
    name: str
    why: str
    due: list[Member]
    failure: str | None = None
    unknown: int = 0  # nodes that do not report the trait in the condition
    in_kind: bool = True  # a node's own group can supply its replacement
    kind: Disruption = Disruption.RECYCLING
    code: ReasonCode = ReasonCode.STALE  # of its removals
    is_migration: bool = False  # otherwise it has no end, and its failures expire
    fails_now: bool = False  # so the time until its next try starts again
    waits: str | None = None  # why it does not begin another drain now
    details: Mapping[str, str] = {}  # by instance, in place of `why`

    @property
    def dead(self) -> bool:
        return self.code is ReasonCode.DEAD_NODE

    def mark(self, instance: str, since: float) -> Mark:
        return Mark(since, self.name, self.details.get(instance, self.why), self.in_kind, self.code)


def find_causes(pool: PoolState, migrations: Iterable[Migration], members: Sequence[Member]) -> list[Cause]:
    """In the order in which they use the budget: repair, the migrations with the oldest first, drift, and uptime."""
    causes = [*_repairs(pool)]
    causes += (_migration(pool, each, members) for each in sorted(migrations, key=lambda m: (m.created, m.name)))
    causes += _drifts(pool, members) if pool.policy.drift.enabled else ()
    limit = pool.policy.recycling.max_uptime_seconds
    if limit and (due := [member for member in members if pool.age(member) > limit]):
        causes.append(Cause(MAX_UPTIME, f"max_uptime is {duration(limit)}", due, _too_many_failures(pool, MAX_UPTIME)))
    return [cause if cause.dead else structs.replace(cause, waits=why_not_now(pool, cause.kind)) for cause in causes]


def check_nodes(migration: Migration, members: Iterable[Member]) -> list[tuple[Member, bool | None]]:
    """The nodes that the migration selects, and whether each meets its condition."""
    chosen = (member for member in members if member.node and matches(migration.selector, member.node.labels))
    return [(member, migration.condition.holds(_trait_of(member, migration))) for member in chosen]


def _repairs(pool: PoolState) -> Iterator[Cause]:
    for dead, name, why, code in (
        (True, _DEAD, "dead nodes are terminated", ReasonCode.DEAD_NODE),
        (False, _REPAIR, "unhealthy nodes are replaced", ReasonCode.UNHEALTHY),
    ):
        if patients := {i: each for i, each in pool.health.patients.items() if each.due and each.dead == dead}:
            yield Cause(
                name,
                why,
                [patient.member for patient in patients.values()],
                kind=Disruption.REPAIR,
                code=code,
                details={instance: str(patient) for instance, patient in patients.items()},
            )


def _drifts(pool: PoolState, members: Sequence[Member]) -> Iterator[Cause]:
    """Each change in each group is a cause of its own, so that a corrected template starts afresh."""
    changes: dict[tuple[str, str], list[Member]] = {}
    for member in members:
        if member.instance.drift and not pool.groups[member.group].cloud.upgrading:
            changes.setdefault((member.group, member.instance.drift), []).append(member)
    for (group, drift), due in sorted(changes.items()):
        name = f"{_DRIFT} {group} {drift}"
        failure = bad_node = None
        if campaign := pool.memory.recycling.campaigns.get(name):
            bad_node = _bad_new_node(pool, group, drift, campaign)
            # The bad node may soon be removed, and the next would be no better.
            recent = campaign.failure if pool.now - campaign.failed_at < TRY_AGAIN_SECONDS else None
            failure = bad_node or recent or _too_many_failures(pool, name)
        yield Cause(
            name,
            f"a node of {group} has drifted if {drift}",
            due,
            failure,
            fails_now=bad_node is not None,
            kind=Disruption.DRIFT,
            code=ReasonCode.DRIFTED,
            details={member.instance.id: drift for member in due},
        )


def _bad_new_node(pool: PoolState, group: str, drift: str, campaign: Campaign) -> str | None:
    for member in pool.groups[group].members:
        # Launch times are in whole seconds.
        if (member.instance.launched or 0) >= int(campaign.since):
            if member.instance.drift == drift:
                return f"the new node {member.name} has drifted in the same way; check what {group} launches"
            if not member.instance.drift and (patient := pool.health.patients.get(member.instance.id)):
                return f"the new node {member.name} is unhealthy: {patient}"
    return None


def _migration(pool: PoolState, migration: Migration, members: Sequence[Member]) -> Cause:
    name, why = migration.name, f"migration {migration.name} wants {migration.condition}"
    if migration.fault:
        return Cause(name, why, [], migration.fault, is_migration=True)
    checked = check_nodes(migration, members)
    failure = None
    if campaign := pool.memory.recycling.campaigns.get(name):
        newest, holds = max(checked, key=lambda entry: entry[0].instance.launched or 0, default=(None, None))
        # Launch times are in whole seconds.
        if newest and holds is False and (newest.instance.launched or 0) >= int(campaign.since):
            failure = (
                f"the new node {newest.name} has {_trait_of(newest, migration)} too; "
                f"change what {newest.group} launches, and migrate again"
            )
        failure = campaign.failure or failure or _too_many_failures(pool, name)
    due = [member for member, holds in checked if holds is False]
    unknown = sum(holds is None for _, holds in checked)
    return Cause(
        name, why, due, failure, unknown, in_kind=migration.condition.trait != "instance_type", is_migration=True
    )


def _too_many_failures(pool: PoolState, name: str) -> str | None:
    allowed, campaign = pool.policy.recycling.allowed_failed_drains, pool.memory.recycling.campaigns.get(name)
    if campaign is None or campaign.failed_drains <= allowed:
        return None
    return f"{count(campaign.failed_drains, 'drain')} failed, and allowed_failed_drains is {allowed}"


def _trait_of(member: Member, migration: Migration) -> str:
    node, instance = member.node, member.instance
    if migration.condition.trait == "uptime":
        # Measured when the migration was created. Otherwise a slow migration would reach its own replacements.
        return "" if instance.launched is None else str(migration.created - instance.launched)
    traits = {"instance_type": instance.type, "ami": instance.image}
    if node:
        traits |= {"kernel": node.kernel, "lsbrelease": node.os_image, "kubelet": node.kubelet}
    return traits.get(migration.condition.trait, "")
