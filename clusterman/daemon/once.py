"""`autoscale --once`: one cycle of every pool, side by side."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Final, TypeVar

from clusterman.bounded import on_thread
from clusterman.core.record import Record
from clusterman.cycle.coordinator import Coordinator
from clusterman.daemon.pool_log import logging_for
from clusterman.daemon.running_pool import RunningPool
from clusterman.daemon.runtime import Runtime
from clusterman.daemon.supervisor import Supervisor
from clusterman.errors import ClustermanError
from clusterman.kubernetes.lease import LEASE_SECONDS, LeaseElector

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_LATE_SECONDS: Final = 10  # after the first pool has been read
_POLL_SECONDS: Final = 0.2


def run_once(supervisor: Supervisor) -> bool:
    """Returns whether every pool's cycle succeeded."""
    roster, began = supervisor.roster, time.monotonic()
    pools = list(roster.running.values())
    if not supervisor.selection.several:
        _prepare(pools[0].runtime)
        record = pools[0].runtime.whole_cycle()
        pools[0].runtime.report(record, began)
        return record.ok
    if supervisor.lease:
        _await_lease(supervisor.lease, "the Lease of these pools")
    supervisor.dispatcher.follow_roster()
    ok = not roster.left_out
    for running, records in _cycles(pools, supervisor.coordinator).items():
        ok &= all(record and record.ok for record in records)
        made = [record for record in records if record]
        with logging_for(running.log_name):
            for record in made[-1:] if made and made[-1].dry_run else made:
                running.runtime.report(record, began)
    return ok


def _cycles(pools: Sequence[RunningPool], coordinator: Coordinator) -> dict[RunningPool, list[Record | None]]:
    """None stands for a cycle that raised. A pool runs again if another has handed it pods since its cycle."""
    prepared = _prepare_all(pools, coordinator)

    def first_cycle(running: RunningPool) -> Record | None:
        return _attempt(running, Runtime.whole_cycle) if prepared[running].result() else None

    records: dict[RunningPool, list[Record | None]] = {running: [] for running in pools}
    active = {running: on_thread(functools.partial(first_cycle, running)) for running in pools}
    grow = functools.partial(Runtime.whole_cycle, growth_only=True)
    while active:
        wait(active.values(), _POLL_SECONDS, FIRST_COMPLETED)
        for running in [running for running, cycle in active.items() if cycle.done()]:
            records[running].append(active.pop(running).result())
        wanted = coordinator.wanted()
        for running, made in records.items():
            if running.log_name in wanted and running not in active and all(made) and len(made) <= len(pools):
                active[running] = on_thread(functools.partial(_attempt, running, grow))
    return records


def _prepare_all(pools: Sequence[RunningPool], coordinator: Coordinator) -> dict[RunningPool, Future[bool | None]]:
    """Every pool shows itself before any decides, or the first would buy for all pods."""
    prepared = {running: on_thread(functools.partial(_attempt, running, _prepare)) for running in pools}
    wait(prepared.values(), return_when=FIRST_COMPLETED)
    wait(prepared.values(), _LATE_SECONDS)
    for running, future in prepared.items():
        if running.runtime.connections.coordinator and not (future.done() and future.result()):
            coordinator.excuse(running.runtime.settings.pool.pool, "the pool has not started")
    return prepared


def _prepare(runtime: Runtime) -> bool:
    if runtime.elector:
        _await_lease(runtime.elector, "the pool's Lease")
    runtime.announce()
    return True


def _attempt(running: RunningPool, work: Callable[[Runtime], _T]) -> _T | None:
    with logging_for(running.log_name):
        try:
            return work(running.runtime)
        except Exception as error:
            logger.error("%s", error, exc_info=not isinstance(error, ClustermanError))
            return None


def _await_lease(elector: LeaseElector, which: str) -> None:
    deadline = time.monotonic() + LEASE_SECONDS + 3
    while not elector.leading:
        if time.monotonic() > deadline:
            raise ClustermanError(elector.problem or f"{elector.holder} holds {which}; stop it, or use --dry-run")
        time.sleep(0.05)
