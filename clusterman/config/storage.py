"""Where a pool's state and history are kept."""

from collections.abc import Sequence
from pathlib import Path

import platformdirs
from msgspec import Struct

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.layers import Layer, origin_of
from clusterman.config.locating import beside


class StorageSettings(Struct, frozen=True, kw_only=True):
    backend: str
    path: Path
    records_days: float
    metrics_days: float


def storage_of(
    service: schema.ServiceFile, merged: schema.PoolFile, layers: Sequence[Layer], findings: Findings
) -> StorageSettings:
    storage = merged.storage
    modules = [module.get("namespace") for module in service.module_config]
    if storage.backend is None and (service.aws.state_table or "clusterman_metrics" in modules):
        findings.error(
            layers[0].origin,
            "storage.backend",
            "this installation keeps its pauses in DynamoDB, which is not supported; "
            "set `storage: {backend: sqlite}` to run without them",
        )
    path = platformdirs.user_state_path("clusterman") / "clusterman.db"
    if storage.path:
        path = beside(Path(origin_of("storage.path", layers)), storage.path)
    return StorageSettings(
        backend=storage.backend or "sqlite",
        path=path,
        records_days=storage.records_days,
        metrics_days=storage.metrics_days,
    )
