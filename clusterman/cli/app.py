"""The `clusterman` command. Subcommands import what they need when they run, so that --help is instant."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from clusterman import __version__
from clusterman.cli import logs, options, parsing
from clusterman.cli.commands import (
    autoscale,
    demo,
    lookup,
    manage,
    metrics,
    migrate,
    pause,
    plan,
    savings,
    services,
    setup,
    signals,
    simulate,
    status,
    storage,
    why,
)
from clusterman.errors import ClustermanError, ConfigError

app = typer.Typer(
    cls=parsing.Group,
    help="Scales pools of AWS instances under Kubernetes or Mesos. Try `clusterman savings`.",
    no_args_is_help=True,
    # Typer's tracebacks print local variables, which can hold credentials.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Get started": [savings.savings, demo.demo, plan.plan, setup.init, setup.doctor, setup.schema],
    "Run": [autoscale.autoscale, services.drainer, services.collect],
    "See": [status.status, why.why, why.history, plan.snapshot],
    "Take control": [
        pause.disable,
        pause.enable,
        pause.offset,
        manage.manage,
        migrate.migrate,
        migrate.migrate_stop,
    ],
    "Simulate": [simulate.simulate, simulate.tune, metrics.generate_data],
    "Look up": [lookup.list_clusters, lookup.list_pools, lookup.node_info],
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        # So that -5 is a number.
        _settings = {"ignore_unknown_options": _command is pause.offset}
        app.command(cls=parsing.Command, rich_help_panel=_panel, context_settings=_settings)(_command)
for _name, _group, _panel in (
    ("metrics", metrics.app, "Simulate"),
    ("storage", storage.app, "Run"),
    ("signal", signals.app, "Run"),
):
    for _subcommand in _group.registered_commands:
        _subcommand.cls = parsing.Command
    app.add_typer(_group, name=_name, cls=parsing.Group, rich_help_panel=_panel)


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
    if log_level:
        logs.set_up_logging(log_level)
    context.obj = options.Common(service_file, log_level)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    logs.escape_by_default()
    try:
        app(prog_name="clusterman")
    except ClustermanError as error:
        # A message lists several errors on indented lines. Any other newline comes from a name.
        print("clusterman: " + "\n  ".join(map(logs.escaped, str(error).split("\n  "))), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
