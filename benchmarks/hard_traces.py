"""Generated demand of kinds that a forecast can get wrong. Each is a list of cpus, one a minute."""

import math
import random

MINUTES = 21 * 1440


def _day(minute, swing):
    return 1 + swing * math.sin((minute / 1440 - 0.3) * math.tau)


def _held(values, minutes):
    return [values[minute - minute % minutes] for minute in range(len(values))]


def noisy_cluster(rng):
    level, values = 0.0, []
    for minute in range(MINUTES):
        level = 0.98 * level + rng.gauss(0, 30)
        values.append(max(2000 * _day(minute, 0.15) + level + rng.gauss(0, 120), 0))
    return _held(values, 5)


def web_traffic(rng):
    means = (1500 * _day(minute, 0.7) * (0.7 if minute // 1440 % 7 > 4 else 1) for minute in range(MINUTES))
    return _held([max(rng.gauss(mean, 2.5 * math.sqrt(mean)), 0) for mean in means], 5)


def _crowds(rng, ramp_minutes):
    values = [300 * _day(minute, 0.4) * rng.gauss(1, 0.03) for minute in range(MINUTES)]
    for start in (rng.randrange(MINUTES) for _ in range(30)):
        height, plateau = 250 * min(rng.paretovariate(1.3), 14), rng.randrange(10, 120)
        for age in range(min(ramp_minutes + plateau + 200, MINUTES - start)):
            shape = min((age + 1) / ramp_minutes, 1) * math.exp(-max(age - ramp_minutes - plateau, 0) / 25)
            values[start + age] += height * shape * rng.gauss(1, 0.03)
    return values


def building_crowds(rng):
    return _crowds(rng, 40)


def sudden_crowds(rng):
    return _crowds(rng, 2)


def level_shifts(rng):
    levels = [rng.choice([400, 1200, 3000]) for _ in range(MINUTES // 4000 + 1)]
    return [levels[minute // 4000] * _day(minute, 0.2) * rng.gauss(1, 0.01) for minute in range(MINUTES)]


def hourly_jobs(rng):
    return [800 + 900 * (minute % 60 < 15) + rng.gauss(0, 15) for minute in range(MINUTES)]


KINDS = (noisy_cluster, web_traffic, building_crowds, sudden_crowds, level_shifts, hourly_jobs)


def generated(seed=0):
    return {kind.__name__: kind(random.Random(seed)) for kind in KINDS}
