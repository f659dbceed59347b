"""Reading a pool's state, and finding out whether its daemon runs, without changing anything."""

import contextlib
import getpass
import time
from collections.abc import Iterator

from clusterman.config.settings import Settings
from clusterman.core.groups import Group
from clusterman.core.plan import Share
from clusterman.core.policy import Policy
from clusterman.core.record import MANUAL, PoolId, Record
from clusterman.core.snapshot import Reading
from clusterman.core.wording import duration
from clusterman.cycle.journal import Journal
from clusterman.cycle.observer import Observer
from clusterman.errors import StorageError
from clusterman.planner.decide import decide
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.prospects import with_preview
from clusterman.pool_manager import PoolManager
from clusterman.ports import Store
from clusterman.readings import Answer, SignalReader, Signals
from clusterman.signals import PendingPodsSignal
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.signals import pool_signals


class PoolInspector:
    """Reads what a cycle would read, and stores nothing. Its methods raise ObservationError."""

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
        self._signals = SignalReader(pool, store, signal, default_signal or PendingPodsSignal())
        self._journal = Journal(pool, store, manager.align)
        self._observer = Observer(policy, manager, self._journal, self._signals)

    def pool_state(self) -> PoolState:
        """It asks no signal."""
        self._journal.start_cycle()
        return self._observer.pool_state(self._journal.load_memory())

    def inputs(self) -> Inputs:
        return self._observer.inputs()

    def read_again(self, state: PoolState) -> Reading:
        """After `inputs`, for a state with other pending pods. Only the signals that follow pods are asked."""
        return self._observer.with_store_doubts(self._signals.read_now(state))

    @property
    def answers(self) -> list[Answer]:
        """Each signal's inputs and answer in the latest call of `inputs`."""
        return self._signals.answers

    @property
    def store_errors(self) -> list[str]:
        return [doubt.message for doubt in self._journal.doubts]

    def close(self) -> None:
        self._signals.close()


def dry_run_of(inputs: Inputs) -> Record:
    pool = inputs.pool_state()
    plan = with_preview(pool, inputs.reading, decide(pool, inputs.reading).plan)
    return Record.of(inputs.pool, plan, (), dry_run=True)


def recent_cycles(pool: Adapters) -> list[Record]:
    """The records that a running daemon would have written recently, including dry runs."""
    now, window = time.time(), _recent_seconds(pool)
    return [record for record in pool.store.records(now - window, now + window, 100) if record.signal != MANUAL]


def no_daemon_warning(pool: Adapters, consequence: str) -> str | None:
    """Returns None if a live daemon has used the pool's store recently."""
    if any(not record.dry_run for record in recent_cycles(pool)):
        return None
    return f"no daemon has used {pool.store_name} in the last {duration(_recent_seconds(pool))}, so {consequence}"


@contextlib.contextmanager
def inspecting(pool: Adapters) -> Iterator[PoolInspector]:
    """Reuses the daemon's latest signal answers, if any, because an external signal may accept only one client."""
    saved: dict[str, Share] = {}
    with contextlib.suppress(StorageError):
        for record in recent_cycles(pool):
            saved |= {share.signal: share for share in record.shares}
    settings, manager = pool.settings, pool.manager()
    own, default = pool_signals(settings, saved)
    inspector = PoolInspector(settings.pool, settings.policy, manager, pool.store, signal=own, default_signal=default)
    with contextlib.closing(inspector):
        yield inspector


def is_fleet(group: Group, settings: Settings) -> bool:
    return any(selector.kind != "asg" and group.id.startswith(f"{selector.kind}-") for selector in settings.aws.groups)


def author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""


def _recent_seconds(pool: Adapters) -> float:
    return max(3 * pool.settings.period_seconds, 120)
