from typing import Annotated

import typer

from clusterman.cli import options


@options.with_options(options.PoolOptions)
def why(
    named: options.PoolOptions,
    subject: Annotated[
        str | None, typer.Argument(metavar="[node/NAME | pod/NAMESPACE/NAME]", show_default=False)
    ] = None,
    at: Annotated[str | None, typer.Option("--at", help="The decision in force then, such as -2h or 03:10.")] = None,
    as_json: options.Json = False,
) -> None:
    """Explain the latest decision, or what it means for one node or pod.

    Example: clusterman why pod/shop/cart-7d9f --cluster prod --pool web
    """
    from clusterman.operations import why as answers

    answers.why(named, subject, at, as_json=as_json)


@options.with_options(options.PoolOptions)
def history(
    named: options.PoolOptions,
    start: Annotated[str | None, typer.Option("--since", "--start-time", help="Such as 2h, or a time.")] = None,
    end: Annotated[str | None, typer.Option("--until", "--end-time", help="By default, now.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**6, help="The latest so many.")] = 20,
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
    from clusterman.operations import why as answers

    wanted = answers.Filter(changes=changes, failed=failed, reason=reason, node=node, dry_runs=dry_runs)
    answers.history(named, start, end, limit, wanted, as_json=as_json)
