from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError


@options.with_options(options.PoolOptions)
def manage(
    named: options.PoolOptions,
    target: Annotated[str | None, typer.Option("--target-capacity", metavar="N|min|max", help="A weight.")] = None,
    mark_stale: Annotated[bool, typer.Option("--mark-stale", help="Have the daemon replace the instances.")] = False,
    clear_stale: Annotated[bool, typer.Option("--clear-stale", help="Undo --mark-stale.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Mark only this group, node or instance. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the preview and change nothing.")] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Set a pool's target by hand, or mark its instances stale, under the usual limits and safety rules.

    Example: clusterman manage --cluster prod --pool web --target-capacity 20
    """
    if (target is not None) + mark_stale + clear_stale != 1:
        raise ConfigError("pass exactly one of --target-capacity, --mark-stale and --clear-stale")
    if only and target is not None:
        raise ConfigError("--only goes with --mark-stale or --clear-stale")
    word = (target or "").strip().lower()
    if target is not None and word not in ("min", "max") and not (word.isdecimal() and len(word) < 10):
        raise ConfigError(f"--target-capacity: {target!r:.40} is not allowed; write min, max or a whole number")

    from clusterman.operations.manage import Manager

    manager = Manager(named.adapters(), dry_run=dry_run, yes=yes, as_json=as_json)
    if not (manager.set_target(word) if word else manager.mark(only or [], stale=mark_stale)):
        raise typer.Exit(1)
