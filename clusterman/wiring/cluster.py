"""Adapters for several pools of one cluster, which share connections and one copy of the cluster's objects."""

import logging

from clusterman.config.installation import Installation
from clusterman.config.locating import choices
from clusterman.errors import ConfigError
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.clients import ClientCache, Clients, ClusterReads

logger = logging.getLogger(__name__)


def cluster_pools(
    installation: Installation, cluster: str, names: list[str] | None, *, watch: bool
) -> tuple[list[Adapters], bool]:
    """Returns the pools, and whether all of them loaded. One broken pool file must not stop the other pools."""
    pools = installation.pools(cluster)
    known = {pool.pool for pool in pools}
    if missing := sorted(set(names or ()) - known):
        raise ConfigError(f"cluster {cluster} has no pool {missing[0]}; {choices(missing[0], known, 'pools')}")
    loaded: list[Adapters] = []
    errors = []
    cache = ClientCache(ClusterReads.WATCH if watch else ClusterReads.LIST_EACH_TIME)
    for pool in pools:
        if names and pool.pool not in names:
            continue
        try:
            settings = installation.load(pool)
            clients = Clients(settings, cache)
            # Without a pool's NodeMigrations, which these services do not read.
            scheduler = None if settings.mesos else clients.scheduler(settings.kubernetes.safe_to_evict)
            adapters = Adapters(settings, clients=clients, scheduler=scheduler, urgent=True)
            adapters.manager()  # raises now if the pool's adapters cannot be built
            loaded.append(adapters)
        except ConfigError as error:
            errors.append((pool, error))
    if not loaded:
        raise errors[0][1] if errors else ConfigError(f"{installation.directory / cluster} holds no pool file")
    for pool, cause in errors:
        logger.error("pool %s is left out: %s", pool.pool, cause)
    return loaded, not errors
