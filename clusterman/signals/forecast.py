import math

from clusterman.core.metrics import MetricType
from clusterman.core.resources import RESOURCES, Request
from clusterman.signals.base import Outlook, RequiredMetric, Signal, SignalContext
from clusterman.signals.forecasting.forecaster import HISTORY_MINUTES, Forecaster


class ForecastSignal(Signal):
    """Asks for enough to cover demand until a node launched now has joined. Meant for a setpoint of 1."""

    def __init__(self, max_unmet: float = 0.001, join_seconds: float = 300) -> None:
        self._max_unmet, self._join_minutes = max_unmet, max(math.ceil(join_seconds / 60), 1)
        self._forecasters: dict[str, Forecaster] | None = None

    def own_metrics(self) -> tuple[RequiredMetric, ...]:
        """The stored history is read once, after a start."""
        names = [f"{name}_{state}" for name in RESOURCES for state in ("allocated", "pending")]
        return (
            ()
            if self._forecasters is not None
            else tuple(RequiredMetric(n, MetricType.SYSTEM, HISTORY_MINUTES) for n in names)
        )

    def evaluate(self, context: SignalContext) -> Request:
        if self._forecasters is None:
            self._forecasters = {name: found for name in RESOURCES if (found := self._from_history(name, context))}
        in_use, amounts = context.pool.allocated + context.pool.pending, dict.fromkeys(RESOURCES, 0.0)
        for name in RESOURCES:
            if name in self._forecasters or in_use[name] > 0:
                if name not in self._forecasters:
                    self._forecasters[name] = Forecaster(self._join_minutes, self._max_unmet)
                value = max(round(in_use[name], 4), 0)
                self._forecasters[name].observe(int(context.now // 60), value)
                amounts[name] = round(self._forecasters[name].request(value), 6)
        return Request(**amounts)

    def outlook(self, context: SignalContext) -> Outlook:
        minutes = math.ceil(context.horizon_seconds / 60) + self._join_minutes
        forecasters = (self._forecasters or {}).items()
        return Outlook(Request(**{name: round(each.expected_peak(minutes), 6) for name, each in forecasters}))

    def close(self) -> None:
        self._forecasters = None

    def _from_history(self, name: str, context: SignalContext) -> Forecaster | None:
        allocated, pending = (
            {
                time: value
                for time, value in context.metrics.get(f"{name}_{state}", ())
                if isinstance(value, int | float)
            }
            for state in ("allocated", "pending")
        )
        if not any(allocated.values()) and not any(pending.values()):
            return None
        forecaster = Forecaster(self._join_minutes, self._max_unmet)
        for time, value in allocated.items():
            forecaster.observe(time // 60, max(round(value + pending.get(time, 0), 4), 0))
        return forecaster
