"""The service file, the pool file and the flags, each checked, and merged in that order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from staticconf.config import ConfigNamespace
from staticconf.loader import flatten_dict

from clusterman.config import schema
from clusterman.config.checking import Checker, Findings
from clusterman.config.documents import parse_document, read_document
from clusterman.errors import ConfigError


class Layer(msgspec.Struct, frozen=True):
    origin: str
    values: dict[str, Any]


def read_layer(path: Path, section: type[schema.Section], findings: Findings) -> Layer:
    try:
        return Layer(str(path), Checker(str(path), findings).document(read_document(path), section))
    except ConfigError as error:
        findings.errors.append(str(error))
        return Layer(str(path), {})


def override_layer(text: str, findings: Findings) -> Layer:
    key, equals, value = text.partition("=")
    if not equals or not key or not value.strip():
        findings.error("--set", key, "needs a value, as in --set autoscaling.setpoint=0.8")
        return Layer("--set", {})
    document = parse_document(value, f"--set {key}")
    for part in reversed(key.strip().split(".")):
        document = {part: document}
    return Layer("--set", Checker("--set", findings).document(document, schema.PoolFile))


def merge(layers: Sequence[Layer]) -> dict[str, Any]:
    # staticconf's registry is not used, because its namespaces are global and keep old keys.
    namespace = ConfigNamespace("pool")
    prices: dict[str, float] = {}  # kept apart, since every instance type has a dot in its name
    for layer in layers:
        values = {key: value for key, value in layer.values.items() if key in schema.PoolFile.__struct_fields__}
        # Flattening would read a dot in a parameter's name as nesting. It does not flatten a list.
        if isinstance(parameters := values.get("autoscale_signal", {}).get("parameters"), dict):
            values["autoscale_signal"] = {**values["autoscale_signal"], "parameters": [parameters]}
        prices |= values.pop("on_demand_prices", {})
        namespace.update_values(flatten_dict(values))
    return {**namespace.get_config_dict(), "on_demand_prices": prices}


def origin_of(key: str, layers: Sequence[Layer]) -> str:
    return next(
        (layer.origin for layer in reversed(layers) if key in dict(flatten_dict(layer.values))), layers[-1].origin
    )
