"""Demand from a Prometheus range query, live or saved."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import msgspec

from clusterman import http_client
from clusterman.core.resources import RESOURCES
from clusterman.core.wording import count
from clusterman.errors import ConfigError, ObservationError
from clusterman.traces.columns import Conventions
from clusterman.traces.demand import Trace, trace_of
from clusterman.traces.files import read_json
from clusterman.traces.units import RESOURCE_UNITS

_POINTS_PER_QUERY: Final = 10_000
_MAX_QUERIES: Final = 200
# The values of the `resource` label in kube-state-metrics.
_KUBERNETES_NAMES: Final = {"cpu": "cpus", "memory": "mem", "ephemeral_storage": "disk", "nvidia_com_gpu": "gpus"}


class _Series(msgspec.Struct):
    values: list[tuple[float, float]]
    metric: dict[str, str] = {}


class _Data(msgspec.Struct):
    result: list[_Series] = []


class _Reply(msgspec.Struct):
    status: str
    data: _Data = msgspec.field(default_factory=_Data)
    error: str = ""
    warnings: list[str] = []


def read_reply(path: Path, conventions: Conventions) -> Trace:
    """A series is for the resource in its `resource` label, or else for the one in `--column`, or else for cpus."""
    conventions.check(RESOURCE_UNITS)
    if len(conventions.columns) > 1 or any(heading.lower() != "value" for heading in conventions.columns.values()):
        raise ConfigError(f"{path}: a Prometheus reply has one column; pass one option such as --column mem=value")
    reply = read_json(path, _Reply, "the reply to a Prometheus range query")
    found: dict[str, list[_Series]] = {}
    for series in _checked(reply, str(path)):
        label = series.metric.get("resource") or next(iter(conventions.columns), None)
        if label is None and re.search("memory|bytes|gpu", metric := series.metric.get("__name__", "")):
            raise ConfigError(
                f"{path}: {metric!r:.80} does not look like cpus; say what it is, as in --column mem=value"
            )
        name = _KUBERNETES_NAMES.get(label or "cpus", label or "cpus")
        if name not in RESOURCES:
            raise ConfigError(f"{path}: a series has resource={name!r:.40}; it must be one of {', '.join(RESOURCES)}")
        found.setdefault(name, []).append(series)
    samples = {name: _samples(each, name, conventions, str(path)) for name, each in found.items()}
    return _trace(samples, reply.warnings, str(path))


def query_demand(
    url: str, queries: Mapping[str, str], start: float, end: float, step: float, conventions: Conventions
) -> Trace:
    conventions.check(RESOURCE_UNITS)
    span = step * _POINTS_PER_QUERY
    if (end - start) / span > _MAX_QUERIES:
        raise ConfigError(
            f"that is more than the limit of {_MAX_QUERIES * _POINTS_PER_QUERY:,} samples; move --start-time"
        )
    series: dict[str, dict[float, float]] = {name: {} for name in queries}
    warnings: list[str] = []
    for name, query in queries.items():
        for part in range(math.ceil((end - start) / span)):
            first = start + part * span
            reply = _query(
                url, {"query": query, "start": str(first), "end": str(min(first + span, end)), "step": str(step)}
            )
            series[name] |= _samples(_checked(reply, f"--query {name}"), name, conventions, f"--query {name}")
            warnings += reply.warnings
        if not any(map(math.isfinite, series[name].values())):
            raise ConfigError(f"--query {name}: Prometheus has nothing for it in that time")
    return _trace(series, warnings, "Prometheus")


def _query(url: str, fields: dict[str, str]) -> _Reply:
    try:
        status, body = http_client.get(url.rstrip("/") + "/api/v1/query_range", query=fields, timeout=120)
    except http_client.RequestFailed as error:
        raise ObservationError(f"Prometheus cannot be reached ({error}); check --prometheus") from None
    try:
        return msgspec.json.decode(body, type=_Reply, strict=False)
    except msgspec.DecodeError:
        raise ObservationError(f"--prometheus answered {status} with a body that is not a Prometheus reply") from None


def _checked(reply: _Reply, origin: str) -> list[_Series]:
    if reply.status != "success":
        raise ConfigError(f"{origin}: Prometheus refused the query: {reply.error}")
    return reply.data.result


def _samples(found: list[_Series], name: str, conventions: Conventions, origin: str) -> dict[float, float]:
    if len(found) > 1:
        raise ConfigError(f"{origin}: has {len(found)} series for one resource; wrap the query in sum()")
    if not found:
        return {}
    labels = found[0].metric
    # kube-state-metrics always gives these two resources in bytes.
    unit = "bytes" if labels.get("resource") in ("memory", "ephemeral_storage") else labels.get("unit", "")
    factor = RESOURCE_UNITS[name].get(conventions.units.get(name, unit), 1)
    samples = {time: value * factor for time, value in found[0].values}
    if not all(0 <= value < 1e15 for value in samples.values() if math.isfinite(value)):
        raise ConfigError(f"{origin}: has a value that is negative or above 1e15; see --unit {name}=UNIT")
    return samples


def _trace(series: dict[str, dict[float, float]], warnings: list[str], origin: str) -> Trace:
    finite = {name: {t: value for t, value in each.items() if math.isfinite(value)} for name, each in series.items()}
    notes = [
        f"left out {count(number, 'sample')} of {name} with the value NaN or Inf"
        for name in series
        if (number := len(series[name]) - len(finite[name]))
    ]
    notes += [f"Prometheus warns: {warning}" for warning in sorted(set(warnings))]
    trace = trace_of(finite, origin)
    return msgspec.structs.replace(trace, notes=(*trace.notes, *notes))
