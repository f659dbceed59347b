"""One cycle: observe, ask the signal, decide, apply, record."""

from collections.abc import Callable
from typing import Final, TypeVar

from msgspec import structs

from clusterman.core.decide import Decision, decide
from clusterman.core.memory import Memory
from clusterman.core.metrics import Point, samples_of
from clusterman.core.plan import Outcome, Plan, Reason
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.core.survey import Survey
from clusterman.errors import ObservationError, SignalError, StorageError
from clusterman.history import required_series, resources_per_weight
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store
from clusterman.signals import PendingPodsSignal, PoolView, Signal, SignalContext, SignalSource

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
        signal: Signal | SignalSource | None = None,
        default_signal: Signal | SignalSource | None = None,
    ) -> None:
        """`default_signal`, by default the pending-pods signal, serves when `signal` is absent or fails."""
        self.pool, self.manager, self._store = pool, manager, store
        self._policy = structs.replace(policy, pool=pool.pool)
        self._sources = [_as_source(s) for s in (signal, default_signal or PendingPodsSignal()) if s is not None]
        self._unsaved: Memory | None = None  # newer than the store's, which could not be written
        self._rehearsed: Memory | None = None  # what dry runs remember, apart from the live pool's memory
        self._answered: tuple[SignalSource, Reading] | None = None  # in the latest periodic cycle
        self._survey: Survey | None = None
        self._troubles: list[Reason] = []
        manager.add_veto(self._veto)

    def run(self, *, finish_removals: bool = False, growth_only: bool = False) -> Record:
        """One cycle. Unless `finish_removals`, its drains go on as `manager.advance` or `manager.wait` is called.

        A `growth_only` cycle answers new pending pods between periods. It begins no removal.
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

    def stand_by(self) -> None:
        """Stop every action and forget what was not stored: another replica acts now."""
        self.manager.halt()
        self.manager.take_outcomes()
        self._unsaved = self._answered = None

    def close(self) -> None:
        """Stop every action, leaving drains for the next run to finish or undo."""
        self.manager.close()
        if outcomes := self.manager.take_outcomes():
            self._remember(self._recall(outcomes))
        for source in self._sources:
            source.signal.close()

    def _observe(self, memory: Memory, growth_only: bool = False) -> tuple[Survey, Reading]:
        groups, cluster = self.manager.observe()
        store, now = self._store, self.manager.clock.now()
        pause = self._stored(lambda: store.pause(now))
        offset = self._stored(lambda: store.offset(now))
        snapshot = Snapshot(now, groups, cluster, pause, offset.weight if offset else 0.0)
        survey = self._survey.renewed(snapshot, memory) if self._survey else Survey(snapshot, self._policy, memory)
        self._survey = survey
        if not survey.serving_weight and (history := self._stored(lambda: resources_per_weight(store, self.pool, now))):
            survey = Survey(structs.replace(snapshot, history=history), self._policy, memory)
        if growth_only and self._answered:
            source, reading = self._answered
            if source.signal.follows_pending_pods:
                # Other signals keep their own pace; the pods get their nodes regardless.
                fresh = self._read_signals([source], survey)
                reading = structs.replace(fresh, doubts=tuple(dict.fromkeys(reading.doubts + fresh.doubts)))
            return survey, reading
        # Before the signal, which may require these very metrics.
        self._stored(lambda: store.add_samples(samples_of(survey, self.pool)))
        reading = self._read_signals(self._sources, survey)
        failures = sum(doubt.code == "signal_failed" for doubt in reading.doubts)
        self._answered = self._sources[min(failures, len(self._sources) - 1)], reading
        return survey, reading

    def _read_signals(self, sources: list[SignalSource], survey: Survey) -> Reading:
        doubts: list[Reason] = []
        for source in sources:
            try:
                request = source.signal.evaluate(self._context(source, survey, doubts))
                if not isinstance(request, Request):
                    raise SignalError(f"it returned {type(request).__name__}, not a Request")
            except Exception as error:  # a signal is somebody else's code
                cause = str(error) if isinstance(error, SignalError) else f"{type(error).__name__}: {error}"
                then = "the target is held" if source is sources[-1] else "the default signal is used"
                doubts.append(Reason("signal_failed", f"signal {source.name} failed, so {then}: {cause}"))
            else:
                return Reading(source.name, request, tuple(doubts), source.signal.follows_pending_pods)
        return Reading(sources[-1].name, Request(), tuple(doubts))

    def _context(self, source: SignalSource, survey: Survey, doubts: list[Reason]) -> SignalContext:
        metrics: dict[str, list[Point]] = {}
        for metric in source.required_metrics:
            found = required_series(self._store, self.pool, source.app or self.pool.pool, metric, survey.now)
            metrics |= found
            if not any(found.values()):
                message = (
                    f"signal {source.name} requires {metric.name}, which has no value in {metric.minute_range:g} min"
                )
                doubts.append(Reason("missing_metrics", message))
        view = PoolView(
            cluster=self.pool.cluster,
            name=self.pool.pool,
            total=survey.total,
            allocated=survey.allocated,
            pending=survey.pending,
            rejected=survey.rejected,
            target=survey.target,
            margin=self._policy.target_capacity_margin,
        )
        return SignalContext(now=survey.now, parameters=source.parameters, metrics=metrics, pool=view)

    def _decide(self, survey: Survey, reading: Reading, growth_only: bool = False) -> Decision:
        reading = structs.replace(reading, doubts=(*reading.doubts, *self._troubles))
        return decide(survey, reading, growth_only=growth_only)

    def _veto(self) -> str | None:
        try:
            return "the pool has been paused" if self._store.pause(self.manager.clock.now()) else None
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
            self._troubles.append(Reason("store_failed", str(error)))

    def _failure(self, error: ObservationError) -> Plan:
        return Plan(timestamp=self.manager.clock.now(), reasons=(Reason("observation_failed", str(error)),))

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


def _as_source(signal: Signal | SignalSource) -> SignalSource:
    return signal if isinstance(signal, SignalSource) else SignalSource(type(signal).__name__, signal)
