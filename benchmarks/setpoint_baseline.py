"""Scores a series of targets against a series of demand, and finds the fixed setpoint that would have done best.

Both series have one value a minute. This shares no code with the simulator, so it also checks the simulator's figures.
"""

import bisect
import csv
import itertools
import math
from datetime import datetime
from typing import NamedTuple

CPUS_PER_NODE = 8
MINUTES_TO_JOIN = 5
DAYS_NOT_SCORED, LAST_DAY = 7, 35
MARGINS, DELAYS_IN_MINUTES = (0, 0.1), (0, 10)
SETPOINT_RANGE, HALVINGS = (0.05, 1.1), 12


class Result(NamedTuple):
    """The first two are shares of the demand."""

    idle: float
    unmet: float
    minutes_per_node: float


def minute_series(path, column, minutes=None):
    """Returns the minutes, and the column's value in each. Without `minutes`, they start at the file's first row."""
    with open(path, newline="") as file:
        rows = [(datetime.fromisoformat(r["timestamp"]).timestamp(), float(r[column])) for r in csv.DictReader(file)]
    times = [time for time, _ in rows]
    minutes = minutes or range(int(times[0]), min(int(times[-1]), int(times[0]) + LAST_DAY * 86400), 60)
    return minutes, [rows[max(bisect.bisect_right(times, minute) - 1, 0)][1] for minute in minutes]


def play(demand, targets):
    """Runs a pool that has exactly the target in each minute. When it shrinks, the youngest nodes go."""
    first_scored = DAYS_NOT_SCORED * 1440
    if len(demand) <= first_scored:
        raise ValueError(f"the demand must be longer than {DAYS_NOT_SCORED} days, which are not scored")
    joins = [0] * targets[0]  # the minute in which each node joins, oldest first
    paid = launches = missing = 0
    for minute, (cpus, target) in enumerate(zip(demand, targets, strict=True)):
        added = target - len(joins)
        if added:
            joins[target:] = [minute + MINUTES_TO_JOIN] * added
        if minute >= first_scored:
            paid += target
            launches += added if added > 0 and minute > first_scored else 0
            missing += max(cpus - CPUS_PER_NODE * bisect.bisect_right(joins, minute), 0)
    wanted = math.fsum(demand[first_scored:])
    return Result((paid * CPUS_PER_NODE - (wanted - missing)) / wanted, missing / wanted, paid / (launches or 1))


def setpoint_targets(peaks, setpoint, margin):
    """The setpoint rule of docs/sizing.md. `peaks` has the highest demand within the scale-down delay."""

    def step(target, cpus):
        nodes = cpus / CPUS_PER_NODE / setpoint
        return target if target and abs(nodes - target) / target < margin else math.ceil(nodes - 1e-9)

    return list(itertools.accumulate(peaks, step, initial=0))[1:]


def best_setpoint(demand, allowed_unmet):
    """Returns the result with the least idle capacity among those that meet the goal, or None if none does."""
    meeting = []
    for delay in DELAYS_IN_MINUTES:
        peaks = [max(demand[max(minute - delay, 0) : minute + 1]) for minute in range(len(demand))]
        for margin in MARGINS:
            setpoint, step = sum(SETPOINT_RANGE) / 2, (SETPOINT_RANGE[1] - SETPOINT_RANGE[0]) / 4
            for _ in range(HALVINGS):
                result = play(demand, setpoint_targets(peaks, setpoint, margin))
                meets = result.unmet <= allowed_unmet
                meeting += [result] * meets
                setpoint, step = setpoint + (step if meets else -step), step / 2
    return min(meeting, default=None)
