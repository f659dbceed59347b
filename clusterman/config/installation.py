"""The clusters and pools that a service file defines."""

from pathlib import Path

import msgspec

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.layers import read_layer
from clusterman.config.loading import load_settings
from clusterman.config.locating import choices, find_service_file, pool_directory, pool_files
from clusterman.config.settings import Settings
from clusterman.core.record import PoolId
from clusterman.errors import ConfigError


class Installation:
    def __init__(self, service_file: Path | None, directory: Path | None) -> None:
        self.service_file, findings = find_service_file(service_file), Findings()
        layer = read_layer(self.service_file, schema.ServiceFile, findings)
        findings.raise_errors()
        self.service = msgspec.convert(layer.values, schema.ServiceFile)
        self.directory = pool_directory(self.service_file, self.service.cluster_config_directory, directory)
        self.clusters = sorted(self.service.clusters)

    def pools(self, cluster: str) -> list[PoolId]:
        if cluster not in self.clusters:
            known = choices(cluster, self.clusters, "clusters")
            raise ConfigError(f"{self.service_file}: clusters: has no {cluster}; {known}")
        return [PoolId(cluster, path.stem, path.suffix[1:]) for path in pool_files(self.directory, cluster)]

    def load(self, pool: PoolId) -> Settings:
        return load_settings(self.service_file, pool.cluster, pool.pool, pool.scheduler, self.directory)
