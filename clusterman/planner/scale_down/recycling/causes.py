"""Why nodes are due for recycling: an open migration, or max_uptime."""

from collections.abc import Iterable, Sequence
from typing import Final

from msgspec import Struct

from clusterman.core.memory import Campaign, Mark
from clusterman.core.migrations import Migration
from clusterman.core.selectors import matches
from clusterman.core.wording import count, duration
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState

MAX_UPTIME: Final = "max_uptime"  # used in place of a migration's name


class Cause(Struct, frozen=True):
    name: str
    why: str
    due: list[Member]
    failure: str | None = None
    unknown: int = 0  # nodes that do not report the trait in the condition
    in_kind: bool = True  # a node's own group can supply its replacement

    def mark(self, since: float) -> Mark:
        return Mark(since, self.name, self.why, self.in_kind)


def find_causes(pool: PoolState, migrations: Iterable[Migration], members: Sequence[Member]) -> list[Cause]:
    """The migrations, oldest first, and then max_uptime."""
    causes = [_migration(pool, each, members) for each in sorted(migrations, key=lambda m: (m.created, m.name))]
    limit = pool.policy.recycling.max_uptime_seconds
    if limit and (due := [member for member in members if pool.age(member) > limit]):
        campaign = pool.memory.recycling.campaigns.get(MAX_UPTIME)
        failure = _too_many_failures(pool, campaign) if campaign else None
        causes.append(Cause(MAX_UPTIME, f"max_uptime is {duration(limit)}", due, failure))
    return causes


def check_nodes(migration: Migration, members: Iterable[Member]) -> list[tuple[Member, bool | None]]:
    """The nodes that the migration selects, and whether each meets its condition."""
    chosen = (member for member in members if member.node and matches(migration.selector, member.node.labels))
    return [(member, migration.condition.holds(_trait_of(member, migration))) for member in chosen]


def _migration(pool: PoolState, migration: Migration, members: Sequence[Member]) -> Cause:
    name, why = migration.name, f"migration {migration.name} wants {migration.condition}"
    if migration.fault:
        return Cause(name, why, [], migration.fault)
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
        failure = campaign.failure or failure or _too_many_failures(pool, campaign)
    due = [member for member, holds in checked if holds is False]
    unknown = sum(holds is None for _, holds in checked)
    return Cause(name, why, due, failure, unknown, in_kind=migration.condition.trait != "instance_type")


def _too_many_failures(pool: PoolState, campaign: Campaign) -> str | None:
    allowed = pool.policy.recycling.allowed_failed_drains
    if campaign.failed_drains <= allowed:
        return None
    return f"{count(campaign.failed_drains, 'drain')} failed, and allowed_failed_drains is {allowed}"


def _trait_of(member: Member, migration: Migration) -> str:
    node, instance = member.node, member.instance
    if migration.condition.trait == "uptime":
        # Measured when the migration was created. Otherwise a slow migration would reach its own replacements.
        return "" if instance.launched is None else str(migration.created - instance.launched)
    if node is None or migration.condition.trait == "instance_type":
        return instance.type
    return node.kernel if migration.condition.trait == "kernel" else node.os_image
