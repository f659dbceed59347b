"""Generates synthetic metrics from a design in Clusterman's format."""

import math
import random
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Final

import msgspec

from clusterman.core.metrics import MetricType, Sample, Value
from clusterman.errors import ConfigError
from clusterman.times import parse_time, seconds_in

_MAX_POINTS: Final = 2_000_000
_DISTRIBUTIONS: Final = (
    "betavariate", "expovariate", "gammavariate", "gauss", "lognormvariate", "normalvariate", "paretovariate",
    "randint", "random", "triangular", "uniform", "vonmisesvariate", "weibullvariate",
)  # fmt: skip
History = Callable[[MetricType, str, float, float], list[tuple[int, Value]]]


class _Part(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Draw(_Part):
    distribution: str = ""
    params: dict[str, int | float] = {}
    aws_region: str = ""


class _Daily(_Part):
    amplitude: float
    peak_hour: float = 14
    weekend: float = 1  # a factor


class _Spikes(_Part):
    per_day: Annotated[float, msgspec.Meta(gt=0, le=1000)]
    height: float
    minutes: Annotated[float, msgspec.Meta(gt=0)] = 30


class _Metric(_Part):
    start_time: Any
    end_time: Any
    frequency: str | _Draw
    values: float | _Draw
    dict_keys: list[str] = []
    daily: _Daily | None = None
    spikes: _Spikes | None = None


def generate(design: Any, origin: str, seed: int, now: float, history: History) -> list[Sample]:
    """`history` returns a recorded series, for `frequency: historical`."""
    samples: list[Sample] = []
    where = origin
    try:
        for kind, metrics in msgspec.convert(design, dict[MetricType, dict[str, Any]]).items():
            for key, settings in metrics.items():
                where = f"{origin}: {key}"
                points = _points(
                    msgspec.convert(settings, _Metric), random.Random(f"{seed} {key}"), now, where, kind, key, history
                )
                for time, value in points:
                    samples.append(Sample(kind, key, time, value))
                    if len(samples) > _MAX_POINTS:
                        raise ValueError(f"the design has more than the limit of {_MAX_POINTS:,} points")
    except (msgspec.ValidationError, ValueError, ArithmeticError) as error:
        raise ConfigError(f"{where}: {error}") from None
    return samples


def _points(
    metric: _Metric, rng: random.Random, now: float, where: str, kind: MetricType, key: str, history: History
) -> Iterator[tuple[int, Value]]:
    start, end = (int(parse_time(str(time), now, where)) for time in (metric.start_time, metric.end_time))
    if start >= end:
        raise ValueError("end_time must be after start_time")
    if metric.frequency == "historical":
        params = metric.values.params if isinstance(metric.values, _Draw) else {}
        if metric.daily or metric.spikes or params.keys() - {"a", "b"}:
            raise ValueError("a historical metric takes only the params a and b, and no daily or spikes")
        a, b = params.get("a", 1), params.get("b", 0)
        for time, old in history(kind, key, start, end - 1):
            yield time, a * old + b if isinstance(old, int | float) else {name: a * n + b for name, n in old.items()}
        return

    if isinstance(metric.frequency, str) and (seconds_in(metric.frequency) or 0) < 1:
        raise ValueError(
            f"frequency is {metric.frequency!r:.40}; write an interval such as 1m, a distribution or historical"
        )
    gap = _sampler(seconds_in(metric.frequency) or 0 if isinstance(metric.frequency, str) else metric.frequency, rng)
    draw, spike_ends = _sampler(metric.values, rng), list[float]()
    next_spike = start + rng.expovariate(metric.spikes.per_day / 86400) if metric.spikes else math.inf
    time = start
    while time < end:
        extra, factor = 0.0, 1.0
        if metric.daily:
            extra += metric.daily.amplitude * math.cos((time / 3600 - metric.daily.peak_hour) * math.tau / 24)
            factor = metric.daily.weekend if (time // 86400 + 3) % 7 >= 5 else 1
        if metric.spikes:
            while next_spike <= time:
                spike_ends.append(next_spike + 60 * metric.spikes.minutes)
                next_spike += rng.expovariate(metric.spikes.per_day / 86400)
            spike_ends = [until for until in spike_ends if until > time]
            extra += metric.spikes.height * len(spike_ends)
        names = rng.sample(metric.dict_keys, rng.randint(1, len(metric.dict_keys))) if metric.dict_keys else [""]
        values = {name: round(max((draw() + extra) * factor, 0), 6) for name in sorted(names)}
        if not all(map(math.isfinite, values.values())):
            raise ValueError("values must be finite")
        yield time, values if metric.dict_keys else values[""]
        time += max(int(gap()), 0) + isinstance(metric.frequency, _Draw)


def _sampler(source: float | _Draw, rng: random.Random) -> Callable[[], float]:
    if not isinstance(source, _Draw):
        return lambda: source
    if source.distribution not in _DISTRIBUTIONS:
        raise ValueError(
            f"there is no distribution {source.distribution!r:.40}; choose from {', '.join(_DISTRIBUTIONS)}"
        )
    function = getattr(rng, source.distribution)
    try:
        function(**source.params)
    except TypeError as error:
        raise ValueError(f"params are not valid for {source.distribution}: {error}") from None
    return lambda: float(function(**source.params))
