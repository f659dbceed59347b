"""Warns when pools that other processes scale can take the same pods as this process's pools."""

import logging
import math
from collections.abc import Callable
from typing import Final

from clusterman.bounded import on_thread
from clusterman.config.selection import Selection
from clusterman.core.record import PoolId
from clusterman.daemon.roster import Roster
from clusterman.daemon.runtime import Runtime
from clusterman.errors import ClustermanError
from clusterman.operations.other_pools import OVERLAP_HINT, OtherPools, overlap_warning
from clusterman.wiring.clients import ClientCache

logger = logging.getLogger(__name__)

_EVERY_SECONDS: Final = 3600


class OverlapCheck:
    def __init__(
        self, selection: Selection, roster: Roster, clients: ClientCache, elapsed: Callable[[], float]
    ) -> None:
        self._selection, self._roster, self._clients, self._elapsed = selection, roster, clients, elapsed
        self._due_at, self._elsewhere = -math.inf, set[PoolId]()
        self.warnings: list[str] = []

    def advance(self) -> None:
        """The check reads AWS, so it runs on another thread."""
        running, left_out = self._roster.running, self._roster.left_out
        elsewhere = {pool for pool, each in running.items() if each.runtime.led_by_another}
        elsewhere |= {pool for pool, out in left_out.items() if out.error}
        if self._elapsed() < self._due_at and elsewhere == self._elsewhere:
            return
        observed = [e.runtime for pool, e in running.items() if pool.scheduler == "kubernetes" and e.runtime.latest]
        if not observed:
            return
        self._due_at, self._elsewhere = self._elapsed() + _EVERY_SECONDS, elsewhere
        if self._selection.names is None and not elsewhere:
            self.warnings = []
            return
        together = (running.keys() | left_out.keys()) - elsewhere
        on_thread(lambda: self._check(observed[0], together))

    def _check(self, runtime: Runtime, together: set[PoolId]) -> None:
        try:
            others = OtherPools(self._selection.installation(), self._clients)
            cluster = runtime.connections.scheduler.cluster()
            ours = sorted((pool for pool in together if pool.scheduler == "kubernetes"), key=str)
            rivals = {pool.pool: others.rivals(pool, cluster, together) for pool in ours}
        except ClustermanError as error:
            logger.debug("could not compare the pools: %s", error)
            return
        warnings = [f"{overlap_warning(pool, names)}; {OVERLAP_HINT}" for pool, names in rivals.items() if names]
        for warning in warnings:
            if warning not in self.warnings:
                logger.warning("%s", warning)
        self.warnings = warnings
