"""A pool's autoscaler with its real adapters, which a new config can replace while the process lives."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Callable

from msgspec import Struct, structs

from clusterman.actions.runners import ThreadedRunner
from clusterman.autoscaler import Autoscaler
from clusterman.aws.inbox import SqsInbox
from clusterman.config.settings import Settings
from clusterman.config.watching import FileWatch
from clusterman.core.pods import Pod
from clusterman.core.record import Record
from clusterman.daemon.gauges import Gauges, NoticeCounts
from clusterman.daemon.loop import Loop
from clusterman.daemon.page import Page
from clusterman.daemon.reporting import Reporter
from clusterman.errors import ConfigError, ObservationError
from clusterman.interruptions.instance_index import ServedPool
from clusterman.interruptions.service import Drainer
from clusterman.kubernetes.events import Events
from clusterman.kubernetes.lease import LeaseElector
from clusterman.kubernetes.migrations import Migrations
from clusterman.kubernetes.names import object_name
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.kubernetes.watching import WatchingScheduler
from clusterman.planner.pool.demand import may_be_ours
from clusterman.pool_manager import PoolManager
from clusterman.wiring.adapters import Adapters, build_autoscaler, served_pool

logger = logging.getLogger(__name__)

# Longer than the timeouts and retries of an observation that is merely failing.
_STUCK_SECONDS = 180
_FIXED = ("pool", "kubernetes", "mesos", "storage", "queues")


class Mode(Struct, frozen=True, kw_only=True):
    once: bool
    dry_run: bool
    as_json: bool
    leader_elect: bool


class Runtime:
    def __init__(self, settings: Settings, load: Callable[[], Settings], mode: Mode, loop: Loop) -> None:
        self._settings, self._load, self._mode, self._loop = settings, load, mode, loop
        adapters = Adapters(settings)
        if mode.once or settings.mesos:
            self._scheduler = adapters.scheduler
        else:
            self._scheduler = WatchingScheduler(
                adapters.api, settings.kubernetes.safe_to_evict, migrating=settings.migrating
            )
        events = migrations = None
        if isinstance(self._scheduler, KubernetesScheduler):
            self._scheduler.cache.on_unschedulable = self._pod_arrived
            self._scheduler.cache.on_interrupted = lambda node: self._ask_for_growth()
            migrations = Migrations(adapters.api, settings.pool)
            events = Events(adapters.api, self._scheduler.cache.uid_of_pending)
        self._cloud, self._store = adapters.cloud, adapters.store_for(lambda: self.leading, dry_run=mode.dry_run)
        self.page = Page(settings.pool, self._store, dry_run=mode.dry_run)
        self.elector = None
        if mode.leader_elect:
            identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"
            self.elector = LeaseElector(
                adapters.api, settings.kubernetes.namespace, object_name(settings.pool), identity
            )
        self.gauges = Gauges(settings.pool, lambda: self.leading, dry_run=mode.dry_run)
        self._reporter = Reporter(
            self.gauges,
            events,
            migrations,
            dry_run=mode.dry_run,
            as_json=mode.as_json,
            in_full=mode.once or mode.dry_run,
        )
        self._reporter.configure(settings)
        self._autoscaler = self._build()
        self._drainer = None
        if settings.queues.pool and not (mode.once or mode.dry_run):
            inbox = SqsInbox(adapters.session, settings.queues.pool)
            self._drainer = Drainer([self._served()], [inbox], lambda: self.leading)
            self.gauges.registry.register(NoticeCounts(settings.pool.cluster, self._drainer.consumer.counts))
        self._files = FileWatch(settings.files)
        self._unready: str | None = "the pool has not been observed yet"
        self._acting = self._watching = False

    @property
    def period_seconds(self) -> float:
        # A standby looks often, since looking is all that tells whether it is ready.
        return self._settings.period_seconds if self.leading else min(self._settings.period_seconds, 5)

    @property
    def leading(self) -> bool:
        return self.elector is None or self.elector.leading

    def unhealthy(self) -> str | None:
        signals = (self._settings.signal, self._settings.default_signal)
        limit = _STUCK_SECONDS + sum(each.timeout_seconds for signal in signals if signal for each in signal.each)
        return (
            f"the loop has made no progress for {self._loop.stuck_for:.0f} s" if self._loop.stuck_for > limit else None
        )

    def unready(self) -> str | None:
        return self.unhealthy() or (self.elector.trouble if self.elector else None) or self._unready

    def read_notices(self) -> None:
        if self._drainer:
            self._drainer.start()

    def run_cycle(self, *, growth_only: bool = False) -> Record:
        if not self._acting:
            self._acting = True
            self._reporter.take_over(self._store)
        began = time.monotonic()
        if self._mode.dry_run:
            record = self._autoscaler.dry_run()
        else:
            record = self._autoscaler.run(finish_removals=self._mode.once, growth_only=growth_only)
        self._unready = "the last cycle could not observe the pool" if record.current_target is None else None
        self._watching = self._watching or not self._unready
        if self.leading or self._mode.once:
            self._reporter.report(record, time.monotonic() - began)
        return record

    def cycle(self, *, growth_only: bool) -> None:
        self.run_cycle(growth_only=growth_only)

    def advance(self) -> float:
        return self._autoscaler.manager.advance()

    def stand_by(self) -> None:
        self._acting = False
        self._autoscaler.stand_by()
        self._reporter.stand_by()
        try:
            self._scheduler.cluster()
            self._unready = None
        except ObservationError as error:
            logger.error("%s", error)
            self._unready = "the cluster could not be observed"

    def reload(self, *, forced: bool) -> bool:
        if not (self._files.has_settled_on_a_change() or forced):
            return False
        old = self._settings
        try:
            new = self._load()
            if any(getattr(new, part) != getattr(old, part) for part in _FIXED):
                raise ConfigError(
                    "a change of kubeconfig, namespace, annotation keys, trigger.event, Mesos keys, queues "
                    "or storage takes a restart"
                )
            access = structs.replace(new.aws, groups=old.aws.groups, on_demand_prices=old.aws.on_demand_prices)
            if access != old.aws and (old.storage.backend == "dynamodb" or self._drainer):
                raise ConfigError("with DynamoDB or a queue, a change of region, endpoint or keys takes a restart")
            cloud = self._cloud if new.aws == old.aws else Adapters(new).cloud
        except ConfigError as error:
            logger.error("going on with the last good config: %s", error)
            self._reporter.config_is(str(error), leading=self.leading)
            return False
        logger.info("reloaded the config%s", ", which has not changed" if new == old else "")
        if new != old:
            self._autoscaler.close()
            self._settings = new
            self._cloud, self._files = cloud, FileWatch(new.files)
            self._autoscaler = self._build()
            self._reporter.configure(new)
            if self._drainer:
                self._drainer.serve([self._served()])
        self._reporter.config_is(None, leading=self.leading)
        return new != old

    def close(self) -> None:
        if self._drainer:
            self._drainer.close()
        if not self.leading:
            self._autoscaler.stand_by()
        self._autoscaler.close()
        if self.elector:
            self.elector.close()
        if isinstance(self._scheduler, WatchingScheduler):
            self._scheduler.close()
        self._reporter.close(10 if self._mode.once else 1)

    def _build(self) -> Autoscaler:
        manager = PoolManager(self._cloud, self._scheduler, runner=ThreadedRunner(self._loop.wake))
        manager.add_veto(lambda: None if self.leading else "this replica is no longer the leader")
        return build_autoscaler(Autoscaler, self._settings, manager, self._store)

    def _served(self) -> ServedPool:
        return served_pool(self._settings, self._cloud, self._scheduler, self._store)

    def _pod_arrived(self, pod: Pod) -> None:
        if may_be_ours(pod, self._settings.policy):
            self._ask_for_growth()

    def _ask_for_growth(self) -> None:
        # The first listing is part of a cycle already.
        if self._watching and not self._mode.dry_run:
            self._loop.pod_arrived()
