import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from clusterman.cli import options


class File(StrEnum):
    SERVICE = "service"
    POOL = "pool"


def init(
    directory: Annotated[Path, typer.Argument(help="Where to write the files.")] = Path("clusterman-config"),
    cluster: Annotated[str | None, typer.Option(help="A name for it. By default, from the groups' tags.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(show_default="$KUBECONFIG, or ~/.kube/config")] = None,
    context: Annotated[
        str | None, typer.Option("--context", "--kube-context", help="By default, the current one.")
    ] = None,
    region: Annotated[str | None, typer.Option("--aws-region", help="By default, that of the nodes.")] = None,
    endpoint_url: Annotated[str | None, typer.Option(help="In place of AWS's own.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")] = False,
) -> None:
    """Write a working config from the nodes and Auto Scaling groups that it finds. It only reads from them.

    Example: clusterman init my-config --cluster prod
    """
    from clusterman.operations.init import Site, write_first_config

    write_first_config(directory, Site(cluster, kubeconfig, context, region, endpoint_url), force=force)


@options.with_options(options.PoolOptions)
def doctor(named: options.PoolOptions, as_json: options.Json = False) -> None:
    """Check a pool's config, credentials, rights, groups and signals, and give the cure for each finding.

    Example: clusterman doctor --cluster prod --pool web
    """
    from rich.text import Text

    from clusterman.cli.views.output import print_json, show
    from clusterman.operations.doctor import Level, examine

    findings = list(examine(named))
    failures = [finding for finding in findings if finding.level is Level.FAIL]
    if as_json:
        for finding in findings:
            print_json(finding)
    else:
        styles, lines = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "bold red", Level.SKIP: "dim"}, []
        for finding in findings:
            lines.append(
                Text.assemble((f"{finding.level:6}", styles[finding.level]), f"{finding.check}: {finding.message}")
            )
            lines += [Text(f"      cure: {finding.cure}", "cyan")] if finding.cure else []
        show(Text(f"{named.cluster}/{named.pool}", "bold"), [("", lines)], most=None)
    if failures:
        raise typer.Exit(2 if failures[0].check == "config" else 1)


def schema(file: Annotated[File, typer.Argument(case_sensitive=False)] = File.POOL) -> None:
    """Print the JSON Schema of a pool file or the service file, for an editor.

    Example: clusterman schema pool > pool.schema.json
    """
    from clusterman.config.json_schema import json_schema

    print(json.dumps(json_schema(file), indent=2))
