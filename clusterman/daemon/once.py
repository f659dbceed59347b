"""`autoscale --once`: one cycle of every pool, side by side."""

import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from clusterman.bounded import on_thread
from clusterman.core.record import Record
from clusterman.daemon.pool_log import logging_for
from clusterman.daemon.running_pool import RunningPool
from clusterman.daemon.supervisor import Supervisor
from clusterman.errors import ClustermanError
from clusterman.kubernetes.lease import LEASE_SECONDS, LeaseElector

logger = logging.getLogger(__name__)

_T = TypeVar("_T")


def run_once(supervisor: Supervisor) -> bool:
    """Returns whether every pool's cycle succeeded."""
    roster, began = supervisor.roster, time.monotonic()
    if supervisor.lease:
        _await_lease(supervisor.lease, "the Lease of these pools")
    records = _in_each(list(roster.running.values()), _first_cycle)
    for running, record in records.items():
        with logging_for(running.log_name):
            running.runtime.report(record, began)
    return len(records) == len(roster.running) and not roster.left_out and all(r.ok for r in records.values())


def _first_cycle(running: RunningPool) -> Record:
    if elector := running.runtime.elector:
        _await_lease(elector, "the pool's Lease")
    return running.runtime.whole_cycle()


def _in_each(pools: Sequence[RunningPool], work: Callable[[RunningPool], _T]) -> dict[RunningPool, _T]:
    """Among several pools, one that raises is logged and gets no result."""
    if len(pools) == 1 and pools[0].log_name is None:
        return {pools[0]: work(pools[0])}

    def attempt(running: RunningPool) -> _T | None:
        with logging_for(running.log_name):
            try:
                return work(running)
            except Exception as error:
                logger.error("%s", error, exc_info=not isinstance(error, ClustermanError))
                return None

    attempts = {running: on_thread(functools.partial(attempt, running)) for running in pools}
    return {running: result for running, future in attempts.items() if (result := future.result()) is not None}


def _await_lease(elector: LeaseElector, which: str) -> None:
    deadline = time.monotonic() + LEASE_SECONDS + 3
    while not elector.leading:
        if time.monotonic() > deadline:
            raise ClustermanError(elector.problem or f"{elector.holder} holds {which}; stop it, or use --dry-run")
        time.sleep(0.05)
