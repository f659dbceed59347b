"""The `signal` commands."""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from clusterman.cli import options
from clusterman.errors import ConfigError, SignalError

app = typer.Typer(help="Try a pool's signals, or host one on a socket.", no_args_is_help=True)


@app.command("test")
@options.with_options(options.PoolOptions)
def signal_test(named: options.PoolOptions, overrides: options.Overrides = None, as_json: options.Json = False) -> None:
    """Evaluate the pool's signals once, as a dry run, and show each one's inputs and answer.

    Example: clusterman signal test --cluster prod --pool web
    """
    from clusterman.cli.views.output import warn
    from clusterman.cli.views.signals import print_answers
    from clusterman.operations.try_signals import try_signals

    pool = named.adapters(overrides or ())
    warn(*pool.settings.warnings)
    record, answers = try_signals(pool)
    print_answers(record, answers, as_json=as_json)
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
    from clusterman.cli.logs import log_by_default
    from clusterman.cli.views.output import say, warn
    from clusterman.operations.unused import unused_flags
    from clusterman.signals import ExternalSignal
    from clusterman.signals.plugins import load_class
    from clusterman.signals.serving import SignalServer

    log_by_default(options.LogLevel.INFO)
    if address:
        parts = {"--app": application != "default", "--namespace": namespace, "--name": name}
        warn(*unused_flags(parts, "with --socket"))
    address = address or ExternalSignal.address_of(
        namespace or application, name or target.rpartition(":")[2], application
    )
    try:
        server = SignalServer(address, load_class(target, os.getcwd()))
    except SignalError as error:
        raise ConfigError(str(error)) from error
    except OSError as error:
        raise ConfigError(f"cannot listen on {address}: {error}; if no server is using it, remove the file") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say(f"serving {target} on {address}", sys.stderr)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()
    if not address.startswith("@"):
        Path(address).unlink(missing_ok=True)
