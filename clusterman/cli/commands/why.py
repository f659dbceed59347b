"""`why` and `history`."""

import contextlib
import math
import sys
import time
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.core.wording import moment
from clusterman.errors import ConfigError, StorageError


@options.with_options(options.PoolsOptions)
def why(
    named: options.PoolsOptions,
    subject: Annotated[
        str | None, typer.Argument(metavar="[node/NAME | pod/NAMESPACE/NAME]", show_default=False)
    ] = None,
    at: Annotated[str | None, typer.Option("--at", help="Use the decision at this time, such as -2h or 03:10.")] = None,
    as_json: options.Json = False,
) -> None:
    """Explain the latest decision, or what it means for one node or pod.

    Example: clusterman why pod/shop/cart-7d9f --cluster prod --pool web
    """
    from clusterman.cli.views.daemon_notice import warn_if_no_daemon
    from clusterman.cli.views.decisions import print_explanation
    from clusterman.cli.views.output import print_json, warn
    from clusterman.cli.views.record import print_record
    from clusterman.operations import explain

    kind, name = explain.parse_subject(subject) if subject else (None, "")
    when = _through(at, time.time(), "--at") if at else None
    if not named.single:
        _why_among(named, kind, name, when, as_json=as_json)
        return
    pool = named.single.adapters()
    if kind is None:
        chosen = explain.decision_at(pool, when)
        if chosen.warning:
            warn(chosen.warning)
        print_json(chosen.record) if as_json else print_record(chosen.record, chosen.note)
        return
    found = explain.explain_now(pool, kind, name) if when is None else explain.explain_then(pool, kind, name, when)
    print_json(found) if as_json else print_explanation(found)
    if when is None:
        with contextlib.suppress(StorageError):  # the decision already reports it as a doubt
            warn_if_no_daemon(pool, "none may act on this")


def _why_among(named: options.PoolsOptions, kind: str | None, name: str, when: float | None, *, as_json: bool) -> None:
    from clusterman.cli.views.decisions import print_explanation
    from clusterman.cli.views.output import print_json
    from clusterman.cli.views.pools import finish, print_json_with_pool, warn_by_pool, warn_if_no_daemons
    from clusterman.cli.views.record import print_record
    from clusterman.operations.explain_pools import decisions_among, explain_among

    pools = named.pool_set()
    if kind is None:
        decisions = decisions_among(pools, when)
        for chosen in decisions.values():
            print_json(chosen.record) if as_json else print_record(chosen.record, chosen.note)
        warn_by_pool({pool: [chosen.warning] for pool, chosen in decisions.items() if chosen.warning})
    else:
        for pool, found in explain_among(pools, kind, name, when):
            print_json_with_pool(found, pool) if as_json else print_explanation(found, pool.pool if pool else None)
        if when is None:
            warn_if_no_daemons(pools, "none may act on this")
    finish(pools)


@options.with_options(options.PoolsOptions)
def history(
    named: options.PoolsOptions,
    start: Annotated[str | None, typer.Option("--since", "--start-time", help="Such as 2h, or a time.")] = None,
    end: Annotated[str | None, typer.Option("--until", "--end-time", help="By default, now.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**6, help="How many of the latest to list.")] = 20,
    changes: Annotated[bool, typer.Option("--changes", help="Only those that changed something or failed.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed.")] = False,
    reason: Annotated[str | None, typer.Option(metavar="CODE", help="Only those with this reason.")] = None,
    node: Annotated[str | None, typer.Option(help="Only those that mention this node or instance.")] = None,
    dry_runs: Annotated[bool | None, typer.Option("--dry-runs/--live", help="Only one kind.")] = None,
    as_json: options.Json = False,
) -> None:
    """List recorded decisions, oldest first.

    Example: clusterman history --cluster prod --pool web --since 6h --changes
    """
    from clusterman.cli.views.decisions import print_history_line
    from clusterman.cli.views.output import print_json, say
    from clusterman.config.locating import choices
    from clusterman.operations.decisions import Filter, merged, search
    from clusterman.times import parse_past

    now = time.time()
    first = parse_past(start, now, "--since") if start else 0
    last = _through(end, now, "--until") if end else now + 3600
    if first > last:
        raise ConfigError(f"--since ({moment(first)}) is after --until ({moment(last)}); swap them")
    wanted = Filter(changes=changes, failed=failed, reason=reason, node=node, dry_runs=dry_runs)
    if named.single:
        pool = named.single.adapters()
        pools, found, where = None, search(pool.store, first, last, limit, wanted), pool.store_name
    else:
        pools, where = named.pool_set(), "these pools"
        found = merged(pools.each(lambda pool: search(pool.store, first, last, limit, wanted)).values(), limit)
    width = max((len(record.pool) for record in found.records), default=0) if pools else 0
    for record in found.records:
        print_json(record) if as_json else print_history_line(record, width)
    if not found.records:
        known = f"; {choices(reason, found.codes_seen, 'reasons in that time')}" if reason and found.codes_seen else ""
        say(f"no decision in {where} matches{known}", sys.stderr)
    if pools:
        from clusterman.cli.views.pools import finish

        finish(pools)


def _through(text: str, now: float, flag: str) -> float:
    """Times are printed in whole seconds, so a time that is pasted back must include that whole second."""
    from clusterman.times import parse_past

    return math.floor(parse_past(text, now, flag)) + 0.999999
