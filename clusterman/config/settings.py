"""A pool's settings, after all layers are merged."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from clusterman.config.mesos import MesosSettings
from clusterman.config.schema import Batches, RequiredMetric, SimulatedGroup
from clusterman.config.storage import StorageSettings
from clusterman.core.discovery import GroupSelector
from clusterman.core.policy import Policy
from clusterman.core.record import PoolId


class SignalSettings(Struct, frozen=True, kw_only=True):
    name: str | None
    kind: str = "pending_pods"  # a built-in type, socket, set, or a custom class
    directory: str = "."  # of the file that names it
    members: tuple["SignalSettings", ...] = ()
    combine: Literal["sum", "max"] = "sum"
    namespace: str = ""
    app: str = ""
    socket: str | None = None
    timeout_seconds: float = 20
    max_memory_mb: float = 512
    parameters: Mapping[str, Any] = {}
    required_metrics: tuple[RequiredMetric, ...] = ()

    @property
    def label(self) -> str:
        return self.name or ("PendingPodsSignal" if self.kind == "pending_pods" else self.kind)

    @property
    def each(self) -> tuple["SignalSettings", ...]:
        return self.members or (self,)


class AwsSettings(Struct, frozen=True, kw_only=True):
    region: str | None
    endpoint_url: str | None
    access_key_file: Path | None
    groups: tuple[GroupSelector, ...]
    account: str | None = None
    on_demand_prices: Mapping[str, float] = {}


class KubernetesSettings(Struct, frozen=True, kw_only=True):
    kubeconfig: Path | None
    context: str | None
    namespace: str
    safe_to_evict: tuple[str, ...]
    migrations: bool = False  # whether NodeMigrations are read


class QueueSettings(Struct, frozen=True, kw_only=True):
    pool: str | None = None  # the interruption queue, which this pool's daemon reads
    # The cluster's queues, which the drainer reads.
    warning: str | None = None
    drain: str | None = None
    termination: str | None = None
    spot_warnings: bool = True
    hooks: tuple[str, ...] = ()


class AlertSettings(Struct, frozen=True, kw_only=True):
    webhook_url: str | None = None
    webhook_url_file: Path | None = None
    sensu_address: tuple[str, int] | None = None
    sensu_fields: Mapping[str, Any] = {}
    on_max_capacity: bool = True


class SimulationSettings(Struct, frozen=True, kw_only=True):
    name: str
    policy: Policy
    period_seconds: float
    signal: SignalSettings | None
    default_signal: SignalSettings
    safe_to_evict: tuple[str, ...]
    groups: tuple[SimulatedGroup, ...]
    warnings: tuple[str, ...]
    on_demand_prices: Mapping[str, float] = {}


class Settings(Struct, frozen=True, kw_only=True):
    pool: PoolId
    policy: Policy
    period_seconds: float
    signal: SignalSettings | None
    default_signal: SignalSettings
    aws: AwsSettings
    kubernetes: KubernetesSettings
    mesos: MesosSettings | None  # None for a Kubernetes pool
    storage: StorageSettings
    queues: QueueSettings
    batches: Batches
    alerts: AlertSettings
    files: tuple[Path, ...]
    warnings: tuple[str, ...]

    @property
    def migrating(self) -> PoolId | None:
        """The pool's id if NodeMigrations are enabled for it, or None."""
        return self.pool if self.kubernetes.migrations and not self.mesos else None
