"""The last day of a pool's cycles, reduced to what the status page shows."""

import math
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from msgspec import structs

from clusterman.core.plan import ALERTS, Action, Outcome, Result
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, Record

DAY: Final = 86400
MAX_CYCLES: Final = 5000
MAX_ROWS: Final = 20
PROBLEMS: Final = ALERTS | FAILURES


class Point(NamedTuple):
    demand: float
    target: float
    capacity: float


class Decision(NamedTuple):
    time: str
    headline: str
    details: list[tuple[str, bool]]  # each message, and whether it reports a problem
    hidden: int  # the number of details that are left out
    signature: object  # the same for a decision that only repeats another
    repeats: int = 1
    since: str = ""  # the time of the first of them


class Drain(NamedTuple):
    instance_id: str
    name: str
    group: str
    cause: str | None  # known only from the cycle that began it
    since: float
    pods: int
    waits: bool = False


class Cycle(NamedTuple):
    time: float
    point: Point | None
    decision: Decision | None  # only if something happened
    drains: tuple[Drain, ...]
    holds_drains: bool  # a drain that it does not list may still be under way
    outcomes: tuple[Outcome, ...]


class Recent:
    """Records may be added in any order, and more than once. It is not safe for threads."""

    def __init__(self) -> None:
        self._cycles: dict[float, Cycle] = {}
        self.latest: Record | None = None
        self.observed: Record | None = None  # the latest one that could read the pool

    def add(self, record: Record) -> None:
        time = record.timestamp
        if time not in self._cycles:
            self._cycles[time] = _cycle_of(record)
        if self.latest is None or self.latest.timestamp < time:
            self.latest = record
        if record.current_target is not None and (self.observed is None or self.observed.timestamp < time):
            self.observed = record
        if len(self._cycles) > 1.1 * MAX_CYCLES:
            self._cycles = dict(sorted(self._cycles.items())[-MAX_CYCLES:])

    def cycles(self, now: float) -> list[Cycle]:
        """Oldest first."""
        return [self._cycles[time] for time in sorted(self._cycles)[-MAX_CYCLES:] if time >= now - DAY]


def decision_of(record: Record) -> Decision:
    """Problems come first, so that they are never the details that are left out."""
    details = [(outcome.message, outcome.failed) for outcome in record.outcomes]
    details += [(reason.message, reason.code in PROBLEMS) for reason in record.reasons]
    details += [
        (f"{removal.node or removal.instance_id} goes: {removal.reason.message}", False)
        for removal in record.removals
        if removal.draining_since is None
    ]
    details.sort(key=lambda detail: not detail[1])
    signature = (
        record.current_target,
        record.applied_target,
        frozenset(removal.instance_id for removal in record.removals if removal.draining_since is None),
        tuple(map(str, record.launches)),
        frozenset(reason.code for reason in record.reasons if reason.code in FAILURES),
        # The subject of a launch is a token, which is new each time.
        frozenset((o.action, o.result, o.subject * (o.action is not Action.LAUNCH)) for o in record.outcomes),
    )
    return Decision(record.time, record.headline, details[:MAX_ROWS], max(len(details) - MAX_ROWS, 0), signature)


def without_repeats(decisions: Iterable[Decision]) -> list[Decision]:
    """Takes the oldest first, and returns the newest first. Repeats become one, which has the latest details."""
    merged: list[Decision] = []
    for decision in decisions:
        if merged and (last := merged[-1]).signature == decision.signature:
            merged[-1] = decision._replace(repeats=last.repeats + 1, since=last.since or last.time)
        else:
            merged.append(decision)
    return merged[::-1]


def open_drains(cycles: Sequence[Cycle]) -> list[Drain]:
    drains: dict[str, Drain] = {}
    for cycle in cycles:
        ends = [each for each in cycle.outcomes if each.action in (Action.REMOVE, Action.WITHDRAW)]
        for outcome in ends:
            drains.pop(outcome.subject, None)
        before, drains = drains, {key: d._replace(waits=True) for key, d in drains.items() if cycle.holds_drains}
        for drain in cycle.drains:
            if not any(each.subject == drain.instance_id and each.time >= cycle.time for each in ends):
                first = before.get(drain.instance_id, drain)
                drains[drain.instance_id] = drain._replace(cause=first.cause, since=min(first.since, drain.since))
    return sorted(drains.values(), key=lambda drain: drain.since)


def standing_failures(cycles: Sequence[Cycle], since: float) -> list[Outcome]:
    """The actions that failed from `since` on, and have not succeeded after that. Newest first."""
    latest: dict[tuple[Action, str], Outcome] = {}
    for outcome in (outcome for cycle in cycles for outcome in cycle.outcomes if outcome.time >= since):
        if outcome.failed or outcome.result is Result.DONE:
            latest[outcome.action, outcome.subject * (outcome.action is not Action.LAUNCH)] = outcome
    return sorted((outcome for outcome in latest.values() if outcome.failed), key=lambda outcome: -outcome.time)


def _cycle_of(record: Record) -> Cycle:
    point = None
    if record.applied_target is not None:
        demand = max((row.requested / row.per_weight for row in record.usage if row.per_weight), default=math.nan)
        point = Point(demand, record.applied_target, record.joined_capacity or 0)
    drains = tuple(
        Drain(
            each.instance_id,
            each.node or each.instance_id,
            each.group,
            each.reason.message if each.draining_since is None else None,
            each.draining_since or record.timestamp,
            len(each.pods),
        )
        for each in record.removals
    )
    holds = point is None or record.paused or any(each.reason.code == ReasonCode.DOUBT for each in record.kept)
    decision = decision_of(record) if _has_news(record) else None
    return Cycle(record.timestamp, point, decision, drains, holds, record.outcomes)


def _has_news(record: Record) -> bool:
    """A drain that only goes on is not news."""
    going_on = all(removal.draining_since is not None for removal in record.removals)
    return (structs.replace(record, removals=()) if going_on and record.removals else record).eventful
