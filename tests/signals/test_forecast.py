import math
import random

import pytest

from clusterman.core.resources import Resources
from clusterman.signals.forecast import ForecastSignal
from clusterman.signals.forecasting.forecaster import Forecaster
from tests.support.builders import *


def daily(days, seed=0):
    """Five-minute steps, with a jump at nine each morning."""
    rng = random.Random(seed)
    steps = [
        1000 + 300 * math.sin(n / 288 * math.tau) + 400 * (108 <= n % 288 < 140) + rng.gauss(0, 8)
        for n in range(days * 288)
    ]
    return [value for value in steps for _ in range(5)]


def requests(demand):
    forecaster, asked = Forecaster(5, 0.001), []
    for minute, value in enumerate(demand):
        if value is not None:
            forecaster.observe(minute, value)
        asked.append(None if value is None else forecaster.request(value))
    return asked


def unmet_and_idle(demand, asked, start):
    total = sum(demand[start:])
    unmet = sum(max(demand[m] - min(asked[m - 5 : m + 1]), 0) for m in range(start, len(demand)))
    return unmet / total, sum(asked[start:]) / total - 1


def test_it_learns_a_daily_jump_and_never_asks_for_less_than_is_in_use():
    demand = daily(8)
    asked = requests(demand)
    unmet, idle = unmet_and_idle(demand, asked, 5 * 1440)
    assert unmet < 0.002
    assert idle < 0.03
    before_the_jump = 7 * 1440 + 108 * 5 - 1
    assert asked[before_the_jump] > demand[before_the_jump] + 300
    assert all(request >= value for request, value in zip(asked, demand, strict=True))


def test_it_is_cautious_at_first_and_relaxes_on_flat_demand():
    asked = requests([100.0] * 3000)
    assert (asked[0], asked[-1]) == (pytest.approx(140), pytest.approx(100, abs=0.01))


def test_a_gap_does_not_count_as_history():
    assert requests([100.0] * 60 + [None] * 1440 + [100.0])[-1] > 135


def test_a_long_period_lengthens_the_horizon():
    rising = [100 + minute / 2 if minute % 10 == 0 else None for minute in range(3001)]
    assert requests(rising)[-1] - rising[-1] > 5


def test_later_demand_does_not_change_earlier_requests():
    demand = daily(3)
    assert requests(demand[:3000]) == requests(demand[:3000] + [9999.0] * 500)[:3000]


@pytest.mark.parametrize("change", ["gap", "triples", "falls to a third"])
def test_it_recovers(change):
    demand = daily(9)
    factor = {"gap": 1, "triples": 3, "falls to a third": 1 / 3}[change]
    demand[6 * 1440 :] = [value * factor for value in demand[6 * 1440 :]]
    seen = [None if change == "gap" and 5 * 1440 < m < 6 * 1440 + 77 else value for m, value in enumerate(demand)]
    unmet, idle = unmet_and_idle(demand, requests(seen), 7 * 1440)
    assert unmet < 0.003
    assert idle < 0.06


def test_a_restart_rebuilds_it_from_the_store():
    world, demand = World(tick_seconds=60), daily(3)
    world.add_group("a", 1, max_size=1)
    autoscaler = world.autoscaler(generous(), ForecastSignal())
    for value in demand[: 2 * 1440 + 108 * 5 - 1]:
        world.cluster.bulk = Resources(value)
        last = world.cycle(autoscaler)
    restarted = world.autoscaler(generous(), ForecastSignal()).run()
    assert restarted.request.cpus == pytest.approx(last.request.cpus, rel=0.03)
    assert restarted.request.cpus > value + 200


@pytest.mark.parametrize(("minutes_before", "rise"), [(45, 400), (180, 0)])
def test_it_expects_the_daily_jump_only_within_the_horizon(minutes_before, rise):
    forecaster, demand = Forecaster(5, 0.001), daily(4)[: 3 * 1440 + 108 * 5 - minutes_before]
    for minute, value in enumerate(demand):
        forecaster.observe(minute, value)
    forecaster.request(demand[-1])
    assert forecaster.expected_peak(60) - demand[-1] == pytest.approx(rise, abs=60)
