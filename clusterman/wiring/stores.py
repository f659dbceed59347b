"""Builds the store that a pool's settings call for."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from clusterman.clock import SystemClock
from clusterman.core.metrics import MetricType, pool_key
from clusterman.errors import ConfigError
from clusterman.history import keys_of_pool
from clusterman.ports import Store
from clusterman.storage.dry_run import DryRunStore
from clusterman.storage.sqlite import SqliteStore
from clusterman.wiring.clients import Clients

if TYPE_CHECKING:
    from clusterman.aws.dynamo.requests import Tables


class Stores(Clients):
    @cached_property
    def store(self) -> Store:
        """For an operator's commands, which also show this host's dry runs."""
        store = self.store_for(lambda: True)
        return DryRunStore(store, self._local, dry_run=False) if self.uses_dynamodb else store

    @cached_property
    def history(self) -> Store:
        """For its metrics alone, which never need the cluster."""
        if not self.uses_dynamodb:
            return self._local
        return DryRunStore(self.store_in("dynamodb", in_bulk=True), self._local, dry_run=False)

    @property
    def uses_dynamodb(self) -> bool:
        return self.settings.storage.backend == "dynamodb"

    @property
    def store_name(self) -> str:
        return self.name_of(self.settings.storage.backend)

    @property
    def history_name(self) -> str:
        return self.name_of("dynamodb" if self.uses_dynamodb else "sqlite")

    def name_of(self, backend: str) -> str:
        if backend == "kubernetes":
            return f"the ConfigMap in namespace {self.settings.kubernetes.namespace}"
        if backend == "dynamodb":
            return "DynamoDB" + (f" in {self.settings.aws.region}" if self.settings.aws.region else "")
        return str(self.settings.storage.path)

    def store_for(self, leading: Callable[[], bool], *, dry_run: bool = False) -> Store:
        store = self.store_in(self.settings.storage.backend, leading)
        return DryRunStore(store, self._local, dry_run=True) if dry_run and self.uses_dynamodb else store

    def store_in(self, backend: str, leading: Callable[[], bool] = lambda: True, *, in_bulk: bool = False) -> Store:
        settings = self.settings
        if backend == "kubernetes":
            from clusterman.kubernetes.config_map_store import ConfigMapStore
            from clusterman.kubernetes.names import object_name

            name = object_name(settings.pool)
            return ConfigMapStore(self.api, settings.kubernetes.namespace, name, self._local, leading)
        if backend == "dynamodb":
            from clusterman.aws.dynamo.store import DynamoStore

            return DynamoStore(
                self.tables(in_bulk=in_bulk),
                settings.pool,
                SystemClock(),
                records_days=settings.storage.records_days,
                metrics_days=settings.storage.dynamo.metrics_days,
                leading=leading,
            )
        return self._local

    def tables(self, *, in_bulk: bool) -> "Tables":
        from clusterman.aws.dynamo.requests import IN_A_CYCLE, IN_BULK, Tables
        from clusterman.aws.session import Session

        aws, dynamo = self.settings.aws, self.settings.storage.dynamo
        if dynamo.faults:
            raise ConfigError("\n  ".join(dynamo.faults))
        key_file = dynamo.metrics_key_file
        metrics = Session(aws.region, aws.endpoint_url, key_file) if key_file else self.session
        return Tables(dynamo.state_table, self.session, metrics, SystemClock(), IN_BULK if in_bulk else IN_A_CYCLE)

    def metrics_in(self, store: Store, start: float, end: float, *, search: bool) -> list[tuple[MetricType, str]]:
        """The keys that may be the pool's or its signals'. In DynamoDB, `search` reads two whole tables."""
        pool, signals = self.settings.pool, (self.settings.signal, self.settings.default_signal)
        sources = [source for signal in signals if signal for source in signal.each]
        keys = keys_of_pool(store, pool, start, end, search=search)
        required = [metric for source in sources for metric in source.required_metrics if metric.type != "app_metrics"]
        keys += [(MetricType(metric.type), pool_key(metric.name, pool)) for metric in required]
        for app in sorted({pool.pool, *(source.app or pool.pool for source in sources)}):
            keys += [(MetricType.APP, key) for key in store.metric_keys(MetricType.APP, f"{app},", start, end)]
        return list(dict.fromkeys(keys))

    def check_account(self) -> None:
        """Before a command writes to DynamoDB."""
        if self.settings.aws.account:
            from clusterman.aws.dynamo.setup import check_account

            check_account(self.session, self.settings.aws.account)

    @cached_property
    def _local(self) -> SqliteStore:
        storage = self.settings.storage
        return SqliteStore(
            storage.path, self.settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
        )
