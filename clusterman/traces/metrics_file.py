"""Reads and writes Clusterman's metrics.json.gz. Its jsonpickle tags are read as plain data and never executed."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import arrow
import msgspec

from clusterman.core.metrics import MetricType, Sample, Value
from clusterman.core.resources import RESOURCES
from clusterman.core.wording import moment
from clusterman.errors import ConfigError
from clusterman.traces.dates import LATEST_TIME
from clusterman.traces.files import read_json, write_file

_FloatValue = float | dict[str, float]
_JSONPICKLE_KEYS = ("py/object", "default_factory")


def read_metrics(path: Path) -> list[Sample]:
    samples = []
    # One metric is decoded at a time, to keep the peak memory low.
    for kind, metrics in read_json(path, dict[str, dict[str, msgspec.Raw]], "a metrics file").items():
        if kind not in list(MetricType):
            raise ConfigError(f"{path}: {kind!r:.40} is not one of the metric types, {', '.join(MetricType)}")
        for key, raw in metrics.items():
            if key in _JSONPICKLE_KEYS:
                continue
            try:
                points = msgspec.json.decode(raw, type=list[Any])
                values = dict(map(_point, points))
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError, msgspec.DecodeError):
                raise ConfigError(
                    f"{path}: {key:.100} must be a list of [time, value], with epoch seconds and finite numbers"
                ) from None
            if len(values) < len(points):
                raise ConfigError(f"{path}: {key:.100} has two points at one time; keep one")
            metric_type = MetricType(kind)
            samples += [Sample(metric_type, key, time, value) for time, value in sorted(values.items())]
    return samples


def write_metrics(path: Path, samples: Iterable[Sample]) -> None:
    document: dict[str, dict[str, list[tuple[int, Value]]]] = {}
    for sample in samples:
        document.setdefault(sample.kind.value, {}).setdefault(sample.key, []).append((sample.time, sample.value))
    write_file(path, msgspec.json.encode(document))


def _point(point: Any) -> tuple[int, Value]:
    time, value = point["py/tuple"] if isinstance(point, dict) else point
    time = time["timestamp"] if isinstance(time, dict) else time
    seconds = arrow.get(time).int_timestamp if isinstance(time, str) else int(time)
    if not isinstance(value, float):
        value = msgspec.convert(value, _FloatValue, strict=False)
    if not 0 <= seconds < LATEST_TIME or not all(
        map(math.isfinite, value.values() if isinstance(value, dict) else [value])
    ):
        raise ValueError
    return seconds, value


def write_demand(path: Path, samples: Iterable[Sample]) -> None:
    """Writes the `RESOURCE_allocated` metrics as the CSV that `simulate --demand` reads."""
    columns: dict[str, dict[int, Value]] = {}
    keys: dict[str, str] = {}
    for sample in samples:
        name = sample.key.partition("|")[0].removesuffix("_allocated")
        if name in RESOURCES and isinstance(sample.value, int | float):
            if keys.setdefault(name, sample.key) != sample.key:
                raise ConfigError(
                    f"{path}: a demand file holds one pool, but {keys[name]} and {sample.key} both give {name}"
                )
            columns.setdefault(name, {})[sample.time] = round(sample.value, 2)
    if not columns:
        raise ConfigError(f"{path}: a demand file needs a metric such as cpus_allocated")
    times = sorted({time for column in columns.values() for time in column})
    rows = [
        ["timestamp", *columns],
        *([moment(time), *(str(c.get(time, "")) for c in columns.values())] for time in times),
    ]
    write_file(path, "".join(",".join(row) + "\n" for row in rows).encode())
