"""`plan` and `snapshot`."""

from pathlib import Path
from typing import Annotated

import typer

from clusterman.cli import completion, options


@options.with_options(options.ServiceOptions)
def plan(
    files: options.ServiceOptions,
    sources: Annotated[
        list[Path], typer.Option("--from", metavar="FILE...", help="kubectl's JSON or YAML, or a snapshot; - is stdin.")
    ],
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="FILE")] = None,
    cluster: Annotated[
        str | None, typer.Option(autocompletion=completion.clusters, help="Use this cluster's config.")
    ] = None,
    pool: Annotated[
        str | None, typer.Option("--pool", "--role", autocompletion=completion.pools, help="By default, every one.")
    ] = None,
    scheduler: options.Scheduler = None,
    pool_config: Annotated[Path | None, typer.Option(help="Use this pool file.")] = None,
    overrides: options.Overrides = None,
    as_json: options.Json = False,
) -> None:
    """Make a real decision from saved kubectl output or a snapshot. Needs no credentials and no config.

    Example: kubectl get nodes,pods,pdb -A -o json | clusterman plan --from -
    """
    from clusterman.cli.views.decisions import print_plans
    from clusterman.cli.views.output import warn
    from clusterman.operations.plan_files import Config, plans_from

    config = Config(files.service_file, files.directory, cluster, pool, scheduler, pool_config, overrides or [])
    plans = plans_from([*sources, *(more or ())], config)
    warn(*plans.warnings)
    print_plans(plans.each, as_json=as_json)


@options.with_options(options.PoolOptions)
def snapshot(
    named: options.PoolOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="Compressed if it ends in .gz; - is stdout.")] = Path(
        "snapshot.json.gz"
    ),
    overrides: options.Overrides = None,
) -> None:
    """Save a cycle's inputs for `plan --from`. They hold names and labels, but no environment values or secrets.

    Example: clusterman snapshot --cluster prod --pool web -o incident.json.gz
    """
    from clusterman.cli.views.output import say, warn
    from clusterman.operations.inspection import inspecting
    from clusterman.traces.files import write_file

    pool = named.adapters(overrides or ())
    warn(*pool.settings.warnings)
    with inspecting(pool) as inspector:
        inputs = inspector.inputs()
    if str(output) == "-":
        print(inputs.encode().decode())
        return
    write_file(output, inputs.encode())
    say(f"wrote {output}; its decision is: {inputs.decision().headline}")
