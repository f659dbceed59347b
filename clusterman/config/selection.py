"""The pools that a command was given: one, several, or all that a cluster has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clusterman.config.installation import Installation
from clusterman.config.locating import SCHEDULERS, choices
from clusterman.core.record import PoolId
from clusterman.errors import ConfigError


@dataclass(frozen=True)
class Selection:
    cluster: str
    names: Sequence[str] | None  # None for all
    scheduler: str | None = None
    service_file: Path | None = None
    directory: Path | None = None

    @property
    def several(self) -> bool:
        """All pools count as several, even while there is only one."""
        return self.names is None or len(self.names) > 1

    def installation(self) -> Installation:
        return Installation(self.service_file, self.directory)

    def pools(self, installation: Installation) -> list[PoolId]:
        """Raises ConfigError if a name has no file, or if there is no pool at all."""
        if self.scheduler not in (None, *SCHEDULERS):
            known = choices(self.scheduler or "", SCHEDULERS, "schedulers")
            raise ConfigError(f"there is no scheduler {self.scheduler}; {known}")
        # Editors and archives leave hidden copies beside a file, such as `.#web.kubernetes`.
        pools = [
            pool
            for pool in installation.pools(self.cluster)
            if self.scheduler in (None, pool.scheduler) and not pool.pool.startswith(".")
        ]
        found = {pool.pool for pool in pools}
        if missing := sorted(set(self.names or ()) - found):
            raise ConfigError(f"cluster {self.cluster} has no pool {missing[0]}; {choices(missing[0], found, 'pools')}")
        if not pools:
            raise ConfigError(
                f"{installation.directory / self.cluster} holds no pool file; "
                "create one, or pass --cluster-config-directory"
            )
        return [pool for pool in pools if self.names is None or pool.pool in self.names]


def label_of(pool: PoolId) -> str:
    """Tells the pool from the others of its cluster, where two schedulers can each have a pool of one name."""
    return pool.pool if pool.scheduler == "kubernetes" else f"{pool.pool}.{pool.scheduler}"
