"""One cycle, step by step: observe, decide, save the memory, apply, record."""

from collections.abc import Callable
from typing import Final

from msgspec import structs

from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record
from clusterman.core.snapshot import Reading
from clusterman.cycle.coordinator import Seat
from clusterman.cycle.journal import Journal
from clusterman.cycle.memory_keeper import MemoryKeeper
from clusterman.cycle.observer import Observer
from clusterman.errors import ObservationError
from clusterman.planner.decide import Decision, decide
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.prospects import as_dry_run
from clusterman.pool_manager import PoolManager

# Long enough for a resize, with its retries, to appear in the record of the cycle that asked for it.
_RESIZE_WAIT_SECONDS: Final = 3.0


class Cycle:
    def __init__(
        self,
        observer: Observer,
        journal: Journal,
        manager: PoolManager,
        seat: Seat | None = None,
        read_now: Callable[[PoolState], Reading] | None = None,
    ) -> None:
        """With a `seat`, a decision may have to be made again. `read_now` then gives the signals' latest answers."""
        self._seat, self._read_now = seat, read_now
        self._observer, self._journal, self._manager = observer, journal, manager
        self._standing_by = False
        self._unrecorded: tuple[Outcome, ...] = ()

    def run(self, *, finish_removals: bool, growth_only: bool = False) -> Record:
        try:
            state, reading = self._observer.observe(self.recall(), growth_only=growth_only)
        except ObservationError as error:
            return self.fail(error)
        decision = decide(state, self._observer.with_store_doubts(reading), growth_only=growth_only)
        return self.carry_out(state, reading, decision, finish_removals=finish_removals)

    def recall(self) -> MemoryKeeper:
        """Starts a cycle. Returns the memory, updated with the actions that have finished."""
        self._journal.start_cycle()
        self._standing_by = False
        outcomes = self._manager.take_outcomes()
        keeper = self._journal.load_memory()
        self._learn(outcomes)
        self._unrecorded += outcomes
        return keeper

    def fail(self, error: ObservationError) -> Record:
        """Ends a cycle that could not observe the pool."""
        self._manager.halt()
        self._leave(f"the pool could not be observed: {error}")
        if self._journal.memory.unsaved:
            self._journal.save_memory(self._journal.memory.current)
        return self._record(self._failure(error))

    def carry_out(
        self, state: PoolState, reading: Reading, decision: Decision, *, finish_removals: bool = False
    ) -> Record:
        """Ends a cycle: saves the decision's memory, applies its plan and records it."""
        observer, journal, manager = self._observer, self._journal, self._manager
        state, reading, decision = self._agree(state, reading, decision)
        # Save before acting, so that after a crash our own removals do not look like lost instances.
        doubted = journal.doubts
        journal.save_memory(decision.memory)
        if journal.doubts != doubted:
            decision = decide(state, observer.with_store_doubts(reading), growth_only=decision.plan.growth_only)
            journal.memory.hold(decision.memory)
        manager.apply(decision.plan, observer.policy.draining)
        if finish_removals:
            manager.wait()
        else:
            manager.wait(_RESIZE_WAIT_SECONDS, for_removals=False)
        if finished := manager.take_outcomes():
            journal.save_memory(manager.align(decision.memory)[0].after(finished, observer.policy))
            self._unrecorded += finished
        return self._record(decision.plan)

    def dry_run(self) -> Record:
        observer, journal = self._observer, self._journal
        journal.start_cycle()
        keeper = journal.load_dry_run_memory()
        try:
            state, reading = observer.observe(keeper)
        except ObservationError as error:
            self._leave(f"the pool could not be observed: {error}")
            return journal.record(self._failure(error), (), dry_run=True)
        reading = observer.with_store_doubts(reading)
        decision = as_dry_run(*self._agree(state, reading, decide(state, reading)))
        # Its launches are never sent, so they must not count as upcoming nodes.
        keeper.hold(structs.replace(decision.memory, launches=state.memory.launches))
        return journal.record(decision.plan, (), dry_run=True)

    def stand_by(self) -> None:
        """Stops every action, and stores nothing until the next cycle."""
        self._manager.halt()
        self._learn(self._manager.take_outcomes())
        self._standing_by, self._unrecorded = True, ()
        if self._seat:
            self._seat.stand_by()

    def close(self) -> None:
        """Stops every action, and stores whatever has not been stored yet."""
        self._manager.close()
        self._learn(self._manager.take_outcomes())
        if self._journal.memory.unsaved and not self._standing_by:
            self._journal.save_memory(self._journal.load_memory().current)

    def _agree(self, state: PoolState, reading: Reading, decision: Decision) -> tuple[PoolState, Reading, Decision]:
        if self._seat is None or (read_now := self._read_now) is None:
            return state, reading, decision
        return self._seat.agree(
            state, reading, decision, lambda state: self._observer.with_store_doubts(read_now(state))
        )

    def _leave(self, why: str) -> None:
        if self._seat:
            self._seat.leave(why)

    def _learn(self, outcomes: tuple[Outcome, ...]) -> None:
        if outcomes:
            keeper = self._journal.memory
            keeper.hold(self._manager.align(keeper.current)[0].after(outcomes, self._observer.policy))

    def _record(self, plan: Plan) -> Record:
        outcomes, self._unrecorded = self._unrecorded, ()
        return self._journal.record(plan, outcomes, dry_run=False)

    def _failure(self, error: ObservationError) -> Plan:
        return Plan(timestamp=self._manager.clock.now(), reasons=(Reason(ReasonCode.OBSERVATION_FAILED, str(error)),))
