"""Where a pool's state and history are kept."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import platformdirs
from msgspec import Struct
from staticconf.loader import flatten_dict

from clusterman.config import schema
from clusterman.config.checking import Findings
from clusterman.config.documents import read_document
from clusterman.config.layers import Layer, origin_of
from clusterman.config.locating import beside
from clusterman.errors import ConfigError

_MODULE: Final = "clusterman_metrics"


class DynamoSettings(Struct, frozen=True, kw_only=True):
    state_table: str
    metrics_days: float
    metrics_key_file: Path | None
    faults: tuple[str, ...]  # config errors, raised only by a command that uses the tables


class StorageSettings(Struct, frozen=True, kw_only=True):
    backend: str
    path: Path
    records_days: float
    metrics_days: float
    dynamo: DynamoSettings


def storage_of(
    service: schema.ServiceFile, merged: schema.PoolFile, layers: Sequence[Layer], findings: Findings
) -> StorageSettings:
    storage = merged.storage
    modules = [module for module in service.module_config if module.get("namespace") == _MODULE]
    backend = storage.backend or ("dynamodb" if service.aws.state_table or modules else "sqlite")
    dynamo = _dynamo(service, modules, storage, layers)
    if backend == "dynamodb":
        findings.errors += dynamo.faults
    path = platformdirs.user_state_path("clusterman") / "clusterman.db"
    if storage.path:
        path = beside(Path(origin_of("storage.path", layers)), storage.path)
    return StorageSettings(
        backend=backend,
        path=path,
        records_days=storage.records_days,
        metrics_days=storage.metrics_days,
        dynamo=dynamo,
    )


def _dynamo(
    service: schema.ServiceFile, modules: list[dict[str, Any]], storage: schema.Storage, layers: Sequence[Layer]
) -> DynamoSettings:
    findings, service_file = Findings(), Path(layers[0].origin)
    table = service.aws.state_table or "clusterman_cluster_state"
    if not re.fullmatch(r"[\w.-]{3,255}|arn:\S+", table, re.ASCII):
        findings.error(str(service_file), "aws.state_table", "must be 3 to 255 letters, digits, dots, - or _")
    days, key_file = storage.metrics_days, None
    for origin, values in (part for module in modules for part in _parts(module, service_file, findings)):
        given = values.get("dynamodb.ttl_days")
        match int(given) if isinstance(given, str) and re.fullmatch(r"-?[0-9]{1,9}", given) else given:
            case None:
                pass
            case int(ttl) | float(ttl) if not isinstance(ttl, bool) and (ttl > 0 or ttl == -1):
                days = math.inf if ttl == -1 else ttl
            case _:
                findings.error(str(origin), "dynamodb.ttl_days", "must be a number of days above 0, or -1 for ever")
        match values.get("access_key_file"):
            case None | "":
                pass
            case str(path):
                key_file = beside(origin, path)
            case _:
                findings.error(str(origin), "access_key_file", "must be a file's path")
    if any("metrics_days" in layer.values.get("storage", {}) for layer in layers):
        days = storage.metrics_days
    return DynamoSettings(state_table=table, metrics_days=days, metrics_key_file=key_file, faults=(*findings.errors,))


def _parts(module: dict[str, Any], service_file: Path, findings: Findings) -> list[tuple[Path, dict[str, Any]]]:
    """Returns the module's file, then its inline keys, which override it. Other keys are for Yelp's library."""
    documents = [(service_file, module.get("config"))]
    if module.get("file"):
        file = beside(service_file, str(module["file"]))
        try:
            documents.insert(0, (file, read_document(file)))
        except ConfigError as error:
            findings.error(str(service_file), "module_config", f"{error}; fix the `file` of {_MODULE}")
    parts = []
    for origin, document in documents:
        if isinstance(document, dict):
            parts.append((origin, dict(flatten_dict(document))))
        elif document is not None:
            findings.error(str(origin), "", f"the config of {_MODULE} must be a mapping of keys to values")
    return parts
