"""`init`, `doctor` and `schema`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError


class File(StrEnum):
    SERVICE = "service"
    POOL = "pool"


class Step(StrEnum):
    PACK = "pack"
    TYPES = "types"


def init(
    directory: Annotated[Path, typer.Argument(help="Where to write the files.")] = Path("clusterman-config"),
    cluster: Annotated[str | None, typer.Option(help="A name for it. By default, from the groups' tags.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(show_default="$KUBECONFIG, or ~/.kube/config")] = None,
    context: Annotated[
        str | None, typer.Option("--context", "--kube-context", help="By default, the current one.")
    ] = None,
    region: Annotated[str | None, typer.Option("--aws-region", help="By default, that of the nodes.")] = None,
    endpoint_url: Annotated[str | None, typer.Option(help="Use this instead of AWS's endpoints.")] = None,
    all_groups: Annotated[
        bool, typer.Option("--all-groups", help="Also take the groups that Cluster Autoscaler does not scale.")
    ] = False,
    autoscaler: Annotated[
        str | None,
        typer.Option("--cluster-autoscaler", metavar="NAMESPACE/NAME", help="Its Deployment, if there are several."),
    ] = None,
    savings: Annotated[
        Step | None,
        typer.Option(
            case_sensitive=False,
            help="Take a step of `clusterman savings`: pack today's groups, or also launch other instance types.",
        ),
    ] = None,
    setpoint: Annotated[float | None, typer.Option(show_default="today's usage, or 1 with --savings")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")] = False,
) -> None:
    """Write a working config from the nodes, groups and Cluster Autoscaler that it finds. It only reads them.

    Example: clusterman init my-config --cluster prod
    """
    from clusterman.cli.views.setup import print_first_config
    from clusterman.operations.first_config.writing import Site, Wishes, write_first_config

    site = Site(cluster, kubeconfig, context, region, endpoint_url)
    wishes = Wishes(
        force=force,
        all_groups=all_groups,
        autoscaler=autoscaler,
        setpoint=setpoint,
        consolidates=savings is not None,
        other_types=savings is Step.TYPES,
    )
    config = write_first_config(directory, site, wishes)
    print_first_config(config, directory)


@options.with_options(options.PoolsOptions)
def doctor(named: options.PoolsOptions, as_json: options.Json = False) -> None:
    """Check each pool's config, credentials, rights, groups and signals, and say how to fix each problem.

    Example: clusterman doctor --cluster prod --all-pools
    """
    from clusterman.cli.views.output import print_json
    from clusterman.cli.views.pools import print_findings_by_pool
    from clusterman.cli.views.setup import print_findings
    from clusterman.operations.doctor import config_failures, examine, examine_all
    from clusterman.operations.findings import Level

    single, by_pool = named.single, {}
    try:
        if single:
            findings = list(examine(single.adapters(), named.directory))
        else:
            by_pool = examine_all(named.pool_set())
            findings = [finding for found in by_pool.values() for finding in found]
    except ConfigError as error:
        findings = config_failures(error)
    if by_pool:
        print_findings_by_pool(by_pool, as_json=as_json)
    elif as_json:
        for finding in findings:
            print_json(finding)
    else:
        print_findings(f"{named.cluster}/{single.pool}" if single else named.cluster, findings)
    failures = [finding for finding in findings if finding.level is Level.FAIL]
    if failures:
        raise typer.Exit(2 if any(failure.check == "config" for failure in failures) else 1)


def schema(file: Annotated[File, typer.Argument(case_sensitive=False)] = File.POOL) -> None:
    """Print the JSON Schema of a pool file or the service file, for an editor.

    Example: clusterman schema pool > pool.schema.json
    """
    from clusterman.config.json_schema import json_schema

    print(json.dumps(json_schema(file), indent=2))
