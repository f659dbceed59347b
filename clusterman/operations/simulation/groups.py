"""The node groups of a simulated pool, with their prices."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from clusterman.config import schema
from clusterman.config.checking import Checker, Findings
from clusterman.config.settings import SimulationSettings
from clusterman.core.metrics import MetricType, spot_price_key
from clusterman.core.resources import Resources
from clusterman.core.wording import moment
from clusterman.errors import ConfigError
from clusterman.operations.simulation.history import History
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.simulator.replay import NodeGroup
from clusterman.traces.prices import Prices, read_spot_prices


def configured_groups(request: SimulationRequest, settings: SimulationSettings) -> list[schema.SimulatedGroup]:
    return [_parse_node(text, number) for number, text in enumerate(request.nodes, 1)] or list(settings.groups)


def recorded_groups(request: SimulationRequest, history: History, notes: list[str]) -> tuple[NodeGroup, ...]:
    """Returns the real pool's groups or, if its metrics do not describe them, one group of its average node."""
    if history.real_pool and (groups := history.real_pool.groups(notes)):
        mean, stdev = _join_delay(request, schema.SimulatedGroup())
        return tuple(structs.replace(group, join_seconds=mean, join_stdev_seconds=stdev) for group in groups)
    if size := history.node_size:
        notes.append("these metrics do not describe the pool's groups, so it is simulated with one average node")
        average = schema.SimulatedGroup(cpus=size.cpus, mem=size.mem, disk=size.disk, gpus=round(size.gpus))
        return (build_group(average, request, history, notes),)
    raise ConfigError("the size of a node is unknown; pass --node cpus=8,mem=65536, or set simulation.groups")


def build_group(
    group: schema.SimulatedGroup, request: SimulationRequest, history: History, notes: list[str]
) -> NodeGroup:
    """Adds to `notes` whatever it has to assume."""
    if not (group.cpus or group.mem or group.disk or group.gpus):
        raise ConfigError(f"the nodes of {group.name} have no resources; give them cpus, mem, disk or gpus")
    prices = _prices(group, history, notes)
    mean, stdev = _join_delay(request, group)
    return NodeGroup(
        name=group.name,
        size=Resources(group.cpus, group.mem, group.disk, group.gpus),
        prices=prices,
        pods=group.pods,
        weight=group.weight,
        priority=group.priority,
        max_size=group.max_size,
        hourly_billing=group.billing == "hour",
        join_seconds=mean,
        join_stdev_seconds=stdev,
        interruptions_per_day=group.interruptions_per_day,
        launch_failure_share=group.launch_failure_share,
        direct_group=group.direct_group,
    )


def check_direct_groups(groups: Sequence[NodeGroup]) -> None:
    first_types: dict[str, NodeGroup] = {}
    for group in groups:
        if (name := group.direct_group) is None:
            continue
        if any(other.name == name and other.direct_group is None for other in groups):
            raise ConfigError(f"direct_group {name} has the name of another group; rename one of them")
        if group.weight != 1:
            raise ConfigError(f"{group.name} is in a direct group, where each instance weighs 1; remove its weight")
        first = first_types.setdefault(name, group)
        for key in ("priority", "max_size", "join_seconds", "join_stdev_seconds"):
            if getattr(group, key) != getattr(first, key):
                raise ConfigError(f"{first.name} and {group.name} are in direct_group {name}; give them the same {key}")


def _join_delay(request: SimulationRequest, group: schema.SimulatedGroup) -> tuple[float, float]:
    mean, stdev = request.join_delay or (group.join_seconds, group.join_stdev_seconds)
    if not (0 <= mean < 1e9 and 0 <= stdev < 1e9):
        raise ConfigError("--join-delay-params: takes a mean and a standard deviation in seconds, such as 300 30")
    return mean, stdev


def _prices(group: schema.SimulatedGroup, history: History, notes: list[str]) -> Prices:
    if prices := _spot_prices(group, history, notes):
        times = history.trace.times
        if prices.times[0] > times[0] or prices.times[-1] < times[-1] - 86400:
            known = f"{moment(prices.times[0])} to {moment(prices.times[-1])}"
            notes.append(f"the spot prices of {group.name} run from {known}; at other times the nearest price is used")
        return prices
    if group.price is None:
        notes.append("no price is given, so a node-hour costs 1")
    return Prices({0: 1 if group.price is None else group.price})


def _spot_prices(group: schema.SimulatedGroup, history: History, notes: list[str]) -> Prices | None:
    if group.spot_prices:
        return read_spot_prices(Path(group.spot_prices), group.instance_type, group.zone)
    if group.price is not None or not (group.instance_type and group.zone):
        return None
    points = history.store.series(MetricType.METADATA, spot_price_key(group.instance_type, group.zone), 0, math.inf)
    if recorded := {float(time): value for time, value in points if isinstance(value, int | float)}:
        return Prices(recorded)
    notes.append(f"`clusterman collect` has recorded no spot price of {group.instance_type} in {group.zone}")
    return None


def _parse_node(text: str, number: int) -> schema.SimulatedGroup:
    pairs = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError(f"--node: {text!r:.60} should be like cpus=8,mem=65536,price=0.38")
    if len({key.strip().lower() for key, _, _ in pairs}) < len(pairs):
        raise ConfigError(f"--node: {text!r:.60} has a key twice; give each group its own --node")
    findings = Findings()
    given = {"name": f"group-{number}", **{key.strip().lower(): value.strip() for key, _, value in pairs}}
    values = Checker("--node", findings).document(given, schema.SimulatedGroup)
    findings.raise_errors()
    return msgspec.convert(values, schema.SimulatedGroup)
