"""Builds the adapters that a pool's settings call for. Each client is imported only when it is needed."""

import functools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from clusterman.autoscaler import Autoscaler
from clusterman.cli.wiring_signals import build_signals, live_signal
from clusterman.config.settings import Settings
from clusterman.core.resources import Request
from clusterman.pool_manager import PoolManager
from clusterman.ports import Cloud, Scheduler, Store
from clusterman.storage.sqlite import SqliteStore

if TYPE_CHECKING:
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api

_Scaler = TypeVar("_Scaler", bound=Autoscaler)


class Adapters:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def api(self) -> "Api":
        from clusterman.kubernetes.api import Api
        from clusterman.kubernetes.credentials import Credentials

        return Api(Credentials(self.settings.kubernetes.kubeconfig, self.settings.kubernetes.context))

    @cached_property
    def session(self) -> "Session":
        from clusterman.aws.session import Session

        aws = self.settings.aws
        session = Session(aws.region, aws.endpoint_url, aws.access_key_file)
        session.check()
        return session

    @cached_property
    def cloud(self) -> Cloud:
        from clusterman.aws.auto_scaling import AutoScalingGroups

        return AutoScalingGroups(self.session, self.settings.pool, self.settings.aws.groups)

    @cached_property
    def scheduler(self) -> Scheduler:
        from clusterman.kubernetes.scheduler import KubernetesScheduler

        return KubernetesScheduler(self.api, self.settings.kubernetes.safe_to_evict)

    @cached_property
    def store(self) -> Store:
        return self.store_for(lambda: True)

    @cached_property
    def history(self) -> Store:
        """For its metrics alone, which never need the cluster."""
        storage = self.settings.storage
        return SqliteStore(
            storage.path, self.settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
        )

    @property
    def store_name(self) -> str:
        if self.settings.storage.backend == "kubernetes":
            return f"the ConfigMap in namespace {self.settings.kubernetes.namespace}"
        return str(self.settings.storage.path)

    def store_for(self, leading: Callable[[], bool]) -> Store:
        if self.settings.storage.backend != "kubernetes":
            return self.history
        from clusterman.kubernetes.config_map_store import ConfigMapStore
        from clusterman.kubernetes.names import object_name

        namespace, name = self.settings.kubernetes.namespace, object_name(self.settings.pool)
        return ConfigMapStore(self.api, namespace, name, self.history, leading)

    def manager(self) -> PoolManager:
        return PoolManager(self.cloud, self.scheduler)


def build_autoscaler(
    kind: type[_Scaler],
    settings: Settings,
    manager: PoolManager,
    store: Store,
    saved: Mapping[str, Request | None] | None = None,
) -> _Scaler:
    """`saved` has answers, by signal, to use in place of asking."""
    live = functools.partial(live_signal, settings.aws)
    own = build_signals(settings.signal, live, saved) if settings.signal else None
    default = build_signals(settings.default_signal, live, saved)
    return kind(settings.pool, settings.policy, manager, store, signal=own, default_signal=default)
