import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from clusterman.cli import options


def _demand(*flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="Demand", **settings)


def _pool(*flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, rich_help_panel="The simulated pool", **settings)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The options that `simulate` and `tune` share."""

    demand: Annotated[
        Path | None,
        _demand("--demand", help="A CSV of a time and any of cpus, mem, disk, gpus; or a saved Prometheus reply."),
    ] = None
    pods: Annotated[Path | None, _demand("--pods", help="A CSV of pods: arrival, duration and requests.")] = None
    prometheus: Annotated[str | None, _demand("--prometheus", metavar="URL", help="Ask this server.")] = None
    queries: Annotated[list[str] | None, _demand("--query", metavar="RESOURCE=EXPRESSION", help="Repeatable.")] = None
    metrics_files: Annotated[
        list[Path] | None, _demand("--metrics-data-files", help="A metrics.json.gz. Repeatable.")
    ] = None
    cluster: Annotated[str | None, _demand("--cluster", help="Use this pool's config, and its recorded metrics.")] = (
        None
    )
    pool: options.Pool = "default"
    scheduler: options.Scheduler = None
    directory: options.PoolDirectory = None
    service_file: options.ServiceFile = None
    start_time: Annotated[str | None, _demand("--start-time", help="By default, a file's start or a week ago.")] = None
    end_time: Annotated[str | None, _demand("--end-time", help="By default, a file's end or now.")] = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, _demand("--date-order", help="For ambiguous dates.")] = None
    decimal: Annotated[Literal["point", "comma"] | None, _demand("--decimal", help="For ambiguous numbers.")] = None
    pool_configs: Annotated[
        list[Path] | None, _pool("--pool-config", help="A pool file. Give `simulate` several to compare them.")
    ] = None
    overrides: options.Overrides = None
    nodes: Annotated[
        list[str] | None, _pool("--node", metavar="KEY=VALUE,...", help="A group, as in cpus=8,mem=65536,price=0.38.")
    ] = None
    join_delay: Annotated[
        tuple[float, float] | None,
        _pool("--join-delay-params", metavar="MEAN STDEV", help="Seconds. By default 300 0."),
    ] = None
    seed: Annotated[int, _pool("--seed", help="The same seed gives the same bytes.")] = 0
    report: Annotated[Path | None, typer.Option("--report", help="Write one offline HTML page.")] = None
    as_json: options.Json = False
    # Clusterman's --metrics-data-files takes several files at once.
    more_files: Annotated[list[Path] | None, typer.Argument(metavar="FILE", help="More for --metrics-data-files.")] = (
        None
    )


@options.with_options(Inputs)
def simulate(
    inputs: Inputs,
    timeline: Annotated[Path | None, typer.Option("--timeline", help="Write a CSV with a row for each cycle.")] = None,
    warm_up: Annotated[
        str | None, typer.Option("--warm-up", help="Leave this much, such as 7d, out of the summary.")
    ] = None,
) -> None:
    """Learn what settings would have cost, by running the real autoscaler on recorded demand.

    Example: clusterman simulate --demand examples/demand.csv --node cpus=8,price=0.38 --report report.html
    """
    from clusterman.cli.views.simulation import run_simulations

    if not run_simulations(inputs, timeline, warm_up):
        raise typer.Exit(1)


@options.with_options(Inputs)
def tune(
    inputs: Inputs,
    max_unmet: Annotated[str, typer.Option("--max-unmet", help="The share of demand that may go unmet.")] = "0.1%",
) -> None:
    """Find the cheapest setpoint, margin and scale-down delay that meet a goal.

    Example: clusterman tune --demand examples/demand.csv --node cpus=8,price=0.38 --max-unmet 0.1%
    """
    from clusterman.cli.views.simulation import run_tuning

    if not run_tuning(inputs, max_unmet):
        raise typer.Exit(1)
