import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from clusterman.cli import options
from clusterman.core.wording import count, figure, moment
from clusterman.errors import ConfigError, ObservationError, SignalError

if TYPE_CHECKING:
    from clusterman.readings import Answer

app = typer.Typer(help="Try a pool's signals, or host one on a socket.", no_args_is_help=True)


@app.command("test")
@options.with_options(options.PoolOptions)
def try_signals(named: options.PoolOptions, overrides: options.Overrides = None, as_json: options.Json = False) -> None:
    """Evaluate the pool's signals once, as a dry run, and show what each was given and said.

    Example: clusterman signal test --cluster prod --pool web
    """
    from clusterman.autoscaler import Autoscaler
    from clusterman.wiring.adapters import build_autoscaler

    pool = named.adapters(overrides or ())
    store = pool.store_for(lambda: True, dry_run=True)
    with contextlib.closing(build_autoscaler(Autoscaler, pool.settings, pool.manager(), store)) as autoscaler:
        record, answers = autoscaler.dry_run(), autoscaler.answers
    if record.current_target is None:
        raise ObservationError(record.reasons[0].message)
    for answer in answers:
        print(msgspec.json.encode(_entry(answer)).decode() if as_json else "\n".join(_lines(answer)))
    if not as_json:
        wanted = figure(record.wanted_target or 0)
        print(f"Together: {_amounts(record.request.stated())}, for which the pool wants {wanted}")
    if any(answer.error for answer in answers):
        raise typer.Exit(1)


@app.command()
def serve(
    target: Annotated[str, typer.Argument(help="module:Class, or an entry point's name.")],
    address: Annotated[str | None, typer.Option("--socket", help="A path, or @ and an abstract name.")] = None,
    application: Annotated[str, typer.Option("--app", help="The pool, for Clusterman's default address.")] = "default",
    namespace: Annotated[str | None, typer.Option(help="By default, the app.")] = None,
    name: Annotated[str | None, typer.Option(help="By default, the class's name.")] = None,
) -> None:
    """Host a signal class on Clusterman's socket protocol.

    Example: clusterman signal serve my_signals:Backlog --app web
    """
    from clusterman.cli.logs import set_up_logging
    from clusterman.signals import ExternalSignal
    from clusterman.signals.plugins import load_class
    from clusterman.signals.serving import SignalServer

    set_up_logging(options.LogLevel.INFO)
    address = address or ExternalSignal.address_of(
        namespace or application, name or target.rpartition(":")[2], application
    )
    try:
        server = SignalServer(address, load_class(target, os.getcwd()))
    except SignalError as error:
        raise ConfigError(str(error)) from error
    except OSError as error:
        raise ConfigError(f"cannot listen on {address}: {error}; if no server has it, remove the file") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"serving {target} on {address}", file=sys.stderr, flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
    if not address.startswith("@"):
        Path(address).unlink(missing_ok=True)


def _entry(answer: "Answer") -> dict[str, object]:
    context = answer.context
    # Only the parameters' names, since their values may be secrets.
    given = context and {"parameters": sorted(context.parameters), "metrics": context.metrics, "pool": context.pool}
    return {"signal": answer.source.name, "inputs": given, "request": answer.request, "error": answer.error}


def _amounts(amounts: dict[str, float]) -> str:
    return ", ".join(f"{figure(n)} {name}" for name, n in amounts.items() if n) or ("zero" if amounts else "no opinion")


def _lines(answer: "Answer") -> list[str]:
    lines = [answer.source.name]
    if context := answer.context:
        pool = context.pool
        for title, resources in (("total", pool.total), ("allocated", pool.allocated), ("pending", pool.pending)):
            lines.append(f"  {title:11}{_amounts(msgspec.structs.asdict(resources))}")
        lines += [f"  parameters {', '.join(context.parameters)}"] if context.parameters else []
        for name, points in context.metrics.items():
            latest = f", the latest {points[-1][1]} at {moment(points[-1][0])}" if points else ""
            lines.append(f"  metric     {name}: {count(len(points), 'point')}{latest}")
    lines.append(
        f"  asks for   {_amounts(answer.request.stated())}" if answer.request else f"  FAILED     {answer.error}"
    )
    return [*lines, ""]
