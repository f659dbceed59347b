import json
import math
import random
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterman.cli import options
from clusterman.core.metrics import MetricType, Point, Sample
from clusterman.core.wording import count, moment
from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.wiring.adapters import Adapters

app = typer.Typer(help="List, export, import and add to a pool's recorded metrics.", no_args_is_help=True)
Start = Annotated[str | None, typer.Option("--start-time", help="By default, the earliest.")]
End = Annotated[str | None, typer.Option("--end-time", help="By default, the latest.")]
Scan = Annotated[
    bool, typer.Option("--scan", help="In DynamoDB, read whole tables to find metrics that the config does not name.")
]
_END_OF_TIME = 2**40


@app.command("list")
@options.with_options(options.PoolOptions)
def list_metrics(
    named: options.PoolOptions, start: Start = None, scan: Scan = False, as_json: options.Json = False
) -> None:
    """The pool's metrics and the applications', with their spans and latest values.

    Example: clusterman metrics list --cluster prod --pool web
    """
    series = _series(named.adapters(), start, None, scan)
    for (kind, key), points in series.items():
        first, (last, value) = moment(points[0][0]), points[-1]
        if as_json:
            entry = {
                "type": kind,
                "key": key,
                "points": len(points),
                "first": first,
                "last": moment(last),
                "value": value,
            }
            print(json.dumps(entry))
        else:
            shown = f"{value:,.6g}" if isinstance(value, int | float) else count(len(value), "value")
            print(f"{key.partition('|')[0]:30} {shown:>12}  {len(points):7,} from {first} to {moment(last)}")
    if not series and not as_json:
        print("Nothing is recorded yet. Each cycle of `clusterman autoscale`, dry or not, adds to it.")


@app.command()
@options.with_options(options.PoolOptions)
def export(
    named: options.PoolOptions,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("metrics.json.gz"),
    start: Start = None,
    end: End = None,
    scan: Scan = False,
) -> None:
    """Write the pool's metrics to a file that `simulate` and `metrics import` read.

    Example: clusterman metrics export --cluster prod --pool web --start-time -7d -o week.json.gz
    """
    from clusterman.traces.metrics_file import write_metrics

    series = _series(named.adapters(), start, end, scan)
    samples = [Sample(*which, *point) for which, points in series.items() for point in points]
    if not samples:
        raise ConfigError("the pool has no metrics in that time; see `clusterman metrics list`")
    write_metrics(output, samples)
    print(f"wrote {count(len(samples), 'point')} to {output}")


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
    history: Annotated[
        Path | None, typer.Option(help="The metrics file that `frequency: historical` draws on.")
    ] = None,
) -> None:
    """Make up metrics for a simulation.

    Example: clusterman generate-data -i examples/design.yaml -o metrics.json.gz --seed 1
    """
    from clusterman.config.documents import read_document
    from clusterman.traces.generating import generate
    from clusterman.traces.metrics_file import read_metrics, write_demand, write_metrics

    recorded = read_metrics(history) if history else []

    def series(kind: MetricType, key: str, start: float, end: float) -> list[Point]:
        points = [(s.time, s.value) for s in recorded if (s.kind, s.key) == (kind, key) and start <= s.time <= end]
        if not points:
            raise ValueError("`frequency: historical` needs --history, a metrics file that has this key in that time")
        return points

    seed = random.randrange(10**6) if seed is None else seed
    samples = generate(read_document(design), str(design), seed, time.time(), series)
    (write_demand if output.suffix.lower() == ".csv" else write_metrics)(output, samples)
    print(f"wrote {count(len(samples), 'point')} to {output}, with seed {seed}")


def _add(pool: "Adapters", samples: list[Sample]) -> None:
    from clusterman.cli.views.output import warn

    storage = pool.settings.storage
    if pool.uses_dynamodb:
        pool.check_account()
    pool.history.add_samples(samples)
    days = storage.dynamo.metrics_days if pool.uses_dynamodb else storage.metrics_days
    oldest = time.time() - days * 86400
    if expired := sum(sample.time < oldest for sample in samples):
        warn(f"{count(expired, 'point')} from over {days:g} days ago will not be kept; raise storage.metrics_days")


def _series(
    pool: "Adapters", start: str | None, end: str | None, scan: bool
) -> dict[tuple[MetricType, str], list[Point]]:
    from clusterman.times import parse_time

    now, store, search = time.time(), pool.history, scan or not pool.uses_dynamodb
    span = (
        parse_time(start, now, "--start-time") if start else 0,
        parse_time(end, now, "--end-time") if end else _END_OF_TIME,
    )
    keys = pool.metrics_in(store, *span, search=search)
    if search:
        keys += [(MetricType.APP, key) for key in store.metric_keys(MetricType.APP, "", *span)]
    return {which: points for which in dict.fromkeys(keys) if (points := store.series(*which, *span))}
