"""What a pool shares with the other pools of its installation: groups, or pending pods."""

import functools
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future

from clusterman.bounded import on_thread
from clusterman.config.installation import Installation
from clusterman.config.settings import Settings
from clusterman.core.groups import Group
from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster
from clusterman.core.record import PoolId
from clusterman.core.snapshot import Snapshot
from clusterman.core.wording import some
from clusterman.errors import ClustermanError
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.overlaps import overlap, overlapping_labels
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.clients import ClientCache, Clients

OVERLAP_HINT = "run them in one process with --all-pools, or set claim_unlabelled_pods: false in all but one"
LIMITS_IGNORED = "cluster_limits is set, but a pool that runs alone ignores it"


class OtherPools:
    """Reads each pool's file and groups once, on any thread. `settings` and `groups` raise ClustermanError."""

    def __init__(self, installation: Installation, clients: ClientCache) -> None:
        self.installation, self._clients = installation, clients
        self.settings = functools.cache(installation.load)
        self._groups: dict[PoolId, Future[tuple[Group, ...]]] = {}
        self._lock = threading.Lock()

    def groups(self, pool: PoolId) -> tuple[Group, ...]:
        with self._lock:
            if pool not in self._groups:
                self._groups[pool] = on_thread(lambda: self._read_groups(self.settings(pool)))
        return self._groups[pool].result()

    def rivals(self, pool: PoolId, cluster: Cluster, together: Collection[PoolId]) -> list[str]:
        """The pools, other than those that run `together` with it, that can take the same pods as this one.

        A pool whose file is not on this host is known only by its nodes' labels.
        """
        pools = [other for other in self.installation.pools(pool.cluster) if other.scheduler == "kubernetes"]
        others = [other for other in pools if other != pool and other not in together]
        policy = self.settings(pool).policy
        named = {node.labels.get(policy.node_label_key) for node in cluster.nodes}
        strangers = named - {None, *(other.pool for other in pools)}
        if not (others or strangers):
            return []
        own = self._state(pool, cluster)
        found = overlapping_labels(own, cluster) & strangers
        for other in others:
            try:
                state = self._state(other, cluster)
            except ClustermanError:
                continue  # nothing can scale it either
            found -= {node.labels.get(policy.node_label_key) for m in state.members() if (node := m.node)}
            found |= {other.pool} if overlap(own, state) else set()
        return sorted(found)

    def _state(self, pool: PoolId, cluster: Cluster) -> PoolState:
        return PoolState(Snapshot(time.time(), self.groups(pool), cluster), self.settings(pool).policy, Memory())

    def _read_groups(self, settings: Settings) -> tuple[Group, ...]:
        return Adapters(settings, clients=Clients(settings, self._clients), urgent=True).cloud.groups()


def overlap_warning(pool: str, rivals: list[str]) -> str:
    return (
        f"{some(rivals, 5)} can take the same pods as {pool}. "
        "If separate daemons scale them, each buys a node for the same pod"
    )
