"""One cycle, step by step: observe, decide, save the memory, apply, record."""

from typing import Final

from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import Record
from clusterman.cycle.journal import Journal
from clusterman.cycle.observer import Observer
from clusterman.errors import ObservationError
from clusterman.planner.decide import decide
from clusterman.pool_manager import PoolManager

# Long enough for a resize, with its retries, to appear in the record of the cycle that asked for it.
_RESIZE_WAIT_SECONDS: Final = 3.0


class Cycle:
    def __init__(self, observer: Observer, journal: Journal, manager: PoolManager) -> None:
        self._observer, self._journal, self._manager = observer, journal, manager
        self._standing_by = False

    def run(self, *, finish_removals: bool, growth_only: bool = False) -> Record:
        observer, journal, manager = self._observer, self._journal, self._manager
        journal.start_cycle()
        self._standing_by = False
        outcomes = manager.take_outcomes()
        keeper = journal.load_memory()
        self._learn(outcomes)
        try:
            state, reading = observer.observe(keeper, growth_only=growth_only)
        except ObservationError as error:
            manager.halt()
            if keeper.unsaved:
                journal.save_memory(keeper.current)
            return journal.record(self._failure(error), outcomes, dry_run=False)

        decision = decide(state, observer.with_store_doubts(reading), growth_only=growth_only)
        # Save before acting, so that after a crash our own removals do not look like lost instances.
        doubted = journal.doubts
        journal.save_memory(decision.memory)
        if journal.doubts != doubted:
            decision = decide(state, observer.with_store_doubts(reading), growth_only=growth_only)
            keeper.hold(decision.memory)
        manager.apply(decision.plan, observer.policy.draining)
        if finish_removals:
            manager.wait()
        else:
            manager.wait(_RESIZE_WAIT_SECONDS, for_removals=False)
        if finished := manager.take_outcomes():
            journal.save_memory(decision.memory.after(finished, observer.policy))
        return journal.record(decision.plan, outcomes + finished, dry_run=False)

    def dry_run(self) -> Record:
        observer, journal = self._observer, self._journal
        journal.start_cycle()
        keeper = journal.load_dry_run_memory()
        try:
            state, reading = observer.observe(keeper)
        except ObservationError as error:
            return journal.record(self._failure(error), (), dry_run=True)
        decision = decide(state, observer.with_store_doubts(reading))
        keeper.hold(decision.memory)
        return journal.record(decision.plan, (), dry_run=True)

    def stand_by(self) -> None:
        """Stops every action, and stores nothing until the next cycle."""
        self._manager.halt()
        self._learn(self._manager.take_outcomes())
        self._standing_by = True

    def close(self) -> None:
        """Stops every action, and stores whatever has not been stored yet."""
        self._manager.close()
        self._learn(self._manager.take_outcomes())
        if self._journal.memory.unsaved and not self._standing_by:
            self._journal.save_memory(self._journal.load_memory().current)

    def _learn(self, outcomes: tuple[Outcome, ...]) -> None:
        if outcomes:
            keeper = self._journal.memory
            keeper.hold(keeper.current.after(outcomes, self._observer.policy))

    def _failure(self, error: ObservationError) -> Plan:
        return Plan(timestamp=self._manager.clock.now(), reasons=(Reason(ReasonCode.OBSERVATION_FAILED, str(error)),))
