"""Finds the `--set` keys and the flags that a command accepts but cannot use, so that it can say so."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final

from clusterman.config.checking import Findings
from clusterman.config.layers import override_layer

if TYPE_CHECKING:
    from clusterman.operations.simulation.request import SimulationRequest

# Each entry is a key, or a section that stands for all of its keys.
ONLY_FOR_A_LIVE_POOL: Final = (
    "alert_on_max_capacity",
    "alerts",
    "draining.interruption_queue_url",
    "draining.lifecycle_hooks",
    "draining.process_spot_warnings",
    "node_migration.trigger.event",
    "non_batch_framework_prefixes",
    "resource_groups",
    "sensu_config",
    "storage",
)
ONLY_FOR_A_SIMULATION: Final = ("simulation",)


def unused_overrides(overrides: Sequence[str], unused: Sequence[str], why: str) -> list[str]:
    """Returns a warning for each entry of `unused` that the overrides set."""
    layers = [override_layer(text, Findings()).values for text in overrides]
    return [f"--set {key} has no effect {why}" for key in unused if any(_has(values, key) for values in layers)]


def unused_flags(flags: Mapping[str, object], why: str) -> list[str]:
    """Returns a warning for each flag that has a value."""
    return [f"{flag} has no effect {why}" for flag, value in flags.items() if value]


def unused_without_cluster(scheduler: str | None, directory: object) -> list[str]:
    typed = scheduler != os.environ.get("CMAN_SCHEDULER") and scheduler
    return unused_flags({"--scheduler": typed, "--cluster-config-directory": directory}, "without --cluster")


def unused_in_simulation(request: "SimulationRequest") -> Iterator[str]:
    overrides = request.overrides
    yield from unused_overrides(overrides, (*ONLY_FOR_A_LIVE_POOL, "safe_to_evict_key"), "in a simulation")
    yield from unused_overrides(overrides, ["on_demand_prices"], "in a simulation; give the nodes a price")
    if request.nodes:
        yield from unused_overrides(overrides, ONLY_FOR_A_SIMULATION, "with --node")
    if not request.prometheus:
        yield from unused_flags({"--query": request.queries}, "without --prometheus")
    if not request.cluster:
        yield from unused_without_cluster(request.scheduler, request.directory)
    if not (request.demand or request.pods):
        conventions = {"--date-order": request.conventions.date_order, "--decimal": request.conventions.decimal}
        yield from unused_flags(conventions, "without --demand or --pods")


def _has(values: Any, key: str) -> bool:
    first, _, rest = key.partition(".")
    return isinstance(values, dict) and first in values and (not rest or _has(values[first], rest))
