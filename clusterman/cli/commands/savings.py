"""`savings`."""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError


def savings(
    sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="FILE...", help="kubectl's JSON or YAML; - is stdin. By default, the live cluster."
        ),
    ] = None,
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="FILE")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(show_default="$KUBECONFIG, or ~/.kube/config")] = None,
    context: Annotated[
        str | None, typer.Option("--context", "--kube-context", help="By default, the current one.")
    ] = None,
    setpoint: Annotated[float, typer.Option(help="How full each pool may be. 1 keeps no headroom.")] = 1.0,
    eviction: Annotated[
        float | None,
        typer.Option("--min-saving-per-eviction", show_default="0.0005", help="For an hour, as in a pool's config."),
    ] = None,
    prices: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="type,dollars_an_hour. It also sets the types on offer.")
    ] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="For ambiguous prices.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column", metavar="NAME=HEADING", help="Map a column of the prices, as in dollars_an_hour=Linux."
        ),
    ] = None,
    spot_discount: Annotated[
        float | None, typer.Option(show_default="0.55", help="How much less spot costs than on demand.")
    ] = None,
    group_label: options.GroupLabel = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write one offline HTML page.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show what a cluster's nodes cost, and what they could cost. Needs no config and no AWS access.

    Example: kubectl get nodes,pods,pdb,pvc,pv -A -o json | clusterman savings --from -
    """
    from clusterman.cli.views.output import print_json, warn
    from clusterman.cli.views.savings import print_savings, showing_progress
    from clusterman.operations.savings.converge import Terms
    from clusterman.operations.savings.estimate import estimate_savings
    from clusterman.operations.savings.page import write_report
    from clusterman.operations.savings.prices import USUAL_SPOT_DISCOUNT, Prices
    from clusterman.operations.savings.source import live_cluster, saved_cluster
    from clusterman.traces.columns import Conventions
    from clusterman.traces.price_list import read_price_list

    discount = USUAL_SPOT_DISCOUNT if spot_discount is None else spot_discount
    if not 0.1 <= setpoint <= 1:
        raise ConfigError(f"--setpoint is {setpoint:g}; it must be from 0.1 to 1, as in 0.8")
    if not 0 <= discount < 1:
        raise ConfigError(f"--spot-discount is {discount:g}; it must be at least 0 and below 1, as in 0.6")
    if eviction is not None and not 0 <= eviction <= 1000:
        raise ConfigError(f"--min-saving-per-eviction is {eviction:g}; it must be from 0 to 1000, as in 0.005")
    if more and not sources:
        raise ConfigError(f"{more[0]} needs a flag before it, such as --from")
    if sources and (kubeconfig or context):
        raise ConfigError("--kubeconfig and --context are for the live cluster; leave them out with --from")
    if (decimal or columns) and not prices:
        raise ConfigError("--decimal and --column describe a price file; pass --prices")
    if report and not report.parent.is_dir():
        raise ConfigError(f"--report: there is no folder {report.parent}")
    if report and report.resolve() in (path.resolve() for path in (*(sources or ()), *(more or ()), prices) if path):
        raise ConfigError(f"--report would overwrite {report}, which is an input; name another file")

    terms = Terms(setpoint) if eviction is None else Terms(setpoint, eviction)
    conventions = Conventions(decimal=decimal, columns=options.pairs("--column", columns))
    book = Prices(read_price_list(prices, conventions) if prices else None, discount)
    source = saved_cluster([*sources, *(more or ())]) if sources else live_cluster(kubeconfig, context, time.time())
    with showing_progress(len(source.cluster.nodes)) as progress:
        findings = estimate_savings(source, book, terms, group_label=group_label, progress=progress)
    if report:
        write_report(report, findings, book, source.now)
    if as_json:
        print_json(findings.savings)
    else:
        print_savings(findings.savings, report)
    warn(*findings.savings.warnings)
