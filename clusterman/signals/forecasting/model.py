"""Fits rules of the form `centre + z * spread`, and chooses the one that would have left the least capacity idle."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from clusterman.signals.forecasting.features import Floats, Indices, Steps

_RIDGE = 0.003
_CHURN_MINUTES = 7 * 1440
_RELEASES = (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5)
# The limit on launches, as a multiple of the launches needed to follow demand exactly.
_MAX_CHURN = 1.6
# Headroom must have been used in this many times the allowed share of steps.
_MIN_USE = 3
# A more flexible rule overfits the history, so it must be better by this factor.
_OVERFIT_PENALTY = 1.03


@dataclass(frozen=True)
class Model:
    rise: Floats
    error: Floats
    typical_error: float
    centre: int = 0
    spread: int = 0
    z: float = 0.0
    release: float = 0.0  # how far the need must fall before the request follows it

    def need(self, steps: Steps, at: Indices) -> Floats:
        centres, spreads = self.options(steps.value[at], *steps.describe(at))
        return np.maximum(centres[self.centre] + self.z * spreads[self.spread], 0)

    def options(
        self, now: Floats, direction: Floats, spread: Floats, peak: Floats
    ) -> tuple[list[Floats], list[Floats]]:
        """Returns centres and spreads. The first pair is a fixed setpoint, so the best pair is at least as good."""
        learnt = np.maximum(spread @ self.error, self.typical_error / 10)
        flat = np.full_like(now, self.typical_error)
        return [now, peak, now + direction @ self.rise], [np.maximum(now, flat), flat, np.sqrt(learnt * flat), learnt]


def fit(steps: Steps, at: Indices, max_unmet: float) -> Model:
    """`at` are steps whose outcome is known."""
    direction, spread, peak = steps.describe(at)
    now, rise = steps.value[at], steps.rise[at]
    tiny = max(float(now.mean()), 1e-9) * 1e-6
    weights = np.ones_like(now)
    for _ in range(3):
        slopes = _regress(direction, rise, weights)
        errors = np.abs(rise - direction @ slopes)
        typical = max(float(errors.mean()), tiny)
        # Huber's weights: one sudden spike must not set the slopes for a month.
        weights = np.minimum(1, 2 * typical / np.maximum(errors, tiny))
    model = Model(slopes, _regress_non_negative(spread, errors), typical)

    centres, spreads = model.options(now, direction, spread, peak)
    allowed, best = max_unmet * float((now + rise).sum()), None
    for (c, centre), (s, scale) in itertools.product(enumerate(centres), enumerate(spreads)):
        z = _least_z((now + rise - centre)[rise > 0], scale[rise > 0], allowed, int(_MIN_USE * max_unmet * len(at)))
        headroom = float((np.maximum(centre + z * scale, now) - now).mean())
        score = headroom * _OVERFIT_PENALTY ** ((c == 2) + (s >= 2))
        if best is None or score < best[0]:
            best = score, headroom, Model(slopes, model.error, typical, c, s, z)
    _, headroom, model = best or (0, 0, model)
    recent = slice(-_CHURN_MINUTES // steps.minutes, None)
    needs = np.maximum(centres[model.centre] + model.z * spreads[model.spread], now)[recent]
    return replace(model, release=_least_release(needs, peak[recent], headroom))


def _least_release(needs: Floats, peaks: Floats, headroom: float) -> float:
    """Returns the smallest `release` that keeps the launches within the churn limit."""
    allowed = (
        _MAX_CHURN * float(np.maximum(np.diff(peaks), 0).sum()) * float(needs.mean()) / max(float(peaks.mean()), 1e-9)
    )
    values = needs.tolist()
    for share in _RELEASES:
        band, held, launched = share * headroom, values[0], 0.0
        for need in values:
            if need > held:
                launched, held = launched + need - held, need
            elif need + band < held:
                held = need + band
        if launched <= allowed:
            break
    return band


def _regress(predictors: Floats, outcome: Floats, weights: Floats) -> Floats:
    weighted = predictors * weights[:, None]
    gram = weighted.T @ predictors
    penalty = np.diag(_RIDGE * np.diag(gram) + 1e-12 * (np.trace(gram) + 1))
    slopes: Floats = np.linalg.solve(gram + penalty, weighted.T @ outcome).astype(np.float64)
    return slopes


def _regress_non_negative(predictors: Floats, outcome: Floats) -> Floats:
    """Allows no negative slope, so that an unusual moment can only widen the spread."""
    used = np.ones(predictors.shape[1], dtype=bool)
    while True:
        slopes = _regress(predictors * used, outcome, np.ones_like(outcome)) * used
        if (slopes >= 0).all():
            return slopes
        used &= slopes > 0


def _least_z(excess: Floats, scale: Floats, allowed: float, fewest_uses: int) -> float:
    """Returns the smallest z, not below 0, for which the sum of what exceeds z * scale is within the allowance."""
    order = np.argsort(-excess / scale)
    # The sum is the largest of these prefixes, each a falling line in z.
    bounds = (np.cumsum(excess[order]) - allowed) / np.cumsum(scale[order])
    z = float(bounds.max(initial=0.0))
    # Headroom that only a few steps would have used protects against a single past event, so leave it out.
    rarest = order[min(fewest_uses, len(order) - 1)] if len(order) else None
    return z if rarest is None else max(min(z, float(excess[rarest] / scale[rarest])), 0)
