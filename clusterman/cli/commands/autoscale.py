from typing import Annotated

import typer

from clusterman.cli import options


@options.with_options(options.PoolsOptions)
def autoscale(
    named: options.PoolsOptions,
    overrides: options.Overrides = None,
    once: Annotated[bool, typer.Option("--once", help="Run one cycle, finish its removals and exit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and change nothing.")] = False,
    as_json: options.Json = False,
    listen: Annotated[
        str | None, typer.Option("--listen", metavar="HOST:PORT", help="Serve a status page, probes and /metrics.")
    ] = None,
    leader_elect: Annotated[
        bool, typer.Option("--leader-elect", help="Act only while holding the pool's Lease. A dry run takes none.")
    ] = False,
    log_level: options.Verbosity = None,
    log_format: options.LogStyle = options.LogFormat.TEXT,
) -> None:
    """Grow and shrink one pool, several or all, every period until stopped.

    Example: clusterman autoscale --env-config-path clusterman.yaml --cluster prod --pool web --once --dry-run
    """
    level = log_level or (options.LogLevel.WARNING if once else options.LogLevel.INFO)
    options.start_service(level, log_format, stoppable=not once)

    from clusterman.cli.views.record import print_record
    from clusterman.daemon.mode import Mode
    from clusterman.daemon.process import run

    mode = Mode(once=once, dry_run=dry_run, as_json=as_json, leader_elect=leader_elect and not dry_run)
    if not run(named.selection, named.loader(overrides or ()), mode, listen, print_record):
        raise typer.Exit(1)
