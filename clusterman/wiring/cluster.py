"""Adapters for several pools of one cluster, which share what they can."""

import logging

from msgspec import structs

from clusterman.cli.options import ServiceOptions
from clusterman.config.installation import Installation
from clusterman.config.locating import choices
from clusterman.config.settings import KubernetesSettings
from clusterman.errors import ConfigError
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.kubernetes.watching import WatchingScheduler
from clusterman.ports import Scheduler
from clusterman.wiring.adapters import Adapters

logger = logging.getLogger(__name__)


def cluster_pools(
    service: ServiceOptions, cluster: str, names: list[str] | None, *, watch: bool
) -> tuple[list[Adapters], bool]:
    """The pools, and whether all could be loaded. One team's broken file must not take the service from the rest."""
    installation = Installation(service.service_file, service.directory)
    pools = installation.pools(cluster)
    known = {pool.pool for pool in pools}
    if missing := sorted(set(names or ()) - known):
        raise ConfigError(f"cluster {cluster} has no pool {missing[0]}; {choices(missing[0], known, 'pools')}")
    served: list[Adapters] = []
    errors = []
    schedulers: dict[KubernetesSettings, Scheduler] = {}
    for pool in pools:
        if names and pool.pool not in names:
            continue
        try:
            adapters = Adapters(installation.load(pool))
            if served:
                adapters.session = served[0].session  # the region and the keys are the cluster's
            if not adapters.settings.mesos:
                site = structs.replace(adapters.settings.kubernetes, migrations=False)
                if site not in schedulers:
                    schedulers[site] = (WatchingScheduler if watch else KubernetesScheduler)(
                        adapters.api, site.safe_to_evict
                    )
                adapters.scheduler = schedulers[site]
            adapters.manager()
            served.append(adapters)
        except ConfigError as error:
            errors.append((pool, error))
    if not served:
        raise errors[0][1] if errors else ConfigError(f"{installation.directory / cluster} holds no pool file")
    for pool, fault in errors:
        logger.error("pool %s is left out: %s", pool.pool, fault)
    return served, not errors
