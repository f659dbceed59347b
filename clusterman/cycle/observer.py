"""The first half of a cycle: read the pool's state, and ask what it needs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from msgspec import structs

from clusterman.core.metrics import Sample
from clusterman.core.policy import Policy
from clusterman.core.resources import Resources
from clusterman.core.snapshot import Pause, Reading, Snapshot
from clusterman.cycle.coordinator import Seat
from clusterman.cycle.journal import Journal
from clusterman.cycle.memory_keeper import MemoryKeeper
from clusterman.cycle.metrics_writer import MetricsWriter
from clusterman.history import resources_per_weight
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.state import PoolState
from clusterman.pool_manager import PoolManager


class Demand(Protocol):
    """Says what the pool needs: its signals, or a target that an operator gave."""

    @property
    def spare_pods(self) -> tuple[tuple[int, Resources], ...]: ...

    def read(self, state: PoolState, /, *, growth_only: bool) -> Reading: ...

    def recordings(self, now: float, /) -> Sequence[Sample]:
        """The latest answers, as metrics to store."""


class Observer:
    """Its methods raise ObservationError if the groups or the cluster cannot be read."""

    def __init__(
        self,
        policy: Policy,
        manager: PoolManager,
        journal: Journal,
        demand: Demand,
        ignores_pause: Callable[[Pause], bool] = lambda pause: False,
        seat: Seat | None = None,
    ) -> None:
        self.policy = structs.replace(policy, pool=journal.pool.pool, spare_pods=policy.spare_pods + demand.spare_pods)
        self._manager, self._journal, self._demand, self._ignores_pause = manager, journal, demand, ignores_pause
        self._own_spare_pods, self._seat = policy.spare_pods, seat
        self._previous: PoolState | None = None
        self._metrics = MetricsWriter(journal.pool)

    def pool_state(self, keeper: MemoryKeeper) -> PoolState:
        alone = self.own_state(keeper)
        if self._seat is None:
            return alone
        state = self._seat.join(alone)
        if self._previous is alone:
            self._previous = state  # it is the one whose caches will be filled
        return state

    def own_state(self, keeper: MemoryKeeper) -> PoolState:
        """As if there were no other pools."""
        if self._seat and keeper.was_read:
            self._seat.recall(self.policy, keeper.current)
        groups, cluster = self._manager.observe()
        journal = self._journal
        keeper.current, now = self._manager.align(keeper.current)
        memory, pause = keeper.as_of(now, journal.store, self.policy), journal.pause(now)
        if pause and self._ignores_pause(pause):
            pause = None
        offset = journal.offset(now)
        snapshot = Snapshot(now, groups, cluster, pause, offset.weight if offset else 0.0, pool_id=str(journal.pool))
        state = self._previous.renewed(snapshot, memory) if self._previous else PoolState(snapshot, self.policy, memory)
        if keeper.restart_delay_if_unknown(state):
            state = state.renewed(snapshot, keeper.current)
        self._previous = state
        if not state.serving_weight and (
            history := journal.attempt(lambda store: resources_per_weight(store, journal.pool, now))
        ):
            state = PoolState(structs.replace(snapshot, history=history), self.policy, state.memory)
        return state

    def observe(self, keeper: MemoryKeeper, *, growth_only: bool = False) -> tuple[PoolState, Reading]:
        """Unless `growth_only`, it also stores the pool's metrics and the signals' answers."""
        state = self.pool_state(keeper)
        if not growth_only:
            self.store_metrics(state)
        reading = self._demand.read(state, growth_only=growth_only)
        if not growth_only:
            self.store_answers(state.now)
        return self.with_spare_pods(state), reading

    def store_metrics(self, state: PoolState) -> None:
        """Call it before asking the signals, which may require these metrics."""
        self._journal.attempt(lambda store: self._metrics.write(state, store))

    def store_answers(self, now: float) -> None:
        if answers := self._demand.recordings(now):
            self._journal.attempt(lambda store: store.add_samples(answers))

    def with_spare_pods(self, state: PoolState) -> PoolState:
        """Call it after asking the signals. A signal in a child process has only then reported its spare pods."""
        spare_pods = self._own_spare_pods + self._demand.spare_pods
        if spare_pods == self.policy.spare_pods:
            return state
        self.policy, self._previous = structs.replace(self.policy, spare_pods=spare_pods), None
        return PoolState(state.observed, self.policy, state.memory)

    @contextlib.contextmanager
    def state_not_shared(self) -> Iterator[None]:
        """While another thread uses the latest state, a new state must not reuse its caches."""
        latest, self._previous = self._previous, None
        yield
        self._previous = self._previous or latest

    def inputs(self) -> Inputs:
        """Everything that a cycle would decide from now. It stores nothing."""
        self._journal.start_cycle()
        state = self.pool_state(self._journal.load_memory())
        reading = self.with_store_doubts(self._demand.read(state, growth_only=False))
        state = self.with_spare_pods(state)
        return Inputs(self._journal.pool, state.policy, state.observed, state.memory, reading)

    def with_store_doubts(self, reading: Reading) -> Reading:
        return structs.replace(reading, doubts=(*reading.doubts, *self._journal.doubts))
