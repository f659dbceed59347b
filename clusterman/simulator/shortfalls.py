"""Says why demand went unmet at a moment of a run."""

import bisect
from collections.abc import Iterable
from typing import Final, NamedTuple

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import Resources
from clusterman.core.wording import count, moment
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import Interval

_FAILED_LAUNCHES: Final = "Launches failed"
_HEADINGS: Final[dict[str, str]] = {
    ReasonCode.MAX_CAPACITY: "The pool was at its largest allowed size",
    ReasonCode.MAX_HOURLY_COST: "The pool was at its cost limit",
    ReasonCode.CLUSTER_LIMIT: "The cluster was at one of its limits",
    ReasonCode.STEP_LIMIT: "max_weight_to_add slowed the growth",
    ReasonCode.GROUP_BACKOFF: _FAILED_LAUNCHES,
    ReasonCode.STUCK_POOL: _FAILED_LAUNCHES,
    ReasonCode.SIGNAL_FAILED: "The signal failed",
    ReasonCode.MISSING_METRICS: "The signal lacked a metric",
}


class Cause(NamedTuple):
    heading: str  # the same for every shortfall of a kind
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.heading}: {self.detail}" if self.detail else self.heading


class Total(NamedTuple):
    """All the shortfalls that have one heading."""

    seconds: float
    share: float  # of the demand that was unmet at the worst moment
    worst: Interval
    resource: str
    cause: Cause


class Causes:
    def __init__(self, run: Run) -> None:
        self._steps, self._step_times = run.steps, [step.time for step in run.steps]
        sizes, groups = {group.name: group.size for group in run.scenario.groups}, run.scenario.groups
        lost = sorted(((life.ended, sizes[life.group]) for life in run.lives if life.interrupted), key=lambda e: e[0])
        self._loss_times, self._losses = [time for time, _ in lost], [size for _, size in lost]
        self._blocked = [(step.time, step.obstacle) for step in run.steps if step.obstacle]
        # For this long after a loss or an obstacle, the pool is still catching up.
        slowest_join = max(group.join_seconds + 3 * group.join_stdev_seconds for group in groups)
        self._recovery = slowest_join + 2 * run.scenario.period_seconds

    def of(self, interval: Interval, resource: str) -> Cause:
        if not self._steps:
            return Cause("Pods were pending")
        time, demand, ready = interval.start, interval.demand[resource], interval.ready[resource]
        position = max(bisect.bisect_right(self._step_times, time) - 1, 0)
        step, following = self._steps[position], self._steps[min(position + 1, len(self._steps) - 1)]
        joining = interval.paid_nodes - interval.ready_nodes
        bought_enough = joining > 0 and interval.paid[resource] >= demand
        if step.obstacle and not bought_enough:
            return _cause_of(step.obstacle)
        first, last = (bisect.bisect_right(self._loss_times, each) for each in (time - self._recovery, time))
        if ready < demand <= ready + Resources.total(self._losses[first:last])[resource]:
            at = moment(self._loss_times[last - 1])[11:16]
            return Cause("Instances were interrupted", f"the pool lost {count(last - first, 'node')}, the last at {at}")
        if bought_enough or (joining and following.target <= step.target and not following.obstacle):
            waiting = f"{count(joining, 'node')} had launched but not joined yet"
            earlier = bisect.bisect_right(self._blocked, time, key=lambda each: each[0]) - 1
            if earlier >= 0 and self._blocked[earlier][0] > time - self._recovery:
                cause = _cause_of(self._blocked[earlier][1])
                if cause.heading == _FAILED_LAUNCHES:
                    return Cause(cause.heading, f"after that, {waiting}")
            return Cause("Demand rose faster than nodes join", waiting)
        if following.obstacle:  # a failed launch is noticed only in the next cycle
            return _cause_of(following.obstacle)
        if following.target > step.target:
            return Cause(
                "Demand rose faster than nodes join", f"the next cycle raised the target to {following.target}"
            )
        if ready >= demand:
            return Cause("No single node had room for the waiting pods")
        return Cause("The signal asked for less than the demand", f"the target was {step.target}")

    def totals(self, intervals: Iterable[Interval]) -> list[Total]:
        """Longest first. Their times add up to the run's minutes short."""
        totals: dict[str, Total] = {}
        for interval in intervals:
            if shares := {name: 1 - interval.served[name] / interval.demand[name] for name in interval.short}:
                resource = max(shares, key=shares.__getitem__)
                cause = self.of(interval, resource)
                new = Total(interval.end - interval.start, shares[resource], interval, resource, cause)
                old = totals.get(cause.heading, new._replace(seconds=0))
                worse = new if new.share > old.share else old
                totals[cause.heading] = worse._replace(seconds=old.seconds + new.seconds)
        return sorted(totals.values(), key=lambda total: -total.seconds)


def _cause_of(obstacle: Reason) -> Cause:
    return Cause(_HEADINGS.get(obstacle.code, "The pool could not grow"), obstacle.message)
