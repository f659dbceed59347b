"""Options that several commands share."""

import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clusterman.cli import completion
from clusterman.cli.logs import LogFormat as LogFormat
from clusterman.cli.logs import LogLevel as LogLevel
from clusterman.cli.logs import set_up_logging
from clusterman.errors import ConfigError

if TYPE_CHECKING:
    from clusterman.config.installation import Installation
    from clusterman.config.selection import Selection
    from clusterman.config.settings import Settings
    from clusterman.operations.pool_set import PoolSet
    from clusterman.wiring.adapters import Adapters


@dataclass(frozen=True)
class Common:
    """The options that come before the subcommand."""

    service_file: Path | None
    log_level: LogLevel | None


ServiceFile = Annotated[
    Path | None,
    typer.Option("--env-config-path", help="The service file. By default $CMAN_ENV_CONFIG_PATH, then Clusterman's."),
]
Verbosity = Annotated[
    LogLevel | None, typer.Option("--log-level", case_sensitive=False, help="The lowest level to log.")
]
LogStyle = Annotated[LogFormat, typer.Option("--log-format", case_sensitive=False)]
Cluster = Annotated[
    str,
    typer.Option(
        "--cluster", envvar="CMAN_CLUSTER", autocompletion=completion.clusters, help="A cluster in the service file."
    ),
]
Pool = Annotated[
    str, typer.Option("--pool", "--role", envvar="CMAN_POOL", autocompletion=completion.pools, help="The pool.")
]


def _named_pools(ctx: typer.Context, names: list[str]) -> list[str]:
    source = getattr(ctx.get_parameter_source("pools"), "name", None)
    if source == "COMMANDLINE" and ctx.params.get("all_pools") and not ctx.resilient_parsing:
        ctx.fail("--pool and --all-pools contradict each other; pass only one")
    # The variable holds one name, which the parser would split at spaces.
    return [os.environ["CMAN_POOL"]] if source == "ENVIRONMENT" else list(dict.fromkeys(names))


Pools = Annotated[
    list[str],
    typer.Option(
        "--pool",
        "--role",
        envvar="CMAN_POOL",
        autocompletion=completion.pools,
        callback=_named_pools,
        help="The pool. Repeatable.",
    ),
]
AllPools = Annotated[bool, typer.Option("--all-pools", is_eager=True, help="Every pool of the cluster.")]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", envvar="CMAN_SCHEDULER", help="Needed only if the pool has a file for each scheduler."),
]
PoolDirectory = Annotated[
    Path | None, typer.Option("--cluster-config-directory", help="Holds the pool files, as CLUSTER/POOL.SCHEDULER.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a pool key, as in autoscaling.setpoint=0.8. Repeatable."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Start = Annotated[str | None, typer.Option("--start-time", help="By default, the earliest.")]
End = Annotated[str | None, typer.Option("--end-time", help="By default, the latest.")]
Scan = Annotated[
    bool, typer.Option("--scan", help="In DynamoDB, read whole tables to find metrics that the config does not name.")
]
GroupLabel = Annotated[
    str | None, typer.Option("--group-label", metavar="LABEL", help="The node label that names each node's group.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one record a line.")]


@dataclass(frozen=True)
class PoolOptions:
    cluster: Cluster
    pool: Pool = "default"
    scheduler: Scheduler = None
    directory: PoolDirectory = None
    service_file: ServiceFile = None

    def load(self, overrides: Sequence[str] = ()) -> "Settings":
        from msgspec import structs

        from clusterman.config.loading import load_settings
        from clusterman.operations.unused import ONLY_FOR_A_SIMULATION, unused_overrides

        settings = load_settings(self.service_file, self.cluster, self.pool, self.scheduler, self.directory, overrides)
        unused = unused_overrides(overrides, ONLY_FOR_A_SIMULATION, "outside a simulation")
        return structs.replace(settings, warnings=(*settings.warnings, *unused))

    def adapters(self, overrides: Sequence[str] = ()) -> "Adapters":
        from clusterman.wiring.adapters import Adapters

        return Adapters(self.load(overrides))


@dataclass(frozen=True)
class PoolsOptions:
    cluster: Cluster
    pools: Pools = ("default",)  # type: ignore[assignment]
    all_pools: AllPools = False
    scheduler: Scheduler = None
    directory: PoolDirectory = None
    service_file: ServiceFile = None

    @property
    def selection(self) -> "Selection":
        from clusterman.config.selection import Selection

        names = None if self.all_pools else self.pools
        return Selection(self.cluster, names, self.scheduler, self.service_file, self.directory)

    @property
    def single(self) -> PoolOptions | None:
        """None if several pools, or all, were asked for."""
        return None if self.all_pools or len(self.pools) > 1 else self._one(self.pools[0], self.scheduler)

    def loader(self, overrides: Sequence[str] = ()) -> Callable[[str, str | None], "Settings"]:
        """The function takes a pool's name and scheduler."""
        return lambda pool, scheduler: self._one(pool, scheduler).load(overrides)

    def pool_set(self, overrides: Sequence[str] = ()) -> "PoolSet":
        from clusterman.operations.pool_set import PoolSet

        return PoolSet(self.selection, self.loader(overrides))

    def _one(self, pool: str, scheduler: str | None) -> PoolOptions:
        return PoolOptions(self.cluster, pool, scheduler, self.directory, self.service_file)


@dataclass(frozen=True)
class ServiceOptions:
    directory: PoolDirectory = None
    service_file: ServiceFile = None

    def installation(self) -> "Installation":
        from clusterman.config.installation import Installation

        return Installation(self.service_file, self.directory)


def pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise ConfigError(f"{flag}: {text!r:.60} needs a name, an equals sign and a value")
        if found.setdefault(name.lower(), value) != value:
            raise ConfigError(f"{flag}: {name:.40} is given twice")
    return found


def start_service(level: LogLevel, style: LogFormat, *, stoppable: bool = True) -> None:
    if stoppable:
        # Until the loop has its own handlers, there is nothing to shut down and no config to reload.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    set_up_logging(level, style)


def with_options(group: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows typer a dataclass's fields as options, in place of the command's first parameter.

    An option that was left out takes the value of the same name from before the subcommand.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = inspect.signature(group).parameters
        context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        own = list(inspect.signature(command).parameters.values())[1:]
        parameters = [each.replace(kind=context.kind) for each in (context, *shared.values(), *own)]

        @functools.wraps(command)
        def wrapper(context: typer.Context, **given: Any) -> None:
            given |= {name: value for name, value in vars(context.obj).items() if name in given and given[name] is None}
            command(group(**{name: given.pop(name) for name in shared}), **given)

        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
