"""Builds the adapters that a pool's settings call for. Each client is imported only when it is needed."""

import functools
from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

from clusterman.actions.task import ActionContext
from clusterman.autoscaler import Autoscaler
from clusterman.clock import SystemClock
from clusterman.config.settings import Settings
from clusterman.core.resources import Request
from clusterman.interruptions.instance_index import ServedPool
from clusterman.pool_manager import PoolManager
from clusterman.ports import Cloud, Scheduler, Store
from clusterman.wiring.mesos import mesos_scheduler
from clusterman.wiring.signals import build_signals, live_signal
from clusterman.wiring.stores import Stores

_Scaler = TypeVar("_Scaler", bound=Autoscaler)


class Adapters(Stores):
    @cached_property
    def cloud(self) -> Cloud:
        from clusterman.aws.cloud import AwsCloud

        aws = self.settings.aws
        return AwsCloud(self.session, self.settings.pool, aws.groups, aws.on_demand_prices)

    @cached_property
    def scheduler(self) -> Scheduler:
        if self.settings.mesos:
            return mesos_scheduler(self.settings, self.settings.mesos)
        from clusterman.kubernetes.scheduler import KubernetesScheduler

        return KubernetesScheduler(self.api, self.settings.kubernetes.safe_to_evict, self.settings.migrating)

    def manager(self) -> PoolManager:
        return PoolManager(self.cloud, self.scheduler)


def served_pool(settings: Settings, cloud: Cloud, scheduler: Scheduler, store: Store) -> ServedPool:
    context, queues = ActionContext(cloud, scheduler, SystemClock()), settings.queues
    return ServedPool(settings.pool, context, store, settings.policy.draining, queues.spot_warnings, queues.hooks)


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
