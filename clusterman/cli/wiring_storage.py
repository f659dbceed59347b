"""Builds the store that a pool's settings call for."""

from collections.abc import Callable
from functools import cached_property

from clusterman.cli.wiring_clients import Clients
from clusterman.ports import Store
from clusterman.storage.sqlite import SqliteStore


class Stores(Clients):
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

    def store_for(self, leading: Callable[[], bool], *, dry_run: bool = False) -> Store:
        if self.settings.storage.backend != "kubernetes":
            return self.history
        from clusterman.kubernetes.config_map_store import ConfigMapStore
        from clusterman.kubernetes.names import object_name

        namespace, name = self.settings.kubernetes.namespace, object_name(self.settings.pool)
        return ConfigMapStore(self.api, namespace, name, self.history, leading)
