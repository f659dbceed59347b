"""Builds the adapters that a pool's settings ask for. Each client library is imported only when it is needed."""

import contextlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from clusterman.actions.context import ActionContext
from clusterman.autoscaler import Autoscaler
from clusterman.bounded import StartJob, on_thread
from clusterman.clock import SystemClock
from clusterman.config.settings import Settings
from clusterman.core.metrics import MetricType
from clusterman.core.plan import Share
from clusterman.cycle.coordinator import Seat
from clusterman.interruptions.instance_index import ServedPool
from clusterman.pool_manager import PoolManager
from clusterman.ports import Cloud, Scheduler, Store
from clusterman.wiring.clients import Clients
from clusterman.wiring.mesos import mesos_scheduler
from clusterman.wiring.signals import pool_signals
from clusterman.wiring.stores import Stores, metric_keys_in

if TYPE_CHECKING:
    from clusterman.aws.dynamo.requests import Tables
    from clusterman.aws.session import Session
    from clusterman.kubernetes.api import Api

_Scaler = TypeVar("_Scaler", bound=Autoscaler)


class Adapters:
    """One pool's cloud, scheduler and stores, each created on first use."""

    def __init__(
        self,
        settings: Settings,
        *,
        clients: Clients | None = None,
        scheduler: Scheduler | None = None,
        urgent: bool = False,
    ) -> None:
        """Pass `clients` or `scheduler` to share them between pools. The caller then closes them.

        A service that must react at once is `urgent`: it does not wait for prices.
        """
        self._urgent = urgent
        self.settings, self._shared_scheduler = settings, scheduler
        self._opened = contextlib.ExitStack()
        self._clients = clients or self._opened.enter_context(contextlib.closing(Clients(settings)))
        self._stores = Stores(settings, lambda: self.api, lambda: self.session)

    @cached_property
    def api(self) -> "Api":
        return self._clients.api

    @cached_property
    def session(self) -> "Session":
        return self._clients.session

    @cached_property
    def cloud(self) -> Cloud:
        from clusterman.aws import catalogue, reads
        from clusterman.aws.cloud import AwsCloud

        aws = self.settings.aws
        wait = catalogue.WAIT_SECONDS
        if self._urgent:
            # Otherwise the first cycle after each restart could grow past the cost limit.
            wait = 0 if self.settings.policy.max_hourly_cost is None else reads.WAIT_SECONDS
        shared = self._clients.catalogue(aws.on_demand_prices, wait)
        return AwsCloud(self.session, self.settings.pool, aws.groups, aws.on_demand_prices, catalogue=shared)

    @cached_property
    def scheduler(self) -> Scheduler:
        if self._shared_scheduler is not None:
            return self._shared_scheduler
        if self.settings.mesos:
            return mesos_scheduler(self.settings.mesos, self._opened)
        return self._clients.scheduler(self.settings.kubernetes.safe_to_evict).for_pool(self.settings.migrating)

    def manager(self) -> PoolManager:
        return PoolManager(self.cloud, self.scheduler)

    @cached_property
    def store(self) -> Store:
        """The store for an operator's commands. It includes this host's dry runs."""
        return self._stores.for_commands()

    @cached_property
    def history(self) -> Store:
        """The store for metrics only. It never needs the cluster."""
        return self._stores.for_metrics()

    def store_for(self, leading: Callable[[], bool], *, dry_run: bool = False, start: StartJob = on_thread) -> Store:
        """The store for cycles. `leading` says whether this replica is the leader."""
        return self._stores.for_cycles(leading, start, dry_run=dry_run)

    def store_in(self, backend: str, leading: Callable[[], bool] = lambda: True, *, in_bulk: bool = False) -> Store:
        return self._stores.in_backend(backend, leading, in_bulk=in_bulk)

    def tables(self, *, in_bulk: bool) -> "Tables":
        return self._stores.tables(in_bulk=in_bulk)

    @property
    def uses_dynamodb(self) -> bool:
        return self._stores.uses_dynamodb

    @property
    def store_name(self) -> str:
        return self.name_of(self.settings.storage.backend)

    @property
    def history_name(self) -> str:
        return self.name_of("dynamodb" if self.uses_dynamodb else "sqlite")

    def name_of(self, backend: str) -> str:
        return self._stores.name_of(backend)

    def metrics_in(self, store: Store, start: float, end: float, *, search: bool) -> list[tuple[MetricType, str]]:
        return metric_keys_in(store, self.settings, start, end, search=search)

    def check_account(self) -> None:
        """Checks that the credentials are for the configured AWS account. Call it before writing to DynamoDB."""
        if self.settings.aws.account:
            from clusterman.aws.dynamo.setup import check_account

            check_account(self.session, self.settings.aws.account)

    def close(self) -> None:
        """Closes the files and connections that it opened."""
        self._stores.close()
        self._opened.close()


def served_pool(settings: Settings, cloud: Cloud, scheduler: Scheduler, store: Store) -> ServedPool:
    context, queues = ActionContext(cloud, scheduler, SystemClock()), settings.queues
    return ServedPool(settings.pool, context, store, settings.policy.draining, queues.spot_warnings, queues.hooks)


def build_autoscaler(
    kind: type[_Scaler],
    settings: Settings,
    manager: PoolManager,
    store: Store,
    saved: Mapping[str, Share] | None = None,
    seat: Seat | None = None,
) -> _Scaler:
    """`saved` holds answers, by signal name, to use instead of asking those signals."""
    own, default = pool_signals(settings, saved)
    return kind(settings.pool, settings.policy, manager, store, signal=own, default_signal=default, seat=seat)
