from typing import Annotated

import typer

from clusterman.cli import options


def autoscale(
    context: typer.Context,
    cluster: options.Cluster,
    pool: options.Pool = "default",
    scheduler: options.Scheduler = None,
    directory: options.PoolDirectory = None,
    service_file: options.ServiceFile = None,
    overrides: options.Overrides = None,
    once: Annotated[bool, typer.Option("--once", help="Run one cycle, finish its removals and exit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and change nothing.")] = False,
    as_json: options.Json = False,
    log_level: options.Verbosity = None,
) -> None:
    """Grow and shrink a pool, every period until stopped.

    Example: clusterman autoscale --env-config-path clusterman.yaml --cluster prod --pool web --once --dry-run
    """
    from clusterman.cli.logs import set_up_logging
    from clusterman.config.loading import load_settings

    common: options.Common = context.obj
    set_up_logging(log_level or common.log_level or (options.LogLevel.WARNING if once else options.LogLevel.INFO))
    settings = load_settings(service_file or common.service_file, cluster, pool, scheduler, directory, overrides or ())

    from clusterman.cli.running import run_daemon, run_once

    if not once:
        run_daemon(settings, dry_run=dry_run, as_json=as_json)
    elif not run_once(settings, dry_run=dry_run, as_json=as_json):
        raise typer.Exit(1)
