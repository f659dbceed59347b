"""The `storage` commands."""

import time
from enum import StrEnum
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError

app = typer.Typer(help="Create the tables, and move a pool's data.", no_args_is_help=True)


class Backend(StrEnum):
    SQLITE = "sqlite"
    KUBERNETES = "kubernetes"
    DYNAMODB = "dynamodb"


@app.command()
@options.with_options(options.PoolOptions)
def create_tables(named: options.PoolOptions) -> None:
    """Create any of the four DynamoDB tables that are missing in the pool's region. All pools there share them.

    Example: clusterman storage create-tables --cluster prod --pool web
    """
    from clusterman.aws.dynamo import setup
    from clusterman.cli.views.output import say

    pool = named.adapters()
    tables = pool.tables(in_bulk=True)
    pool.check_account()
    for table, result in setup.create_tables(tables):
        say(f"{table:26} {result}")
    if not pool.uses_dynamodb:
        say(f"{named.cluster}/{named.pool} uses {pool.store_name}; `clusterman storage copy` moves it")


@app.command()
@options.with_options(options.PoolOptions)
def copy(
    named: options.PoolOptions,
    source: Annotated[Backend, typer.Option("--from", help="It is not changed.")],
    target: Annotated[Backend, typer.Option("--to", help="Newer data that it already has is kept.")],
    start: options.Start = None,
    scan: options.Scan = False,
) -> None:
    """Copy a pool's pause, offset, memory, records and metrics to another back end. It is safe to repeat.

    Example: clusterman storage copy --from sqlite --to dynamodb --cluster prod --pool web
    """
    from clusterman.cli.views.output import say
    from clusterman.operations.copy_store import StoreCopy
    from clusterman.times import parse_time

    if source is target:
        raise ConfigError(f"--from and --to are both {source}; name two back ends")
    now, pool = time.time(), named.adapters()
    copying = StoreCopy(pool, source, target, parse_time(start, now, "--start-time") if start else 0, now, scan=scan)
    say(f"{named.cluster}/{named.pool}, from {pool.name_of(source)} to {pool.name_of(target)}")
    for part, result in copying.steps():
        say(f"  {part:8} {result}")
    if pool.settings.storage.backend != target:
        say(f"To use the copy, set `storage: {{backend: {target}}}` and restart the daemon.")
