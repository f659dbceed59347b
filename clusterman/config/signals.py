"""A pool's signals, from its layers."""

import importlib.metadata
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

import msgspec
from cronsim import CronSim, CronSimError

from clusterman.config import schema, signal_schema
from clusterman.config.checking import Checker, Findings
from clusterman.config.layers import Layer, merge
from clusterman.config.locating import beside, choices
from clusterman.config.settings import SignalSettings
from clusterman.config.time_zones import time_zone_error
from clusterman.core.record import PoolId
from clusterman.core.resources import RESOURCES

_DEFAULT_APP: Final = "__default__"
_CHOOSING_KEYS: Final = frozenset({"name", "internal", "type", "signals"})


def signals_of(
    layers: Sequence[Layer], pool: PoolId, merged: schema.PoolFile, findings: Findings
) -> tuple[SignalSettings | None, SignalSettings]:
    """Returns the pool's own signal, if it has one, and the default signal. They never share parameters."""
    role = merged.autoscaling.default_signal_role
    if not _CHOOSING_KEYS & merge(layers[1:]).get("autoscale_signal", {}).keys():
        return None, _signals(layers, role, _DEFAULT_APP, pool, findings)
    own = _signals(layers[1:], pool.pool, pool.pool, pool, findings)
    return own, _signals(layers[:1], role, _DEFAULT_APP, pool, findings)


def _signals(
    layers: Sequence[Layer], namespace: str | None, app: str, pool: PoolId, findings: Findings
) -> SignalSettings:
    section = msgspec.convert(merge(layers).get("autoscale_signal", {}), schema.Signals)
    files = [layer for layer in layers if layer.origin != "--set"]
    origin = next((layer.origin for layer in reversed(files) if "autoscale_signal" in layer.values), layers[0].origin)

    def one(signal: schema.Signal, path: str) -> SignalSettings:
        own_app = app if signal.type is None else pool.pool
        return _signal(signal, origin, path, namespace, signal.app or own_app, findings)

    if not section.signals:
        return one(section, "autoscale_signal")
    if section.name or section.type or section.internal or section.parameters:
        findings.error(origin, "autoscale_signal", "has both signals and a signal of its own; move that into the list")
    members = tuple(one(signal, f"autoscale_signal.signals[{n}]") for n, signal in enumerate(section.signals))
    if len({member.label for member in members}) < len(members):
        findings.error(origin, "autoscale_signal.signals", "two signals have the same name; give each a different name")
    return SignalSettings(name=None, kind="set", members=members, combine=section.combine)


def _signal(
    signal: schema.Signal, origin: str, path: str, namespace: str | None, app: str, findings: Findings
) -> SignalSettings:
    parameters: dict[str, Any] = {}
    for entry in [signal.parameters] if isinstance(signal.parameters, Mapping) else signal.parameters:
        parameters |= entry
    pending_pods = signal.internal or (signal.internal is None and signal.name is None)
    kind = signal.type or ("pending_pods" if pending_pods else "socket")
    kind = kind.lower() if kind.lower() in signal_schema.BUILT_IN else kind
    errors = list(_metric_errors(signal))
    if kind in signal_schema.BUILT_IN:
        earlier = len(findings.errors)
        parameters = Checker(origin, findings).document(parameters, signal_schema.BUILT_IN[kind], f"{path}.parameters")
        errors += _parameter_errors(kind, parameters) if len(findings.errors) == earlier else ()
    elif kind == "socket":
        if signal.name is None:
            errors.append(("", "needs a name, a type, or `internal: true` for the pending-pods signal"))
        if not (signal.namespace or namespace or signal.socket):
            findings.error(origin, "autoscaling.default_signal_role", "is needed: it is the default signal's namespace")
    elif not re.fullmatch(r"[\w.]+:\w+", kind):
        installed = importlib.metadata.entry_points(group="clusterman.signals").names
        if kind not in installed:
            known = choices(kind, [*signal_schema.BUILT_IN, *installed], "types")
            errors.append((".type", f"{kind:.60} is not a known type, and is not written as module:Class; {known}"))
    for key, message in errors:
        findings.error(origin, path + key, message)
    return SignalSettings(
        name=None if kind == "pending_pods" and signal.type is None else signal.name,
        kind=kind,
        namespace=signal.namespace or namespace or "",
        app=app,
        directory=str(Path(origin).parent.absolute()),
        socket=signal.socket
        and (signal.socket if signal.socket[0] == "@" else str(beside(Path(origin), signal.socket))),
        timeout_seconds=signal.timeout_seconds,
        max_memory_mb=signal.max_memory_mb,
        parameters=parameters,
        required_metrics=() if kind == "pending_pods" else tuple(signal.required_metrics),
    )


def _metric_errors(signal: schema.Signal) -> Iterator[tuple[str, str]]:
    for position, metric in enumerate(signal.required_metrics):
        try:
            if metric.regex and re.compile(metric.name) and metric.type != "app_metrics":
                yield f".required_metrics[{position}].regex", "works only with app_metrics"
        except re.error as error:
            yield f".required_metrics[{position}].name", f"is not a regular expression: {error}"


def _parameter_errors(kind: str, parameters: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if kind in ("prometheus", "queue", "headroom") and not any(map(parameters.get, RESOURCES)):
        yield ".parameters", f"needs at least one of {', '.join(RESOURCES)}"
    if kind != "schedule":
        return
    if message := time_zone_error(parameters.get("time_zone", "UTC")):
        yield ".parameters.time_zone", message
    for position, window in enumerate(parameters["windows"]):
        key = f".parameters.windows[{position}]"
        if ("end" in window) == ("minutes" in window):
            yield key, "needs exactly one of end and minutes"
        for edge in filter(window.__contains__, ("start", "end")):
            try:
                next(CronSim(window[edge], datetime(2000, 1, 1, tzinfo=UTC)))
            except (CronSimError, StopIteration) as error:
                yield f"{key}.{edge}", f"is not a cron time like '0 8 * * 1-5': {error or 'it never occurs'}"
