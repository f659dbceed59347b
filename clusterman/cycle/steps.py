"""One cycle, step by step: observe, decide, save the memory, apply, record."""

from typing import Final

from clusterman.core.memory import Memory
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
        self._dry_run_memory: Memory | None = None  # kept apart from the live pool's memory

    def run(self, *, finish_removals: bool, growth_only: bool = False) -> Record:
        observer, journal, manager = self._observer, self._journal, self._manager
        journal.start_cycle()
        outcomes = manager.take_outcomes()
        memory = self._memory_after(outcomes)
        try:
            state, reading = observer.observe(memory, growth_only=growth_only)
        except ObservationError as error:
            manager.halt()
            if outcomes:
                journal.save_memory(memory)
            return journal.record(self._failure(error), outcomes, dry_run=False)

        decision = decide(state, observer.with_store_doubts(reading), growth_only=growth_only)
        # Save before acting, so that after a crash our own removals do not look like lost instances.
        if not journal.save_memory(decision.memory):
            decision = decide(state, observer.with_store_doubts(reading), growth_only=growth_only)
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
        try:
            state, reading = observer.observe(self._dry_run_memory or journal.load_memory())
        except ObservationError as error:
            return journal.record(self._failure(error), (), dry_run=True)
        decision = decide(state, observer.with_store_doubts(reading))
        self._dry_run_memory = decision.memory
        return journal.record(decision.plan, (), dry_run=True)

    def stand_by(self) -> None:
        """Stops every action, and discards whatever was not stored."""
        self._manager.halt()
        self._manager.take_outcomes()
        self._journal.discard_unsaved()

    def close(self) -> None:
        """Stops every action, and stores the outcomes of those that finished."""
        self._manager.close()
        if outcomes := self._manager.take_outcomes():
            self._journal.save_memory(self._memory_after(outcomes))

    def _memory_after(self, outcomes: tuple[Outcome, ...]) -> Memory:
        memory = self._journal.load_memory()
        return memory.after(outcomes, self._observer.policy) if outcomes else memory

    def _failure(self, error: ObservationError) -> Plan:
        return Plan(timestamp=self._manager.clock.now(), reasons=(Reason(ReasonCode.OBSERVATION_FAILED, str(error)),))
