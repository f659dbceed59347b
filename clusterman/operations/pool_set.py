"""Several pools of one cluster, for a command. A pool that fails is set aside, and the others go on."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Final, TypeVar

from clusterman.bounded import on_thread
from clusterman.config.loading import BrokenPoolFile
from clusterman.config.selection import Selection
from clusterman.config.settings import Settings
from clusterman.core.plan import Reason
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import PoolId
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading
from clusterman.cycle.together import Observed, decide_together
from clusterman.errors import ClustermanError
from clusterman.operations.inspection import inspecting
from clusterman.planner.inputs import Inputs
from clusterman.planner.pool.state import PoolState
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.clients import ClientCache, Clients, ClusterReads

_T = TypeVar("_T")
# With this, a decision only grows the pool for its pending pods.
_UNASKED: Final = Reading("none", Request(), (Reason(ReasonCode.NO_REQUEST, "no signal was asked"),))


class PoolSet:
    def __init__(self, selection: Selection, load: Callable[[str, str | None], Settings]) -> None:
        """`load` takes a pool's name and scheduler."""
        self.selection, self.installation = selection, selection.installation()
        self.clients = ClientCache(ClusterReads.LIST_ONCE)
        self.chosen = selection.pools(self.installation)
        self.pools: dict[PoolId, Adapters] = {}
        self.failed: dict[PoolId, ClustermanError] = {}
        for pool in self.chosen:
            try:
                settings = load(pool.pool, pool.scheduler)
                self.pools[pool] = Adapters(settings, clients=Clients(settings, self.clients))
            except ClustermanError as error:
                self.failed[pool] = error

    def each(self, work: Callable[[Adapters], _T]) -> dict[PoolId, _T]:
        """Runs it side by side for the pools that have not failed, so that one that hangs delays no other's work."""
        usable = {pool: adapters for pool, adapters in self.pools.items() if pool not in self.failed}
        return self._gather({pool: on_thread(functools.partial(work, adapters)) for pool, adapters in usable.items()})

    def each_broken(self, work: Callable[[BrokenPoolFile], _T]) -> dict[PoolId, _T]:
        """As `each`, for the pools that were set aside for their own file. One for which it works has not failed."""
        broken = {pool: error for pool, error in self.failed.items() if isinstance(error, BrokenPoolFile)}
        return self._gather({pool: on_thread(functools.partial(work, error)) for pool, error in broken.items()})

    def inputs(self) -> list[Inputs]:
        """What each pool would decide from now, with its share of the pending pods."""
        with contextlib.ExitStack() as stack:

            def observe(pool: Adapters) -> Observed:
                inspector = stack.enter_context(inspecting(pool))
                return pool.settings.pool, inspector.inputs().pool_state(), inspector.read_again

            return self._together(self.each(observe))

    def states(self) -> list[tuple[PoolId, PoolState, list[str]]]:
        """Asks no signal. Each pool comes with the errors of its store."""
        errors = {}

        def observe(pool: Adapters) -> Observed:
            with inspecting(pool) as inspector:
                state = inspector.pool_state()
                errors[pool.settings.pool] = inspector.store_errors
            return pool.settings.pool, state, lambda state: _UNASKED

        return [(each.pool, each.pool_state(), errors[each.pool]) for each in self._together(self.each(observe))]

    def _gather(self, attempts: dict[PoolId, Future[_T]]) -> dict[PoolId, _T]:
        results = {}
        for pool, attempt in attempts.items():
            try:
                results[pool] = attempt.result()
                self.failed.pop(pool, None)
            except ClustermanError as error:
                self.failed[pool] = error
        return results

    def _together(self, observed: dict[PoolId, Observed]) -> list[Inputs]:
        """A Mesos pool has no pending pods to share."""
        absent = {pool.pool: str(error) for pool, error in self.failed.items() if pool.scheduler == "kubernetes"}
        shared = [each for pool, each in observed.items() if pool.scheduler == "kubernetes"]
        decided = {inputs.pool: inputs for inputs in decide_together(shared, absent)}
        return [
            decided.get(pool) or Inputs(pool, state.policy, state.snapshot, state.memory, read(state))
            for pool, state, read in observed.values()
        ]
