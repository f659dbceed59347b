"""The demand that a replacement must leave room for, and whether it has been steady for long enough."""

import math
from typing import Final

from msgspec import structs

from clusterman.core.replacements import DemandHistory
from clusterman.core.resources import RESOURCES, Request, Resources
from clusterman.core.snapshot import Reading
from clusterman.planner.pool.state import PoolState
from clusterman.planner.sizing import need_for

_STEADY: Final = 0.03
# A rollout or a scale-down arrives in steps. Pods that are moved between two steps are often deleted by the next.
_LEAST_WAIT_SECONDS: Final = 20
_LEAST_LONGEST_WAIT_SECONDS: Final = 120
_MOST_PEAKS: Final = 30
_AVERAGE_SECONDS: Final = 6 * 3600
_RATIO_STEP: Final = 0.25
_HIGHEST_RATIO: Final = 3.0


def track_demand(pool: PoolState, reading: Reading) -> DemandHistory:
    before, now, need = pool.memory.consolidation.demand, pool.now, _need(pool, reading.request)
    window = max(_wait_seconds(pool), pool.policy.scale_down_delay_seconds)
    peaks = [(time, peak) for time, peak in before.peaks if now - time < window and _exceeds(peak, need)]
    if len(peaks) >= _MOST_PEAKS:  # merging the two oldest holds their peak a little longer
        peaks[:2] = [(peaks[1][0], _highest([peaks[0][1], peaks[1][1]]))]
    history = structs.replace(before, peaks=(*peaks, (now, need)), usual=_usual(pool, before))
    changed = any(
        abs(need[name] - before.level[name]) > _STEADY * max(need[name], before.level[name]) for name in RESOURCES
    )
    if before.steady_since is None or changed:
        waiting = before.waiting_since if before.waiting_since is not None and seconds_to_wait(pool, before) else now
        return structs.replace(history, level=need, steady_since=now, waiting_since=waiting)
    return history


def seconds_to_wait(pool: PoolState, history: DemandHistory) -> float:
    """Demand that never settles does not stop consolidation for ever. It then leaves room for the recent peak."""
    wait = _wait_seconds(pool)
    if history.steady_since is None or history.waiting_since is None:
        return wait
    longest = max(3 * wait, _LEAST_LONGEST_WAIT_SECONDS)
    return max(min(history.steady_since + wait, history.waiting_since + longest) - pool.now, 0)


def times_usual(history: DemandHistory) -> float:
    """How far demand is above its average. It moves in steps, so that a drifting average starts few searches."""
    ratio = bulk(history.level) / usual if (usual := bulk(history.usual)) else 1
    return min(max(ratio // _RATIO_STEP * _RATIO_STEP, 1), _HIGHEST_RATIO)


def bulk(size: Resources) -> float:
    """Resources in proportion to their usual prices."""
    return size.cpus + size.mem / 10_000 + 20 * size.gpus


def _usual(pool: PoolState, history: DemandHistory) -> Resources:
    if not (bulk(history.usual) and history.peaks):
        return Resources() if seconds_to_wait(pool, history) else history.level
    kept = math.exp(min(history.peaks[-1][0] - pool.now, 0) / _AVERAGE_SECONDS)
    return history.usual * kept + history.level * (1 - kept)


def need_to_keep(pool: PoolState, reading: Reading, history: DemandHistory) -> Resources:
    """At the setpoint: the highest of what is asked for now, was asked for recently, and is expected soon."""
    return _highest([*(peak for _, peak in history.peaks), _need(pool, reading.request), _need(pool, reading.outlook)])


def _need(pool: PoolState, request: Request) -> Resources:
    asked = request.stated(pool.policy.excluded_resources)
    return need_for(pool, {name: amount for name, amount in asked.items() if pool.total[name] > 0})


def _wait_seconds(pool: PoolState) -> float:
    return max(pool.policy.consolidation.after_seconds, _LEAST_WAIT_SECONDS)


def _exceeds(peak: Resources, need: Resources) -> bool:
    return any(peak[name] > need[name] for name in RESOURCES)


def _highest(needs: list[Resources]) -> Resources:
    return Resources(*(max(need[name] for need in needs) for name in RESOURCES))
