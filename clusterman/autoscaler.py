"""Scales one pool as its signals ask. The steps of a cycle are in cycle/steps.py."""

from clusterman.core.policy import Policy
from clusterman.core.record import PoolId, Record
from clusterman.cycle.coordinator import Seat
from clusterman.cycle.journal import Journal
from clusterman.cycle.observer import Observer
from clusterman.cycle.overlapping import OverlappingCycles
from clusterman.cycle.steps import Cycle
from clusterman.errors import ObservationError
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store
from clusterman.readings import Answer, SignalReader, Signals
from clusterman.signals import PendingPodsSignal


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
        seat: Seat | None = None,
    ) -> None:
        """`default_signal` is used when `signal` is absent or fails. By default it is the pending-pods signal.

        Pools that have a `seat` at the same Coordinator share pending pods, room and limits.
        """
        self.pool, self.manager = pool, manager
        self._signals = SignalReader(pool, store, signal, default_signal or PendingPodsSignal())
        journal = self._journal = Journal(pool, store, manager.align)
        observer = self._observer = Observer(policy, manager, journal, self._signals, seat=seat)
        self._seat = seat
        self._cycle = Cycle(observer, journal, manager, seat, self._signals.read_now)
        self.overlapping = OverlappingCycles(self._cycle, observer, manager, self._signals)  # the daemon's `run`
        manager.add_veto(self._stop_if_paused)

    def run(self, *, finish_removals: bool = False, growth_only: bool = False) -> Record:
        """Runs one cycle. Unless `finish_removals`, call `manager.advance` or `manager.wait` to continue its drains.

        A `growth_only` cycle handles new pending pods between periods. It removes nothing.
        """
        return self._cycle.run(finish_removals=finish_removals, growth_only=growth_only)

    def announce(self) -> None:
        """Shows the pool to the others without deciding. For a single cycle of each, announce all of them first."""
        if self._seat:
            self._journal.start_cycle()
            try:
                self._seat.announce(self._observer.own_state(self._journal.load_memory()))
            except ObservationError as error:
                self._seat.leave(f"the pool could not be observed: {error}")

    def dry_run(self) -> Record:
        """Decides as `run` would, and applies nothing."""
        return self._cycle.dry_run()

    @property
    def answers(self) -> list[Answer]:
        """Each signal's inputs and answer in the latest cycle."""
        return self._signals.answers

    def continue_from(self, previous: "Autoscaler") -> None:
        """Takes over the last known pause, and the memory, of a closed autoscaler of the same pool and store."""
        self._journal.continue_from(previous._journal)

    def stand_by(self) -> None:
        """Stops every action and stores nothing more, because another replica is now the leader."""
        self._cycle.stand_by()
        self._signals.close()

    def close(self) -> None:
        """Stops every action. The next run finishes or cancels the drains that were in progress."""
        self._cycle.close()
        self._signals.close()

    def _stop_if_paused(self) -> str | None:
        return "the pool has been paused" if self._journal.is_paused(self.manager.clock.now()) else None
