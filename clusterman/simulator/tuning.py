"""Chooses a setpoint, margin and scale-down delay on the earlier part of a history, and tests them on the rest."""

import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Final

from msgspec import Struct, structs

from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.wording import duration
from clusterman.errors import ConfigError
from clusterman.signals import SignalSource
from clusterman.signals.forecast import ForecastSignal
from clusterman.simulator.replay import Run, Scenario, replay
from clusterman.simulator.scoring import Summary, summarise

EARLIER_SHARE: Final = 2 / 3
_MIN_HISTORY_SECONDS: Final = 3600  # twice the longest scale-down delay that is tried
_GOOD_HISTORY_SECONDS: Final = 3 * 86400
# For each pair, a binary search finds the highest setpoint that meets the goal. A higher setpoint costs less.
_MARGINS_AND_DELAYS: Final = ((0.03, 0), (0.03, 1800), (0.1, 0), (0.1, 1800))
_SETPOINTS: Final = (*(n / 100 for n in range(10, 50, 5)), *(n / 100 for n in range(50, 94, 2)), 0.95)
MAX_TRIALS: Final = len(_MARGINS_AND_DELAYS) * math.ceil(math.log2(len(_SETPOINTS) + 1)) + 4


class TunedSettings(Struct, frozen=True, omit_defaults=True):
    setpoint: float
    target_capacity_margin: float
    scale_down_delay_seconds: float
    forecast_max_unmet: float | None = None  # if set, the forecast is the pool's signal

    def settings(self, join_seconds: float) -> dict[str, object]:
        """Returns these settings in the form of a pool file."""
        autoscaling = {name: getattr(self, name) for name in self.__struct_fields__[:3]}
        if self.forecast_max_unmet is None:
            return {"autoscaling": autoscaling}
        parameters = {"max_unmet": self.forecast_max_unmet, "join_seconds": join_seconds}
        return {"autoscaling": autoscaling, "autoscale_signal": {"type": "forecast", "parameters": parameters}}


class Trial(Struct, frozen=True):
    knobs: TunedSettings
    summary: Summary


class Tuning(Struct, frozen=True, kw_only=True):
    split: float
    trials: list[Trial]  # on the earlier part; the first is today's settings
    chosen: Trial | None  # None if nothing meets the goal
    later: list[Run]  # today's settings, and then the chosen ones


def check_history(scenario: Scenario) -> list[str]:
    """Raises ConfigError if the history is too short to tune on. Returns notes if the result will be weak."""
    trace = scenario.trace
    length = trace.times[-1] - trace.times[0]
    # The later part must be long enough for the pool to react at least twice.
    slowest_step = max(join_seconds_of(scenario), scenario.period_seconds)
    needed = max(_MIN_HISTORY_SECONDS, round(2 * slowest_step / (1 - EARLIER_SHARE)))
    if length < needed:
        raise ConfigError(
            f"the history covers {duration(length)}, which is too short to say which settings are best; "
            f"tune needs at least {duration(needed)}, and a week is better"
        )
    notes = []
    if length < _GOOD_HISTORY_SECONDS:
        notes.append(f"the history covers only {duration(length)}, so the settings are tested on less than a whole day")
    if len(set(trace.between(None, trace.times[0] + length * EARLIER_SHARE).values[:-1])) == 1:
        notes.append("the demand never changes in the part that is searched, so the settings leave no room for growth")
    return notes


def tune(scenario: Scenario, max_unmet: float, progress: Callable[[int], None] = lambda trials: None) -> Tuning:
    times, policy = scenario.trace.times, scenario.policy
    split = times[0] + round((times[-1] - times[0]) * EARLIER_SHARE)
    earlier = structs.replace(scenario, trace=scenario.trace.between(None, split))
    later = structs.replace(scenario, trace=scenario.trace.between(split, None), name="today")
    today = TunedSettings(policy.setpoint, policy.target_capacity_margin, policy.scale_down_delay_seconds)
    bounds = dict.fromkeys(_MARGINS_AND_DELAYS, (0, len(_SETPOINTS)))
    trials: list[Trial] = []
    with ProcessPoolExecutor(min(os.cpu_count() or 1, len(bounds) + 1)) as workers:
        baseline, later_today = workers.submit(_run_trial, earlier, today), workers.submit(replay, later)
        # The forecast calibrates itself, so one trial is enough. Its goal is a little stricter than ours.
        goals = [round(0.8 * max_unmet, 9)] if max_unmet and scenario.trace.jobs is None else []
        forecasts = [workers.submit(_run_trial, earlier, TunedSettings(1, 0, 0, goal)) for goal in goals]
        while middles := {pair: (low + high) // 2 for pair, (low, high) in bounds.items() if low < high}:
            batch = [TunedSettings(_SETPOINTS[middle], *pair) for pair, middle in middles.items()]
            for (pair, middle), trial in zip(
                middles.items(), workers.map(_run_trial, itertools.repeat(earlier), batch), strict=True
            ):
                low, high = bounds[pair]
                bounds[pair] = (middle + 1, high) if trial.summary.unmet_share <= max_unmet else (low, middle)
                trials.append(trial)
                progress(len(trials) + 2)
        trials = [baseline.result(), *trials, *(forecast.result() for forecast in forecasts)]
        runs = [later_today.result()]
    meeting = [trial for trial in trials if trial.summary.unmet_share <= max_unmet]
    chosen = min(meeting, key=lambda trial: (trial.summary.cost, trial.summary.launches), default=None)
    if chosen:
        if chosen.knobs.forecast_max_unmet:
            later = structs.replace(later, samples=[*later.samples, *_as_history(earlier)])
        runs.append(replay(structs.replace(_with_settings(later, chosen.knobs), name="tuned")))
    return Tuning(split=split, trials=trials, chosen=chosen, later=runs)


def frontier(trials: list[Trial]) -> list[Trial]:
    """Returns the trials that leave less demand unmet than every cheaper trial, cheapest first."""
    best: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (trial.summary.cost, trial.summary.unmet_share)):
        if not best or trial.summary.unmet_share < best[-1].summary.unmet_share:
            best.append(trial)
    return best


def _with_settings(scenario: Scenario, knobs: TunedSettings) -> Scenario:
    changes = structs.asdict(knobs)
    if goal := changes.pop("forecast_max_unmet"):
        scenario = structs.replace(
            scenario, signal=SignalSource("forecast", ForecastSignal(goal, join_seconds_of(scenario)))
        )
    return structs.replace(scenario, policy=structs.replace(scenario.policy, **changes))


def join_seconds_of(scenario: Scenario) -> float:
    return min(max(1, *(group.join_seconds for group in scenario.groups)), 3600)


def _as_history(scenario: Scenario) -> list[Sample]:
    """Returns the metrics that the pool would have recorded by the end of this scenario."""
    trace = scenario.trace
    return [
        Sample(MetricType.SYSTEM, pool_key(f"{name}_allocated", scenario.pool), time, trace.at(time)[name])
        for name in trace.resources
        for time in range(math.ceil(trace.times[0]), int(trace.times[-1]), 60)
    ]


def _run_trial(scenario: Scenario, knobs: TunedSettings) -> Trial:
    return Trial(knobs, summarise(replay(_with_settings(scenario, knobs))))
