"""The work of `migrate` and `migrate-stop`."""

import time

from msgspec import structs

from clusterman.cli.options import PoolOptions
from clusterman.cli.views.output import print_json, printable, warn
from clusterman.core.migrations import Migration, Phase
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.core.wording import count, some
from clusterman.errors import ConfigError
from clusterman.kubernetes.migrations import Migrations, condition_of, fault_of, parse_selectors
from clusterman.operations.inspection import author, onlooker, warn_if_unheard
from clusterman.planner.decide import decide
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.recycling.causes import check_nodes
from clusterman.wiring.adapters import Adapters


def start(
    named: PoolOptions, words: tuple[str, str, str], selectors: tuple[str, ...], *, dry_run: bool, as_json: bool
) -> None:
    condition = condition_of(*words)
    if fault := fault_of(condition):
        raise ConfigError(fault)
    try:
        selector = parse_selectors(selectors)
    except ValueError as error:
        raise ConfigError(f"--label-selector: {error}") from None
    pool = named.adapters()
    settings, migrations = pool.settings, _migrations(pool)
    if not settings.kubernetes.migrations:
        raise ConfigError(
            f"{settings.files[1]}: takes no migrations; add `node_migration: {{trigger: {{event: true}}}}`"
        )
    twin = next((m for m in migrations.open() if (m.condition, m.selector) == (condition, selector)), None)
    with onlooker(pool) as looking:
        survey = looking.pool_state()
    wanted = Migration(name="this", condition=condition, created=survey.now, selector=selector)
    verdicts = check_nodes(wanted, survey.members())
    if not verdicts:
        raise ConfigError(
            f"no node of {settings.pool.pool} matches {','.join(selectors) or 'anything, as it has none'}"
        )
    due = sorted(member.name for member, holds in verdicts if holds is False)
    unknown = [member.name for member, holds in verdicts if holds is None]
    name = twin.name if twin else None
    if due and not (twin or dry_run):
        name = migrations.create(condition, selectors, settings.policy.pool_label_key, time.time())

    at_once = settings.policy.recycling.at_once(len(survey.joined))
    if as_json:
        print_json({"name": name, "condition": condition, "nodes": due, "unknown": unknown, "at_once": at_once})
    else:
        print(
            f"{len(due):,} of {count(len(verdicts), 'node')} fail {condition}" + (f": {some(due, 10)}" if due else "")
        )
        if twin:
            print(f"migration {twin.name} asks for that already")
        elif due:
            verb = "a migration would replace" if dry_run else f"migration {name} replaces"
            print(f"{verb} them {at_once} at a time; follow it with `clusterman status --show-migrations`")
    if unknown:
        warn(f"the {condition.trait} of {some(unknown)} is unknown, so a migration leaves that alone")
    if due:
        _warn_of_obstacles(survey, wanted)
        warn_if_unheard(pool, "nothing may happen until one runs")


def stop(named: PoolOptions, *, as_json: bool) -> None:
    migrations = _migrations(named.adapters())
    names = [migration.name for migration in migrations.open()]
    for name in names:
        migrations.advance(name, Phase.STOPPED, printable(f"stopped by {author() or 'an operator'}"))
    if as_json:
        print_json({"stopped": names})
    else:
        print(f"stopped {', '.join(names)}" if names else f"{named.cluster}/{named.pool} has no migration under way")


def _migrations(pool: Adapters) -> Migrations:
    if pool.settings.mesos:
        raise ConfigError("migrations need Kubernetes; for a Mesos pool use node_migration.trigger.max_uptime")
    return Migrations(pool.api, pool.settings.pool)


def _warn_of_obstacles(survey: PoolState, wanted: Migration) -> None:
    snapshot = structs.replace(survey.snapshot, cluster=structs.replace(survey.snapshot.cluster, migrations=(wanted,)))
    plan = decide(PoolState(snapshot, survey.policy, survey.memory), Reading("migrate", Request())).plan
    for progress in plan.migrations:
        for news in progress.obstacles:
            warn(news)
    if snapshot.pause:
        warn(f"nothing happens while the pool is {snapshot.pause}")
