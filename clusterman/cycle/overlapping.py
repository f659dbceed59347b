"""The daemon's cycles. Growth-only cycles can run while a periodic cycle waits for its signals or its decision.

One thread observes, saves the memory and applies plans. Only the signals and the pure `decide` run on other threads.
A decision is applied only if nothing was applied, and no action finished, since the pool was observed for it.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from msgspec import structs

from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record
from clusterman.core.snapshot import Reading
from clusterman.cycle.observer import Observer
from clusterman.cycle.steps import Cycle
from clusterman.errors import ObservationError
from clusterman.planner.decide import Decision, decide
from clusterman.planner.pool.state import PoolState
from clusterman.pool_manager import PoolManager
from clusterman.readings import SignalReader


class Job(NamedTuple):
    """A slow step, to be run on another thread."""

    call: Callable[[], Any]
    pods_wait: bool  # for nodes that this cycle would launch, so a growth-only cycle is due if the job is slow


Steps = Generator[Job, Any, Record]


class OverlappingCycles:
    def __init__(self, cycle: Cycle, observer: Observer, manager: PoolManager, signals: SignalReader) -> None:
        self._cycle, self._observer, self._manager, self._signals = cycle, observer, manager, signals
        self._grew = False  # a growth-only cycle has run since the periodic cycle last observed the pool

    def grow(self) -> Record:
        """Runs a growth-only cycle, with the signals' latest answers."""
        self._grew = True
        try:
            state = self._observer.pool_state(self._cycle.recall())
        except ObservationError as error:
            return self._cycle.fail(error)
        reading = self._signals.read_now(state)
        decision = decide(state, self._observer.with_store_doubts(reading), growth_only=True)
        return self._cycle.carry_out(state, reading, decision)

    def periodic(self) -> Steps:
        """Yields each slow step, and must be sent its result. Call `grow` meanwhile as often as needed."""
        observer = self._observer
        try:
            state = self._observe()
            observer.store_metrics(state)
            reading = yield _job(state, functools.partial(self._signals.read, state, growth_only=False))
            observer.store_answers(state.now)
            state = observer.with_spare_pods(state)
            if self._overtaken:
                state, reading = self._observe_again(reading)

            decision = yield from self._decide(state, reading)
            if self._overtaken:
                state, reading = self._observe_again(reading)
                decision = yield from self._decide_again(state, reading, decision)
            if self._overtaken:
                state, reading = self._observe_again(reading)
                decision = self._end_period(state, reading)
        except ObservationError as error:
            return self._cycle.fail(error)
        return self._cycle.carry_out(state, reading, decision)

    @property
    def _overtaken(self) -> bool:
        return self._grew or self._manager.has_outcomes

    def _observe(self) -> PoolState:
        self._grew = False
        return self._observer.pool_state(self._cycle.recall())

    def _observe_again(self, reading: Reading) -> tuple[PoolState, Reading]:
        """The request follows the pods as they are now. The doubts of the earlier reading still apply."""
        state = self._observe()
        fresh = self._signals.read_now(state)
        return state, structs.replace(fresh, doubts=tuple(dict.fromkeys((*reading.doubts, *fresh.doubts))))

    def _decide(
        self, state: PoolState, reading: Reading, searched: Decision | None = None
    ) -> Generator[Job, Any, Decision]:
        call = functools.partial(decide, state, self._observer.with_store_doubts(reading), searched=searched)
        with self._observer.state_not_shared():
            decision: Decision = yield _job(state, call)
        return decision

    def _decide_again(self, state: PoolState, reading: Reading, stale: Decision) -> Generator[Job, Any, Decision]:
        """The search is not repeated. Its result is checked on the current state, which is quick."""
        decision = yield from self._decide(state, reading, stale)
        return _noting(
            decision, "the pool changed during the search for removals, so only those found were checked again"
        )

    def _end_period(self, state: PoolState, reading: Reading) -> Decision:
        """Decides on this thread, as a growth-only cycle with a new step limit. So every period has an end."""
        state = state.renewed(state.observed, structs.replace(state.memory, added=0))
        decision = decide(state, self._observer.with_store_doubts(reading), growth_only=True)
        decision = structs.replace(decision, plan=structs.replace(decision.plan, growth_only=False))
        return _noting(
            decision, "the pool changed during two decisions in a row, so new removals wait for the next cycle"
        )


def _job(state: PoolState, call: Callable[[], Any]) -> Job:
    can_grow = state.snapshot.pause is None and state.target < state.most_capacity
    return Job(call, can_grow and bool(state.demand.purchases))


def _noting(decision: Decision, message: str) -> Decision:
    reasons = (*decision.plan.reasons, Reason(ReasonCode.DECISION_OVERTAKEN, message))
    return structs.replace(decision, plan=structs.replace(decision.plan, reasons=reasons))
