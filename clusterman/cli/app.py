"""The `clusterman` command. Subcommands import what they need when they run, so that --help is instant."""

import sys
from typing import Annotated

import typer

from clusterman import __version__
from clusterman.cli import autoscale, demo, metrics, options, pausing, signals, simulate
from clusterman.errors import ClustermanError, ConfigError

app = typer.Typer(
    help="Scales pools of AWS instances under Kubernetes. Try `clusterman demo`.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks can print local variables, and so credentials.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(autoscale.autoscale)
app.command()(pausing.disable)
app.command()(pausing.enable)
app.command()(simulate.simulate)
app.command()(simulate.tune)
app.command()(metrics.generate_data)
app.add_typer(metrics.app, name="metrics")
app.add_typer(signals.app, name="signal")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"clusterman {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    context: typer.Context,
    service_file: options.ServiceFile = None,
    log_level: options.Verbosity = None,
    version: Annotated[
        bool, typer.Option("--version", "-v", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = options.Common(service_file, log_level)


def main() -> None:
    try:
        app(prog_name="clusterman")
    except ClustermanError as error:
        print(f"clusterman: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
