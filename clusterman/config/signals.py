"""A pool's signals, from its layers."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import msgspec

from clusterman.config import schema
from clusterman.config.checking import Checker, Findings
from clusterman.config.layers import Layer, merge
from clusterman.config.locating import beside
from clusterman.config.settings import (
    SignalSettings,
)
from clusterman.core.record import PoolId

_DEFAULT_APP: Final = "__default__"


def signals_of(
    layers: Sequence[Layer], pool: PoolId, merged: schema.PoolFile, findings: Findings
) -> tuple[SignalSettings | None, SignalSettings]:
    """The pool's own signal, if it names one, and the default. Parameters never pass from one signal to another."""
    role = merged.autoscaling.default_signal_role
    if not {"name", "internal"} & merge(layers[1:]).get("autoscale_signal", {}).keys():
        return None, _signal(layers, role, _DEFAULT_APP, findings)
    return _signal(layers[1:], pool.pool, pool.pool, findings), _signal(layers[:1], role, _DEFAULT_APP, findings)


def _signal(layers: Sequence[Layer], namespace: str | None, app: str, findings: Findings) -> SignalSettings:
    signal = msgspec.convert(merge(layers).get("autoscale_signal", {}), schema.Signal)
    origin = next((layer.origin for layer in reversed(layers) if "autoscale_signal" in layer.values), layers[0].origin)
    parameters: dict[str, Any] = {}
    for entry in [signal.parameters] if isinstance(signal.parameters, Mapping) else signal.parameters:
        parameters |= entry
    if signal.internal or (signal.internal is None and signal.name is None):
        checked = Checker(origin, findings).document(
            parameters, schema.PendingPodsParameters, "autoscale_signal.parameters"
        )
        return SignalSettings(name=None, parameters=checked)

    if signal.name is None:
        findings.error(origin, "autoscale_signal", "needs a name, or `internal: true` for the pending-pods signal")
    if not (signal.namespace or namespace or signal.socket):
        findings.error(origin, "autoscaling.default_signal_role", "is needed: it is the default signal's namespace")
    for position, metric in enumerate(signal.required_metrics):
        key = f"autoscale_signal.required_metrics[{position}]"
        try:
            if metric.regex and re.compile(metric.name) and metric.type != "app_metrics":
                findings.error(origin, f"{key}.regex", "works only with app_metrics")
        except re.error as error:
            findings.error(origin, f"{key}.name", f"is not a regular expression: {error}")
    return SignalSettings(
        name=signal.name,
        namespace=signal.namespace or namespace or "",
        app=app,
        socket=signal.socket
        and (signal.socket if signal.socket[0] == "@" else str(beside(Path(origin), signal.socket))),
        timeout_seconds=signal.timeout_seconds,
        parameters=parameters,
        required_metrics=tuple(signal.required_metrics),
    )
