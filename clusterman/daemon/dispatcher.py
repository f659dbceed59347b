"""Routes new pending pods once for the whole cluster, and wakes only the pools that get them."""

import logging
import time

from clusterman.core.pods import Pod
from clusterman.cycle.coordinator import Coordinator
from clusterman.daemon.roster import Roster
from clusterman.daemon.runtime import Runtime
from clusterman.errors import ObservationError

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, coordinator: Coordinator, roster: Roster) -> None:
        self._coordinator, self._roster = coordinator, roster
        self._known: set[str] = set()
        self._crashed = False

    def follow_roster(self) -> None:
        """A pool that is left out gives that as its reason for taking no pod."""
        left_out = {pool.pool: out for pool, out in self._roster.left_out.items() if pool.scheduler == "kubernetes"}
        for name, out in left_out.items():
            self._coordinator.excuse(name, f"the pool is left out: {out.cause}")
        names = {runtime.settings.pool.pool for runtime in self._seated()} | left_out.keys()
        for name in self._known - names:
            self._coordinator.forget(name)
        self._known = names

    def pod_arrived(self, pod: Pod) -> None:
        """May be called from any thread. A pool that failed or is late gets no pods, so it must look for itself."""
        absent = self._coordinator.absent()
        for runtime in self._seated() if absent else ():
            if runtime.settings.pool.pool in absent and runtime.leading:
                runtime.pod_arrived(pod)

    def dispatch(self) -> None:
        # Before a pool has been observed, reading the cluster would wait for the first listing.
        absent = self._coordinator.absent()
        observed = [each for each in self._seated() if each.leading and each.settings.pool.pool not in absent]
        if not observed:
            return
        try:
            self._coordinator.dispatch(observed[0].connections.scheduler.cluster(), time.time())
        except ObservationError:
            return  # each pool reports it
        except Exception:
            if not self._crashed:
                logger.exception("routing the pending pods failed with an unexpected error")
            self._crashed = True
        else:
            self._crashed = False

    def _seated(self) -> list[Runtime]:
        return [each.runtime for each in self._roster.running.values() if each.runtime.connections.coordinator]
