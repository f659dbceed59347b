"""The `metrics` commands, and `generate-data`."""

import math
import random
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterman.cli import options
from clusterman.core.metrics import MetricType, Sample
from clusterman.core.wording import count
from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.operations.metrics import Series
    from clusterman.wiring.adapters import Adapters

app = typer.Typer(help="List, export, import and add to a pool's recorded metrics.", no_args_is_help=True)
_END_OF_TIME = 2**40


@app.command("list")
@options.with_options(options.PoolOptions)
def list_metrics(
    named: options.PoolOptions, start: options.Start = None, scan: options.Scan = False, as_json: options.Json = False
) -> None:
    """List the pool's and the applications' metrics, with their time ranges and latest values.

    Example: clusterman metrics list --cluster prod --pool web
    """
    from clusterman.cli.views.metrics import print_series

    print_series(_series(named.adapters(), start, None, scan), as_json=as_json)


@app.command()
@options.with_options(options.PoolOptions)
def export(
    named: options.PoolOptions,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("metrics.json.gz"),
    start: options.Start = None,
    end: options.End = None,
    scan: options.Scan = False,
) -> None:
    """Write the pool's metrics to a file that `simulate` and `metrics import` read.

    Example: clusterman metrics export --cluster prod --pool web --start-time -7d -o week.json.gz
    """
    from clusterman.cli.views.output import say
    from clusterman.traces.metrics_file import write_metrics

    series = _series(named.adapters(), start, end, scan)
    samples = [Sample(*which, *point) for which, points in series.items() for point in points]
    if not samples:
        raise ConfigError("the pool has no metrics in that time; see `clusterman metrics list`")
    write_metrics(output, samples)
    say(f"wrote {count(len(samples), 'point')} to {output}")


@app.command("import")
@options.with_options(options.PoolOptions)
def import_metrics(
    named: options.PoolOptions, file: Annotated[Path, typer.Argument(help="A metrics.json.gz.")]
) -> None:
    """Add a file's metrics, under their own keys, to the pool's store.

    Example: clusterman metrics import week.json.gz --cluster prod --pool web
    """
    from clusterman.traces.metrics_file import read_metrics

    samples = read_metrics(file)
    _add(named.adapters(), samples)
    print(f"imported {count(len(samples), 'point')} of {count(len({sample.key for sample in samples}), 'metric')}")


@app.command(context_settings={"ignore_unknown_options": True})
@options.with_options(options.PoolOptions)
def put(
    named: options.PoolOptions,
    name: str,
    value: float,
    at: Annotated[str, typer.Option("--time")] = "now",
    application: Annotated[str | None, typer.Option("--app", help="By default, the pool.")] = None,
) -> None:
    """Record one value of an application metric, for a signal's required_metrics.

    Example: clusterman metrics put queue_depth 120 --cluster prod --pool web
    """
    from clusterman.times import parse_time

    if not math.isfinite(value) or not (0 < len(name) <= 500 and name.isprintable()):
        raise ConfigError("a metric needs a printable name of at most 500 characters, and a finite value")
    when = int(parse_time(at, time.time(), "--time"))
    _add(named.adapters(), [Sample(MetricType.APP, f"{application or named.pool},{name}", when, value)])


def generate_data(
    design: Annotated[Path, typer.Option("--input", "-i", help="A design file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A metrics file, or a demand file if it ends in .csv.")
    ] = Path("metrics.json.gz"),
    seed: Annotated[int | None, typer.Option(help="By default a new one, which is printed.")] = None,
    history: Annotated[Path | None, typer.Option(help="The metrics file that `frequency: historical` reads.")] = None,
) -> None:
    """Generate synthetic metrics for a simulation.

    Example: clusterman generate-data -i examples/design.yaml -o metrics.json.gz --seed 1
    """
    from clusterman.cli.views.output import say
    from clusterman.operations.metrics import generate_samples
    from clusterman.traces.metrics_file import write_demand, write_metrics

    seed = random.randrange(10**6) if seed is None else seed
    samples = generate_samples(design, history, seed)
    (write_demand if output.suffix.lower() == ".csv" else write_metrics)(output, samples)
    say(f"wrote {count(len(samples), 'point')} to {output}, with seed {seed}")


def _add(pool: "Adapters", samples: list[Sample]) -> None:
    from clusterman.cli.views.output import warn
    from clusterman.operations.metrics import add_samples

    if warning := add_samples(pool, samples):
        warn(warning)


def _series(pool: "Adapters", start: str | None, end: str | None, scan: bool) -> "Series":
    from clusterman.operations.metrics import recorded_series
    from clusterman.times import parse_time

    now = time.time()
    first = parse_time(start, now, "--start-time") if start else 0
    return recorded_series(pool, first, parse_time(end, now, "--end-time") if end else _END_OF_TIME, scan=scan)
