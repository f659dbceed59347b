"""The `simulate` and `tune` commands."""

import contextlib
import dataclasses
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.operations.simulation.request import SimulationRequest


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
    prometheus: Annotated[str | None, _demand("--prometheus", metavar="URL", help="Query this server.")] = None
    queries: Annotated[list[str] | None, _demand("--query", metavar="RESOURCE=EXPRESSION", help="Repeatable.")] = None
    metrics_files: Annotated[
        list[Path] | None, _demand("--metrics-data-files", help="A metrics.json.gz. Repeatable.")
    ] = None
    cluster: Annotated[str | None, _demand("--cluster", help="Use this pool's config, and its recorded metrics.")] = (
        None
    )
    pools: options.Pools = ("default",)  # type: ignore[assignment]
    all_pools: options.AllPools = False
    scheduler: options.Scheduler = None
    directory: options.PoolDirectory = None
    service_file: options.ServiceFile = None
    start_time: Annotated[str | None, _demand("--start-time", help="By default, a file's start or a week ago.")] = None
    end_time: Annotated[str | None, _demand("--end-time", help="By default, a file's end or now.")] = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, _demand("--date-order", help="For ambiguous dates.")] = (
        None
    )
    decimal: Annotated[Literal["point", "comma"] | None, _demand("--decimal", help="For ambiguous numbers.")] = None
    columns: Annotated[
        list[str] | None,
        _demand("--column", metavar="NAME=HEADING", help="Map a column, as in cpus=value. Repeatable."),
    ] = None
    units: Annotated[
        list[str] | None, _demand("--unit", metavar="NAME=UNIT", help="As in mem=bytes or time=ms. Repeatable.")
    ] = None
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
    seed: Annotated[int, _pool("--seed", help="The same seed gives the same output.")] = 0
    report: Annotated[Path | None, typer.Option("--report", help="Write one offline HTML page.")] = None
    as_json: options.Json = False
    # Clusterman's --metrics-data-files takes several files at once.
    more_files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE", help="More files for --metrics-data-files.")
    ] = None

    def request(self) -> "SimulationRequest":
        from clusterman.cli.views.output import warn
        from clusterman.operations.simulation.request import SimulationRequest
        from clusterman.operations.unused import unused_in_simulation
        from clusterman.traces.columns import Conventions

        if self.more_files and not self.metrics_files:
            raise ConfigError(f"{self.more_files[0]} needs a flag before it, such as --demand")
        units = {name: unit.lower() for name, unit in options.pairs("--unit", self.units).items()}
        has_source = self.cluster or self.demand or self.pods or self.prometheus or self.metrics_files
        request = SimulationRequest(
            demand=self.demand,
            pods=self.pods,
            prometheus=self.prometheus,
            queries=self.queries or (),
            metrics_files=[*(self.metrics_files or ()), *(self.more_files or ())],
            start_time=self.start_time,
            end_time=self.end_time,
            conventions=Conventions(self.date_order, self.decimal, options.pairs("--column", self.columns), units),
            cluster=self.cluster if has_source else os.environ.get("CMAN_CLUSTER"),
            pool=self.pools[0],
            together=() if self.all_pools else self.pools if len(self.pools) > 1 else None,
            scheduler=self.scheduler,
            directory=self.directory,
            service_file=self.service_file,
            pool_configs=self.pool_configs or (),
            overrides=self.overrides or (),
            nodes=self.nodes or (),
            join_delay=self.join_delay,
            seed=self.seed,
            report=self.report,
        )
        warn(*unused_in_simulation(request))
        return request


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
    from clusterman.cli.views.simulation import StderrListener, print_simulation
    from clusterman.operations.simulation.running import run_simulation

    _hide_simulated_errors()
    result = run_simulation(inputs.request(), StderrListener(), timeline, warm_up)
    print_simulation(result, as_json=inputs.as_json)
    if not result.succeeded:
        raise typer.Exit(1)


@options.with_options(Inputs)
def tune(
    inputs: Inputs,
    max_unmet: Annotated[str, typer.Option("--max-unmet", help="The share of demand that may go unmet.")] = "0.1%",
) -> None:
    """Find the cheapest setpoint, margin and scale-down delay that meet a goal.

    Example: clusterman tune --demand examples/demand.csv --node cpus=8,price=0.38 --max-unmet 0.1%
    """
    from clusterman.cli.views.simulation import StderrListener, print_tuning
    from clusterman.operations.simulation.running import run_tuning

    goal = _parse_share(max_unmet)
    _hide_simulated_errors()
    result = run_tuning(inputs.request(), StderrListener(), goal)
    print_tuning(result, as_json=inputs.as_json)
    if not result.succeeded:
        raise typer.Exit(1)


def _hide_simulated_errors() -> None:
    """A simulated failure is part of the result. In the log it would look like a real one."""
    logging.disable(logging.ERROR)


def _parse_share(text: str) -> float:
    with contextlib.suppress(ValueError):
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
        if 0 <= share < 1:
            return share
    raise ConfigError(f"--max-unmet: {text!r:.40} is not a share; write one like 0.1% or 0.001")
