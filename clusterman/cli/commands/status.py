"""`status`."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from clusterman.cli import options
from clusterman.errors import StorageError

if TYPE_CHECKING:
    from clusterman.planner.reports.status import Status

_UNWATCHED = "its pause and back-offs may not be the active ones"


@options.with_options(options.PoolsOptions)
def status(
    named: options.PoolsOptions,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Every node, and its NUMA zones.")] = False,
    only_idle: Annotated[bool, typer.Option("--only-idle", help="List the nodes that run no task.")] = False,
    only_orphans: Annotated[bool, typer.Option("--only-orphans", help="List the instances with no node.")] = False,
    show_migrations: Annotated[bool, typer.Option("--show-migrations", help="Include node migrations.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show a pool's groups, nodes, utilisation, pending pods, drains and pause, or a table of several pools.

    Example: clusterman status --cluster prod --pool web -v
    """
    from clusterman.cli.views.daemon_notice import warn_if_no_daemon
    from clusterman.cli.views.output import print_json, warn
    from clusterman.cli.views.status import print_status
    from clusterman.operations.inspection import inspecting
    from clusterman.operations.unused import unused_flags
    from clusterman.planner.reports.status import status_of

    filters = {"--only-idle": only_idle, "--only-orphans": only_orphans}
    if as_json:
        warn(*unused_flags(filters, "with --json, which lists every instance"))
    in_full = functools.partial(print_status, verbose=verbose, only_idle=only_idle, only_orphans=only_orphans)
    if not named.single:
        detailed = verbose or only_idle or only_orphans or show_migrations
        _of_several(named, in_full if detailed else None, migrations=show_migrations, as_json=as_json)
        return
    pool = named.single.adapters()
    with inspecting(pool) as inspector:
        state = inspector.pool_state()
        found = status_of(state, pool.settings.pool, inspector.store_errors, migrations=show_migrations)
    if as_json:
        print_json(found)
        return
    in_full(found)
    if show_migrations and not found.migrations:
        print("There is no migration.")
    with contextlib.suppress(StorageError):  # the status already shows it as a doubt
        warn_if_no_daemon(pool, _UNWATCHED)


def _of_several(
    named: options.PoolsOptions, in_full: Callable[["Status"], None] | None, *, migrations: bool, as_json: bool
) -> None:
    from clusterman.cli.views.output import print_json
    from clusterman.cli.views.pools import finish, print_cluster_status, warn_if_no_daemons
    from clusterman.planner.reports.cluster_status import limit_usage
    from clusterman.planner.reports.status import status_of

    pools = named.pool_set()
    states = pools.states()
    found = {pool: status_of(state, pool, errors, migrations=migrations) for pool, state, errors in states}
    if show := print_json if as_json else in_full:
        for each in found.values():
            show(each)
    if found and not as_json:
        print_cluster_status(found, limit_usage([state for _, state, _ in states]), most=None if in_full else 30)
        warn_if_no_daemons(pools, _UNWATCHED)
    finish(pools)
