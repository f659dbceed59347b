"""`plan` and `snapshot`."""

from pathlib import Path
from typing import Annotated

import typer

from clusterman.cli import completion, options
from clusterman.errors import ConfigError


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
    pools: Annotated[
        list[str] | None,
        typer.Option("--pool", "--role", autocompletion=completion.pools, help="By default, every one. Repeatable."),
    ] = None,
    all_pools: Annotated[bool, typer.Option("--all-pools", help="The pools decide together.")] = False,
    scheduler: options.Scheduler = None,
    pool_config: Annotated[Path | None, typer.Option(help="Use this pool file.")] = None,
    overrides: options.Overrides = None,
    group_label: options.GroupLabel = None,
    as_json: options.Json = False,
) -> None:
    """Make a real decision from saved kubectl output or a snapshot. Needs no credentials and no config.

    Example: kubectl get nodes,pods,pdb -A -o json | clusterman plan --from -
    """
    from clusterman.cli.views.decisions import print_costs, print_plans
    from clusterman.cli.views.output import warn
    from clusterman.operations.plan_files import Config, plans_from

    names = list(dict.fromkeys(pools or ()))
    if names and all_pools:
        raise ConfigError("--pool and --all-pools contradict each other; pass only one")
    pool, together = names[0] if len(names) == 1 else None, names if all_pools or len(names) > 1 else None
    config = Config(
        files.service_file,
        files.directory,
        cluster,
        pool,
        scheduler,
        pool_config,
        overrides or [],
        together,
        group_label,
    )
    plans = plans_from([*sources, *(more or ())], config)
    warn(*plans.warnings)
    print_plans(plans.each, as_json=as_json)
    if plans.costs and not as_json:
        print_costs(plans.costs)


@options.with_options(options.PoolsOptions)
def snapshot(
    named: options.PoolsOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="Compressed if it ends in .gz; - is stdout.")] = Path(
        "snapshot.json.gz"
    ),
    overrides: options.Overrides = None,
) -> None:
    """Save a cycle's inputs for `plan --from`. They hold names and labels, but no environment values or secrets.

    Example: clusterman snapshot --cluster prod --pool web -o incident.json.gz
    """
    from clusterman.cli.views.output import say, warn
    from clusterman.cli.views.pools import finish, warn_by_pool
    from clusterman.operations.inspection import inspecting
    from clusterman.planner.inputs import encode_all
    from clusterman.traces.files import write_file

    def save(data: bytes) -> bool:
        """Returns whether it has written a file."""
        print(data.decode()) if str(output) == "-" else write_file(output, data)
        return str(output) != "-"

    if named.single:
        pool = named.single.adapters(overrides or ())
        warn(*pool.settings.warnings)
        with inspecting(pool) as inspector:
            inputs = inspector.inputs()
        if save(inputs.encode()):
            say(f"wrote {output}; its decision is: {inputs.decision().headline}")
        return
    pools = named.pool_set(overrides or ())
    warn_by_pool({name: adapters.settings.warnings for name, adapters in pools.pools.items()})
    if (saved := pools.inputs()) and save(encode_all(saved)):
        say(f"wrote {output}; its decisions are:")
        for inputs in saved:
            say(f"  {inputs.pool.pool}: {inputs.decision().headline}")
    finish(pools)
