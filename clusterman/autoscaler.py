"""One cycle: observe, ask the signal, decide, apply, record."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId, Record
from clusterman.core.snapshot import Pause, Reading, Snapshot
from clusterman.errors import ObservationError, StorageError
from clusterman.history import resources_per_weight
from clusterman.planner.decide import Decision, decide
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.samples import samples_of
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store
from clusterman.readings import Answer, SignalReader, Signals
from clusterman.signals import PendingPodsSignal

_T = TypeVar("_T")
# Long enough for a resize, with its retries, to land in the record of the cycle that asked for it.
_RESIZE_WAIT_SECONDS: Final = 3.0


class Autoscaler:
    def __init__(
        self,
        pool: PoolId,
        policy: Policy,
        manager: PoolManager,
        store: Store,
        *,
        signal: Signals | None = None,
        default_signal: Signals | None = None,
    ) -> None:
        """`default_signal`, by default the pending-pods signal, serves when `signal` is absent or fails."""
        self.pool, self.manager, self._store = pool, manager, store
        self._signals = SignalReader(pool, store, signal, default_signal or PendingPodsSignal())
        self._policy = structs.replace(policy, pool=pool.pool, spare_pods=policy.spare_pods + self._signals.spare_pods)
        self._unsaved: Memory | None = None  # newer than the store's, which could not be written
        self._rehearsed: Memory | None = None  # what dry runs remember, apart from the live pool's memory
        self._survey: PoolState | None = None
        self._troubles: list[Reason] = []
        manager.add_veto(self._veto)

    def run(self, *, finish_removals: bool = False, growth_only: bool = False) -> Record:
        """One cycle. Unless `finish_removals`, its drains go on as `manager.advance` or `manager.wait` is called.

        A `growth_only` cycle answers new pending pods between periods. It shrinks nothing.
        """
        self._troubles = []
        outcomes = self.manager.take_outcomes()
        memory = self._recall(outcomes)
        try:
            survey, reading = self._observe(memory, growth_only)
        except ObservationError as error:
            self.manager.halt()
            if outcomes:
                self._remember(memory)
            return self._record(self._failure(error), outcomes, dry_run=False)

        decision = self._decide(survey, reading, growth_only)
        # Remember before acting, so that a crash cannot make our own removals look like losses.
        if not self._remember(decision.memory):
            decision = self._decide(survey, reading, growth_only)
        self.manager.apply(decision.plan, self._policy.draining)
        if finish_removals:
            self.manager.wait()
        else:
            self.manager.wait(_RESIZE_WAIT_SECONDS, for_removals=False)
        if ended := self.manager.take_outcomes():
            self._remember(decision.memory.after(ended, self._policy))
        return self._record(decision.plan, outcomes + ended, dry_run=False)

    def dry_run(self) -> Record:
        """The cycle that `run` would make, with nothing applied."""
        self._troubles = []
        try:
            survey, reading = self._observe(self._rehearsed or self._recall(()))
        except ObservationError as error:
            return self._record(self._failure(error), (), dry_run=True)
        decision = self._decide(survey, reading)
        self._rehearsed = decision.memory
        return self._record(decision.plan, (), dry_run=True)

    @property
    def answers(self) -> list[Answer]:
        """What each signal was given in the latest cycle, and what it said."""
        return self._signals.answers

    def stand_by(self) -> None:
        """Stop every action and forget what was not stored: another replica acts now."""
        self.manager.halt()
        self.manager.take_outcomes()
        self._unsaved = None
        self._signals.close()

    def close(self) -> None:
        """Stop every action, leaving drains for the next run to finish or undo."""
        self.manager.close()
        if outcomes := self.manager.take_outcomes():
            self._remember(self._recall(outcomes))
        self._signals.close()

    def _look(self, memory: Memory) -> PoolState:
        groups, cluster = self.manager.observe()
        store, now = self._store, self.manager.clock.now()
        pause = self._stored(self._pause)
        offset = self._stored(lambda: store.offset(now))
        snapshot = Snapshot(now, groups, cluster, pause, offset.weight if offset else 0.0)
        survey = self._survey.renewed(snapshot, memory) if self._survey else PoolState(snapshot, self._policy, memory)
        self._survey = survey
        if not survey.serving_weight and (history := self._stored(lambda: resources_per_weight(store, self.pool, now))):
            survey = PoolState(structs.replace(snapshot, history=history), self._policy, memory)
        return survey

    def _observe(self, memory: Memory, growth_only: bool = False) -> tuple[PoolState, Reading]:
        survey = self._look(memory)
        if not growth_only:
            # Before the signals, which may require these very metrics.
            self._stored(lambda: self._store.add_samples(samples_of(survey, self.pool)))
        reading = self._read(survey, growth_only)
        if not growth_only and (answers := self._signals.recordings(survey.now)):
            self._stored(lambda: self._store.add_samples(answers))
        return survey, reading

    def _read(self, survey: PoolState, growth_only: bool = False) -> Reading:
        return self._signals.read(survey, growth_only=growth_only)

    def _pause(self) -> Pause | None:
        return self._store.pause(self.manager.clock.now())

    def _decide(self, survey: PoolState, reading: Reading, growth_only: bool = False) -> Decision:
        reading = structs.replace(reading, doubts=(*reading.doubts, *self._troubles))
        return decide(survey, reading, growth_only=growth_only)

    def _veto(self) -> str | None:
        try:
            return "the pool has been paused" if self._pause() else None
        except StorageError:
            return None  # the plan has already weighed that, and growth must go on

    def _recall(self, outcomes: tuple[Outcome, ...]) -> Memory:
        memory = self._unsaved or self._stored(self._store.memory) or Memory()
        return memory.after(outcomes, self._policy) if outcomes else memory

    def _remember(self, memory: Memory) -> bool:
        self._unsaved = memory
        try:
            self._store.save_memory(memory)
        except StorageError as error:
            self._note(error)
            return False
        self._unsaved = None
        return True

    def _stored(self, access: Callable[[], _T]) -> _T | None:
        try:
            return access()
        except StorageError as error:
            self._note(error)
            return None

    def _note(self, error: StorageError) -> None:
        if not self._troubles:
            self._troubles.append(Reason(ReasonCode.STORE_FAILED, str(error)))

    def _failure(self, error: ObservationError) -> Plan:
        return Plan(timestamp=self.manager.clock.now(), reasons=(Reason(ReasonCode.OBSERVATION_FAILED, str(error)),))

    def _record(self, plan: Plan, outcomes: tuple[Outcome, ...], *, dry_run: bool) -> Record:
        def as_record() -> Record:
            late = tuple(trouble for trouble in self._troubles if trouble not in plan.reasons)
            whole = structs.replace(plan, reasons=plan.reasons + late) if late else plan
            return Record.of(self.pool, whole, outcomes, dry_run=dry_run)

        record = as_record()
        try:
            self._store.add_record(record)
        except StorageError as error:
            self._note(error)
            return as_record()
        return record
