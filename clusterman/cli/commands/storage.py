import time
from enum import StrEnum
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.cli.commands.metrics import Scan, Start
from clusterman.errors import ConfigError

app = typer.Typer(help="Create the tables, and move a pool's data.", no_args_is_help=True)


class Backend(StrEnum):
    SQLITE = "sqlite"
    KUBERNETES = "kubernetes"
    DYNAMODB = "dynamodb"


@app.command()
@options.with_options(options.PoolOptions)
def create_tables(named: options.PoolOptions) -> None:
    """Create whichever of the four DynamoDB tables the pool's region lacks. Every pool there shares them.

    Example: clusterman storage create-tables --cluster prod --pool web
    """
    from clusterman.aws.dynamo import setup

    pool = named.adapters()
    tables = pool.tables(in_bulk=True)
    pool.check_account()
    for table, result in setup.create_tables(tables):
        print(f"{table:26} {result}", flush=True)
    if not pool.uses_dynamodb:
        print(f"{named.cluster}/{named.pool} uses {pool.store_name}; `clusterman storage copy` moves it")


@app.command()
@options.with_options(options.PoolOptions)
def copy(
    named: options.PoolOptions,
    source: Annotated[Backend, typer.Option("--from", help="Left as it is.")],
    target: Annotated[Backend, typer.Option("--to", help="Keeps whatever it has that is newer.")],
    start: Start = None,
    scan: Scan = False,
) -> None:
    """Copy a pool's pause, offset, memory, records and metrics to another back end. It is safe to repeat.

    Example: clusterman storage copy --from sqlite --to dynamodb --cluster prod --pool web
    """
    from clusterman.cli.views.output import printable
    from clusterman.operations.copy import Copy
    from clusterman.times import parse_time

    if source is target:
        raise ConfigError(f"--from and --to are both {source}; name two back ends")
    now, pool = time.time(), named.adapters()
    copying = Copy(pool, source, target, parse_time(start, now, "--start-time") if start else 0, now, scan=scan)
    print(f"{named.cluster}/{named.pool}, from {pool.name_of(source)} to {pool.name_of(target)}")
    for part, result in copying.steps():
        print(f"  {part:8} {printable(result)}", flush=True)
    if pool.settings.storage.backend != target:
        print(f"To use the copy, set `storage: {{backend: {target}}}` and restart the daemon.")
