"""Builds the stores that a pool's settings ask for."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from clusterman.bounded import StartJob
from clusterman.clock import SystemClock
from clusterman.config.settings import Settings
from clusterman.core.metrics import MetricType, pool_key
from clusterman.errors import ConfigError
from clusterman.history import keys_of_pool
from clusterman.ports import Store
from clusterman.storage.deadlines import DeadlineStore
from clusterman.storage.dry_run import DryRunStore
from clusterman.storage.sqlite import SqliteStore

if TYPE_CHECKING:
    from clusterman.aws.dynamo.requests import Tables
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api


class Stores:
    def __init__(self, settings: Settings, api: Callable[[], "Api"], session: Callable[[], "Session"]) -> None:
        """`api` and `session` are called only if a back end needs them, so SQLite works without credentials."""
        self._settings, self._api, self._session = settings, api, session
        self._opened = contextlib.ExitStack()

    @property
    def uses_dynamodb(self) -> bool:
        return self._settings.storage.backend == "dynamodb"

    def for_commands(self) -> Store:
        store = self.in_backend(self._settings.storage.backend)
        return DryRunStore(store, self._local, dry_run=False) if self.uses_dynamodb else store

    def for_metrics(self) -> Store:
        if not self.uses_dynamodb:
            return self._local
        return DryRunStore(self.in_backend("dynamodb", in_bulk=True), self._local, dry_run=False)

    def for_cycles(self, leading: Callable[[], bool], start: StartJob, *, dry_run: bool) -> Store:
        store = self.in_backend(self._settings.storage.backend, leading)
        if dry_run and self.uses_dynamodb:
            store = DryRunStore(store, self._local, dry_run=True)
        return DeadlineStore(store, self.name_of(self._settings.storage.backend), start=start)

    def in_backend(self, backend: str, leading: Callable[[], bool] = lambda: True, *, in_bulk: bool = False) -> Store:
        settings = self._settings
        if backend == "kubernetes":
            from clusterman.kubernetes.config_map_store import ConfigMapStore
            from clusterman.kubernetes.names import object_name

            name = object_name(settings.pool)
            return ConfigMapStore(self._api(), settings.kubernetes.namespace, name, self._local, leading)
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

        aws, dynamo = self._settings.aws, self._settings.storage.dynamo
        if dynamo.faults:
            raise ConfigError("\n  ".join(dynamo.faults))
        metrics = session = self._session()
        if dynamo.metrics_key_file:
            metrics = Session(aws.region, aws.endpoint_url, dynamo.metrics_key_file)
            self._opened.callback(metrics.close)
        return Tables(dynamo.state_table, session, metrics, SystemClock(), IN_BULK if in_bulk else IN_A_CYCLE)

    def name_of(self, backend: str) -> str:
        """Where that back end keeps the pool's data, for a message."""
        settings = self._settings
        if backend == "kubernetes":
            return f"the ConfigMap in namespace {settings.kubernetes.namespace}"
        if backend == "dynamodb":
            return "DynamoDB" + (f" in {settings.aws.region}" if settings.aws.region else "")
        return str(settings.storage.path)

    def close(self) -> None:
        self._opened.close()

    @cached_property
    def _local(self) -> SqliteStore:
        storage = self._settings.storage
        store = SqliteStore(
            storage.path, self._settings.pool, records_days=storage.records_days, metrics_days=storage.metrics_days
        )
        self._opened.callback(store.close)
        return store


def metric_keys_in(
    store: Store, settings: Settings, start: float, end: float, *, search: bool
) -> list[tuple[MetricType, str]]:
    """The keys that may belong to the pool or its signals. In DynamoDB, `search` reads two whole tables."""
    pool, signals = settings.pool, (settings.signal, settings.default_signal)
    sources = [source for signal in signals if signal for source in signal.each]
    keys = keys_of_pool(store, pool, start, end, search=search)
    required = [metric for source in sources for metric in source.required_metrics if metric.type != "app_metrics"]
    keys += [(MetricType(metric.type), pool_key(metric.name, pool)) for metric in required]
    for app in sorted({pool.pool, *(source.app or pool.pool for source in sources)}):
        keys += [(MetricType.APP, key) for key in store.metric_keys(MetricType.APP, f"{app},", start, end)]
    return list(dict.fromkeys(keys))
