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
    """A pool's groups, nodes, utilisation, pending pods, drains and pause.

    Example: clusterman status --cluster prod --pool web -v
    """
    import contextlib

    from clusterman.cli.views.output import print_json
    from clusterman.cli.views.status import print_status
    from clusterman.errors import StorageError
    from clusterman.operations.inspection import onlooker, warn_if_unheard
    from clusterman.planner.reports.status import status_of

    pool = named.adapters()
    with onlooker(pool) as looking:
        survey = looking.pool_state()
        troubles = looking.store_errors
        found = status_of(survey, pool.settings.pool, troubles, migrations=show_migrations)
    if as_json:
        print_json(found)
        return
    print_status(found, verbose=verbose, only_idle=only_idle, only_orphans=only_orphans)
    if show_migrations and not found.migrations:
        print("There is no migration.")
    with contextlib.suppress(StorageError):  # which is among the doubts
        warn_if_unheard(pool, "its pause and back-offs may not be those in force")
