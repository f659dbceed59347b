"""`migrate` and `migrate-stop`."""

from typing import Annotated

import typer

from clusterman.cli import options


@options.with_options(options.PoolOptions)
def migrate(
    named: options.PoolOptions,
    trait: Annotated[str, typer.Argument(help="ami, instance_type, kernel, kubelet, lsbrelease or uptime.")],
    operator: Annotated[str, typer.Argument(help="eq, ne, gt, ge, lt, le, in or notin.")],
    target: Annotated[str, typer.Argument(help="A version, an id, a type, a duration, or a list with commas.")],
    selectors: Annotated[
        list[str] | None, typer.Option("--label-selector", help="Only nodes with this label, as key=value. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the nodes, and start no migration.")] = False,
    as_json: options.Json = False,
) -> None:
    """Have the daemon replace, a few at a time, the nodes that FAIL a condition.

    Example: clusterman migrate --cluster prod --pool web kernel ge 6.1
    """
    from clusterman.cli.views.migrate import print_started
    from clusterman.operations.migrate import start

    started = start(named.adapters(), (trait, operator, target), tuple(selectors or ()), dry_run=dry_run)
    print_started(started, as_json=as_json)


@options.with_options(options.PoolOptions)
def migrate_stop(named: options.PoolOptions, as_json: options.Json = False) -> None:
    """Stop a pool's migrations. Nodes that have not begun to drain stay.

    Example: clusterman migrate-stop --cluster prod --pool web
    """
    from clusterman.cli.views.output import print_json, say
    from clusterman.operations.migrate import stop

    names = stop(named.adapters())
    if as_json:
        print_json({"stopped": names})
    else:
        say(f"stopped {', '.join(names)}" if names else f"{named.cluster}/{named.pool} has no migration under way")
