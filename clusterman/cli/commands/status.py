"""`status`."""

from typing import Annotated

import typer

from clusterman.cli import options


@options.with_options(options.PoolOptions)
def status(
    named: options.PoolOptions,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Every node, and its NUMA zones.")] = False,
    only_idle: Annotated[bool, typer.Option("--only-idle", help="List the nodes that run no task.")] = False,
    only_orphans: Annotated[bool, typer.Option("--only-orphans", help="List the instances with no node.")] = False,
    show_migrations: Annotated[bool, typer.Option("--show-migrations", help="Include node migrations.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show a pool's groups, nodes, utilisation, pending pods, drains and pause.

    Example: clusterman status --cluster prod --pool web -v
    """
    import contextlib

    from clusterman.cli.views.daemon_notice import warn_if_no_daemon
    from clusterman.cli.views.output import print_json, warn
    from clusterman.cli.views.status import print_status
    from clusterman.errors import StorageError
    from clusterman.operations.inspection import inspecting
    from clusterman.operations.unused import unused_flags
    from clusterman.planner.reports.status import status_of

    pool = named.adapters()
    with inspecting(pool) as inspector:
        state = inspector.pool_state()
        found = status_of(state, pool.settings.pool, inspector.store_errors, migrations=show_migrations)
    if as_json:
        filters = {"--only-idle": only_idle, "--only-orphans": only_orphans}
        warn(*unused_flags(filters, "with --json, which lists every instance"))
        print_json(found)
        return
    print_status(found, verbose=verbose, only_idle=only_idle, only_orphans=only_orphans)
    if show_migrations and not found.migrations:
        print("There is no migration.")
    with contextlib.suppress(StorageError):  # the status already shows it as a doubt
        warn_if_no_daemon(pool, "its pause and back-offs may not be the active ones")
