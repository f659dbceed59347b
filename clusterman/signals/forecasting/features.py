"""Predictors of the peak demand in the next few steps. They use no data from after the current step."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_HOUR, _DAY, _WEEK = 60, 1440, 10080  # minutes
_MEAN_STEPS = np.array([6, 24, 96, 288])
_SWING_STEPS = np.array([3, 12, 72, 288])
_LAGS = np.array([1, 2, 3])


class Steps:
    """Demand at equal steps, with running sums so that any window's mean is one subtraction."""

    def __init__(self, minutes: int, ahead: int, capacity: int) -> None:
        self.minutes, self.ahead, self.count = minutes, ahead, 0
        self.minutes_observed = 0
        self.value, self.rise, self._sum, self._swing, self._change = (np.zeros(capacity) for _ in range(5))
        self.observed = np.zeros(capacity, dtype=bool)
        seasons = [(_HOUR, 24), (_DAY, 1), (_DAY, 7), (_WEEK, 4)]
        lags = [[n * period // minutes for n in range(1, times + 1)] for period, times in seasons]
        self._season_lags = np.array([max(lag, ahead) for group in lags for lag in group])
        self._season_of = np.repeat(np.eye(len(lags)), [len(group) for group in lags], axis=0)
        self._recent = np.arange(math.ceil(10 / minutes) + 1)

    def append(self, value: float, observed: bool) -> None:
        k = self.count
        self.count += 1
        self.minutes_observed += self.minutes * observed
        self.value[k], self.observed[k] = value, observed
        self._change[k] = value - self.value[k - 1] if k and observed and self.observed[k - 1] else 0
        self._sum[k] = (self._sum[k - 1] if k else 0) + value
        self._swing[k] = (self._swing[k - 1] if k else 0) + abs(self._change[k])
        if (past := k - self.ahead) >= 0 and observed and self.observed[past]:
            self.rise[past] = self.value[past + 1 : k + 1].max() - self.value[past]

    def usual_rise(self, minutes: int, period: int, times: int) -> float | None:
        """The median rise within `minutes`, at this point of the last few periods. None if none was observed."""
        starts = (self.count - 1 - n * period // self.minutes for n in range(1, times + 1))
        length = math.ceil(minutes / self.minutes) + 1
        rises = [self.value[k : k + length].max() - self.value[k] for k in starts if k >= 0 and self.observed[k]]
        return float(np.median(rises)) if rises else None

    def describe(self, at: Indices) -> tuple[Floats, Floats, Floats]:
        """Returns for each step: predictors of the coming rise, predictors of the error's size, and the recent peak."""
        column, now = at[:, None], self.value[at][:, None]
        earlier = column - self._season_lags
        known = earlier >= 0
        earlier = np.maximum(earlier, 0)
        known &= self.observed[earlier]
        times_seen = np.maximum(known @ self._season_of, 1)

        def by_season(values: Floats) -> Floats:
            means: Floats = (values * known) @ self._season_of / times_seen
            return means

        rises = self.rise[earlier]
        usual_rise, usual_change, usual_level = (
            by_season(v) for v in (rises, self._change[earlier], self.value[earlier])
        )
        # A day that runs at twice the usual level also rises by twice as much.
        scale = np.clip(now / np.maximum(usual_level[:, 2:], 1e-9), 0.25, 4)
        scatter = np.sqrt(np.maximum(by_season(rises**2) - usual_rise**2, 0))
        surprise = np.abs(self._change[column] - usual_change[:, 2:]).min(axis=1, keepdims=True)
        direction = np.hstack(
            [
                self.value[np.maximum(column - _LAGS, 0)] - now,
                self._mean(self._sum, column, _MEAN_STEPS) - now,
                usual_rise,
                usual_rise[:, 2:] * scale,
                usual_change,
                np.maximum(self._change[column], 0),
            ]
        )
        spread = np.hstack([np.ones_like(now), now, self._mean(self._swing, column, _SWING_STEPS), scatter, surprise])
        return direction, spread, self.value[np.maximum(column - self._recent, 0)].max(axis=1)

    @staticmethod
    def _mean(sums: Floats, column: Indices, windows: Indices) -> Floats:
        start = np.maximum(column - windows, 0)
        means: Floats = (sums[column] - sums[start]) / np.maximum(column - start, 1)
        return means
