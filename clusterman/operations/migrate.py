"""Starting and stopping node migrations."""

import time
from collections.abc import Iterator

from msgspec import Struct, structs

from clusterman.core.migrations import Condition, Migration, Phase
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.core.wording import printable, some
from clusterman.errors import ConfigError
from clusterman.kubernetes.migrations import Migrations, condition_of, fault_of, parse_selectors
from clusterman.operations.inspection import author, inspecting, no_daemon_warning
from clusterman.planner.decide import decide
from clusterman.planner.pool.disruptions import most_marks
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.recycling.causes import check_nodes
from clusterman.wiring.adapters import Adapters


class Started(Struct, frozen=True, kw_only=True):
    name: str | None  # None in a dry run, or if no node needs replacing
    existed: bool  # an open migration already asked for the same thing
    condition: Condition
    selected: int  # the nodes that match the selectors
    due: list[str]  # those that fail the condition
    unknown: list[str]  # those for which the condition cannot be checked
    at_once: int
    warnings: list[str]


def start(pool: Adapters, words: tuple[str, str, str], selectors: tuple[str, ...], *, dry_run: bool) -> Started:
    """`words` are a condition's trait, operator and target."""
    condition = condition_of(*words)
    if fault := fault_of(condition):
        raise ConfigError(fault)
    try:
        selector = parse_selectors(selectors)
    except ValueError as error:
        raise ConfigError(f"--label-selector: {error}") from None
    settings, migrations = pool.settings, _migrations(pool)
    if not settings.kubernetes.migrations:
        raise ConfigError(
            f"{settings.files[1]}: takes no migrations; add `node_migration: {{trigger: {{event: true}}}}`"
        )
    existing = next((m for m in migrations.open() if (m.condition, m.selector) == (condition, selector)), None)
    with inspecting(pool) as inspector:
        state = inspector.pool_state()
    wanted = Migration(name="this", condition=condition, created=state.now, selector=selector)
    verdicts = check_nodes(wanted, state.members())
    if not verdicts:
        raise ConfigError(
            f"no node of {settings.pool.pool} matches {','.join(selectors) or 'anything, as it has none'}"
        )
    due = sorted(member.name for member, holds in verdicts if holds is False)
    unknown = [member.name for member, holds in verdicts if holds is None]
    name = existing.name if existing else None
    if due and not (existing or dry_run):
        name = migrations.create(condition, selectors, settings.policy.pool_label_key, time.time())

    warnings = []
    if unknown:
        warnings.append(f"the {condition.trait} of {some(unknown)} is unknown, so a migration leaves that alone")
    if due:
        warnings += _obstacles(state, wanted)
        warnings += filter(None, [no_daemon_warning(pool, "nothing may happen until one runs")])
    return Started(
        name=name,
        existed=existing is not None,
        condition=condition,
        selected=len(verdicts),
        due=due,
        unknown=unknown,
        at_once=most_marks(state),
        warnings=warnings,
    )


def stop(pool: Adapters) -> list[str]:
    """Returns the names of the migrations that it stopped."""
    migrations = _migrations(pool)
    names = [migration.name for migration in migrations.open()]
    for name in names:
        migrations.advance(name, Phase.STOPPED, printable(f"stopped by {author() or 'an operator'}"))
    return names


def _migrations(pool: Adapters) -> Migrations:
    if pool.settings.mesos:
        raise ConfigError("migrations need Kubernetes; for a Mesos pool use node_migration.trigger.max_uptime")
    return Migrations(pool.api, pool.settings.pool)


def _obstacles(state: PoolState, wanted: Migration) -> Iterator[str]:
    snapshot = structs.replace(state.snapshot, cluster=structs.replace(state.snapshot.cluster, migrations=(wanted,)))
    plan = decide(PoolState(snapshot, state.policy, state.memory), Reading("migrate", Request())).plan
    for progress in plan.migrations:
        yield from progress.obstacles
    if snapshot.pause:
        yield f"nothing happens while the pool is {snapshot.pause}"
