"""Signals that read the pool's own store."""

import math
import statistics
from collections.abc import Mapping, Sequence

from msgspec import Struct

from clusterman.core.metrics import MetricType
from clusterman.core.resources import Request
from clusterman.errors import SignalError
from clusterman.signals.base import Outlook, RequiredMetric, Signal, SignalContext


class Statistic(Struct, frozen=True):
    metric: RequiredMetric
    statistic: str = "latest"  # or mean, max, or a percentile such as p95
    factor: float = 1

    def of(self, values: Sequence[float]) -> float:
        if self.statistic == "latest":
            return values[-1]
        if self.statistic == "mean":
            return statistics.fmean(values)
        percentile = 100 if self.statistic == "max" else float(self.statistic[1:])
        return sorted(values)[max(math.ceil(percentile / 100 * len(values)) - 1, 0)]


class MetricSignal(Signal):
    """For each resource, a statistic of a stored metric, times a factor."""

    def __init__(self, statistics: Mapping[str, Statistic]) -> None:
        self._statistics = statistics

    def own_metrics(self) -> tuple[RequiredMetric, ...]:
        # If two resources read one metric, the longer range is read last and serves both.
        return tuple(
            sorted((each.metric for each in self._statistics.values()), key=lambda metric: metric.minute_range)
        )

    def evaluate(self, context: SignalContext) -> Request:
        amounts = {}
        for resource, each in self._statistics.items():
            name, minutes = each.metric.name, each.metric.minute_range
            points = context.metrics.get(name, ())
            values = [v for time, v in points if time >= context.now - 60 * minutes and isinstance(v, int | float)]
            if not values:
                raise SignalError(f"{name} has no value in the last {minutes:g} min")
            amounts[resource] = each.of(values) * each.factor
        return checked_request(amounts)


class SavedSignal(Signal):
    """Repeats one answer that a signal gave."""

    def __init__(self, request: Request | None, outlook: Request | None = None) -> None:
        self._request, self._outlook = request, outlook

    def outlook(self, context: SignalContext) -> Outlook | None:
        return None if self._outlook is None else Outlook(self._outlook)

    def evaluate(self, context: SignalContext) -> Request:
        if self._request is None:
            raise SignalError("it failed when it was last asked")
        return self._request


class ReplayedSignal(Signal):
    """In a simulation, returns the recorded answer of a signal that queries an external system."""

    def __init__(self, name: str, period_seconds: float) -> None:
        self._metric = RequiredMetric(recording_name(name), MetricType.APP, 3 * period_seconds / 60)

    def own_metrics(self) -> tuple[RequiredMetric, ...]:
        return (self._metric,)

    def evaluate(self, context: SignalContext) -> Request:
        points = context.metrics[self._metric.name]
        if not points or not isinstance(points[-1][1], Mapping):
            raise SignalError(f"the recording {self._metric.name} has nothing for this time")
        return checked_request(points[-1][1])


def recording_name(signal: str) -> str:
    return f"signal.{signal}"


def checked_request(amounts: Mapping[str, float]) -> Request:
    try:
        return Request(**amounts)
    except (TypeError, ValueError) as error:
        raise SignalError(str(error)) from error
