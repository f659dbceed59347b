"""`manage`."""

import contextlib
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from clusterman.cli import options
from clusterman.cli.logs import LogLevel, log_by_default
from clusterman.core.wording import count
from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.cli.views.manage import Dialog
    from clusterman.wiring.adapters import Adapters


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

    from clusterman.cli.views.manage import Dialog

    pool, dialog = named.adapters(), Dialog(dry_run=dry_run, yes=yes, as_json=as_json)
    if not (_set_target(pool, word, dialog) if word else _mark(pool, only or [], dialog, stale=mark_stale)):
        raise typer.Exit(1)


def _set_target(pool: "Adapters", target: str, dialog: "Dialog") -> bool:
    """Returns whether it succeeded."""
    from clusterman.operations.manage import TargetChange

    with contextlib.closing(TargetChange(pool, target, dry_run=dialog.dry_run)) as change:
        dialog.preview(change.preview, change.preview, change.warnings())
        if dialog.dry_run or not dialog.confirm(f"Set the target of {pool.settings.pool.pool} to {change.reached}?"):
            return dialog.dry_run
        if not dialog.yes:
            change.check_unchanged()
        log_by_default(LogLevel.INFO)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that our pause is lifted
        record = change.apply()
    unfinished = sum(outcome.result != "done" for outcome in record.outcomes)
    dialog.result(record, unfinished)
    return record.ok and not unfinished


def _mark(pool: "Adapters", only: list[str], dialog: "Dialog", *, stale: bool) -> bool:
    """Returns whether it succeeded."""
    from clusterman.cli.views.output import print_json, say
    from clusterman.operations.manage import StaleChange

    change = StaleChange(pool, only, stale=stale, dry_run=dialog.dry_run)
    chosen, decision = change.instance_ids, change.next_decision
    result = {"stale": stale, "instances": chosen, "dry_run": dialog.dry_run, "next_decision": decision}
    dialog.preview(decision, result, change.warnings(), "preview of the daemon's next decision")
    what = f"{count(len(chosen), 'instance')} {'stale' if stale else 'not stale'}"
    if dialog.dry_run or (chosen and not dialog.confirm(f"Mark {what}?")):
        return dialog.dry_run
    change.apply()
    print_json(result) if dialog.as_json else say(f"marked {what}")
    return True
