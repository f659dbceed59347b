"""One resource's forecast, minute by minute."""

import math
from collections import deque
from typing import Final

import numpy as np

from clusterman.signals.forecasting.features import Steps
from clusterman.signals.forecasting.model import Model, fit

HISTORY_MINUTES: Final = 35 * 1440
_TRAINING_MINUTES: Final = 28 * 1440
_FEWEST_ROWS: Final = 48
_REFIT_MINUTES: Final = 360
_LONGEST_HOLD_MINUTES: Final = 30  # a longer gap is left out of training
_CHANGES_TO_DETECT_STEP: Final = 24
_LONGEST_STEP_MINUTES: Final = 60
_INITIAL_MARGIN: Final = 0.4  # the share added when there is no history; it falls to zero in the first day


class Forecaster:
    def __init__(self, join_minutes: int, max_unmet: float) -> None:
        self._join, self._max_unmet = join_minutes, max_unmet
        self._history: deque[tuple[float, bool]] = deque(maxlen=HISTORY_MINUTES)
        self._minute = -1
        self._intervals: deque[int] = deque([1], maxlen=9)
        # Demand from batch schedules or coarse metrics changes only every few minutes, and is constant in between.
        self._changed_at, self._changes, self._divisor = -1, 0, 0
        self._steps: Steps | None = None
        self._stepped_at = self._fitted_at = self._predicted_at = -1
        self._model: Model | None = None
        self._need = self._held = 0.0

    def observe(self, minute: int, value: float) -> None:
        """Only the first value of each minute is used for training."""
        if minute <= self._minute:
            return
        if self._history:
            last, gap = self._history[-1][0], minute - self._minute - 1
            self._intervals.append(min(gap + 1, _LONGEST_STEP_MINUTES))
            self._history.extend([(last, gap <= _LONGEST_HOLD_MINUTES)] * min(gap, HISTORY_MINUTES))
            if value != last and gap <= _LONGEST_HOLD_MINUTES:
                self._divisor = math.gcd(self._divisor, minute - self._changed_at) if self._changes else 0
                self._changed_at, self._changes = minute, self._changes + 1
        self._history.append((value, True))
        self._minute = minute

    @property
    def _horizon(self) -> int:
        """Minutes until a node launched by the next cycle (not by this one) could run pods."""
        return self._join + sorted(self._intervals)[(len(self._intervals) - 1) // 2] - 1

    def request(self, in_use: float) -> float:
        steps, minute = self._advance(), self._minute
        if self._predicted_at != self._stepped_at:
            self._predicted_at = self._stepped_at
            self._refit(steps)
            self._need = self._predict(steps)
        change_is_near = self._stepped_at + steps.minutes - minute <= self._horizon
        need = max(self._need, in_use)
        band = self._model.release if self._model else 0
        # Keeping capacity that is needed again soon costs little, and avoids rescheduling pods.
        self._held = max(need if change_is_near else in_use, min(self._held, need + band))
        return self._held

    def expected_peak(self, minutes: int) -> float:
        """The latest demand, plus its usual rise in the next `minutes`. The fitted model does not look that far."""
        if (steps := self._steps) is None:
            return 0.0
        daily, weekly = steps.usual_rise(minutes, 1440, 7), steps.usual_rise(minutes, 7 * 1440, 4)
        rise = steps.usual_rise(minutes, 60, 24) if daily is None else max(daily, weekly or 0)
        return self._history[-1][0] + (rise or 0)

    def _advance(self) -> Steps:
        step_minutes = math.gcd(self._divisor, _LONGEST_STEP_MINUTES) if self._changes > _CHANGES_TO_DETECT_STEP else 1
        latest = self._minute - (self._minute - self._changed_at) % step_minutes
        steps, ahead = self._steps, math.ceil(self._horizon / step_minutes)
        due = (latest - self._stepped_at) // step_minutes
        if (
            steps is None
            or (steps.minutes, steps.ahead) != (step_minutes, ahead)
            or steps.count + due > len(steps.value)
            or due * step_minutes >= len(self._history)
        ):
            steps = self._steps = Steps(step_minutes, ahead, 2 * HISTORY_MINUTES // step_minutes)
            past = list(self._history)[len(self._history) - 1 - (self._minute - latest) :: -step_minutes]
            for value, observed in reversed(past):
                steps.append(value, observed)
            self._model, self._predicted_at = None, -1
        else:
            for minute in range(self._stepped_at + step_minutes, latest + 1, step_minutes):
                steps.append(*self._history[minute - self._minute - 1])
        self._stepped_at = latest
        return steps

    def _refit(self, steps: Steps) -> None:
        young = steps.minutes_observed < 1440
        if self._model and self._minute - self._fitted_at < (60 if young else _REFIT_MINUTES):
            return
        at = np.arange(max(steps.count - _TRAINING_MINUTES // steps.minutes, 0), max(steps.count - steps.ahead, 0))
        at = at[steps.observed[at] & steps.observed[at + steps.ahead]]
        if len(at) >= _FEWEST_ROWS:
            # A shortfall lasts only until the nodes launched for it have joined.
            lasting = min(self._horizon / steps.minutes, 1)
            self._model, self._fitted_at = fit(steps, at, self._max_unmet / lasting), self._minute

    def _predict(self, steps: Steps) -> float:
        known = steps.minutes_observed
        need = float(self._model.need(steps, np.array([steps.count - 1]))[0]) if self._model else 0.0
        if self._model is None or known < 1440:
            peak = float(steps.value[max(steps.count - math.ceil(60 / steps.minutes), 0) : steps.count].max())
            need = max(need, peak * (1 + _INITIAL_MARGIN * (1 - known / 1440 if self._model else 1)))
        return need
