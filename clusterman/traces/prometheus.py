"""Demand from a Prometheus range query, live or saved."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import msgspec

from clusterman import http_client
from clusterman.core.resources import RESOURCES
from clusterman.errors import ConfigError, ObservationError
from clusterman.traces.demand import Trace, trace_of
from clusterman.traces.files import read_json

_POINTS_PER_QUERY: Final = 10_000
_MAX_QUERIES: Final = 200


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


def read_reply(path: Path) -> Trace:
    """Each series is for the resource in its `resource` label, or else for cpus."""
    reply = read_json(path, _Reply, "the reply to a Prometheus range query")
    found: dict[str, list[_Series]] = {}
    for series in _checked(reply, str(path)):
        name = series.metric.get("resource", "cpus")
        if name not in RESOURCES:
            raise ConfigError(f"{path}: a series has resource={name!r:.40}; it must be one of {', '.join(RESOURCES)}")
        found.setdefault(name, []).append(series)
    return _with_warnings(
        reply.warnings, trace_of({name: _samples(s, str(path)) for name, s in found.items()}, str(path))
    )


def query_demand(url: str, queries: Mapping[str, str], start: float, end: float, step: float) -> Trace:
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
            series[name] |= _samples(_checked(reply, f"--query {name}"), f"--query {name}")
            warnings += reply.warnings
        if not series[name]:
            raise ConfigError(f"--query {name}: Prometheus has nothing for it in that time")
    return _with_warnings(warnings, trace_of(series, "Prometheus"))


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


def _samples(found: list[_Series], origin: str) -> dict[float, float]:
    if len(found) > 1:
        raise ConfigError(f"{origin}: has {len(found)} series for one resource; wrap the query in sum()")
    samples = {time: value for series in found for time, value in series.values if math.isfinite(value)}
    if not all(0 <= value < 1e15 for value in samples.values()):
        raise ConfigError(f"{origin}: has a value that is negative or above 1e15")
    return samples


def _with_warnings(warnings: list[str], trace: Trace) -> Trace:
    return msgspec.structs.replace(
        trace, notes=(*trace.notes, *(f"Prometheus warns: {w}" for w in sorted(set(warnings))))
    )
