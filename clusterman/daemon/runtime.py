"""The daemon's work for one pool: cycles, probes and config reloads."""

import logging
from collections.abc import Callable

from msgspec import structs

from clusterman.autoscaler import Autoscaler
from clusterman.config.settings import Settings
from clusterman.config.watching import FileWatch
from clusterman.core.pods import Pod
from clusterman.core.record import Record
from clusterman.daemon.connections import Connections
from clusterman.daemon.gauges import Gauges, NoticeCounts
from clusterman.daemon.loop import Loop
from clusterman.daemon.mode import Mode
from clusterman.daemon.page import Page
from clusterman.daemon.reporting import Reporter
from clusterman.errors import ConfigError, ObservationError
from clusterman.interruptions.instance_index import ServedPool
from clusterman.interruptions.service import Drainer
from clusterman.planner.pool.demand import may_be_ours
from clusterman.pool_manager import PoolManager
from clusterman.wiring.adapters import build_autoscaler, served_pool

logger = logging.getLogger(__name__)

# Longer than the timeouts and retries of an observation that is failing but not stuck.
_STUCK_SECONDS = 180
_NEEDS_RESTART = ("pool", "kubernetes", "mesos", "storage", "queues")


class Runtime:
    def __init__(
        self,
        settings: Settings,
        load: Callable[[], Settings],
        mode: Mode,
        loop: Loop,
        connections: Connections,
        print_record: Callable[[Record], None],
    ) -> None:
        """`load` reads the config files again. `print_record` shows a record to a person."""
        self._settings, self._load, self._mode, self._loop = settings, load, mode, loop
        self._connections, self.elector = connections, connections.elector
        self._cloud, self._scheduler, self._store = connections.cloud, connections.scheduler, connections.store
        connections.subscribe(self.pod_arrived, self._ask_for_growth)
        self.page = Page(settings.pool, self._store, dry_run=mode.dry_run)
        self.gauges = Gauges(settings.pool, lambda: self.leading, dry_run=mode.dry_run)
        self._reporter = Reporter(self.gauges, connections.events, connections.migrations, mode, print_record)
        self._reporter.configure(settings)
        self._autoscaler = self._build()
        self._drainer = None
        if connections.inbox:
            self._drainer = Drainer([self._served()], [connections.inbox], lambda: self.leading)
            self.gauges.registry.register(NoticeCounts(settings.pool.cluster, self._drainer.consumer.counts))
        self._files = FileWatch(settings.files, loop.elapsed)
        self._unready: str | None = "the pool has not been observed yet"
        self._acting = self._watching = False

    @property
    def period_seconds(self) -> float:
        # A standby reads the cluster often, because only that shows whether it is ready.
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
        return self.unhealthy() or (self.elector.problem if self.elector else None) or self._unready

    def read_notices(self) -> None:
        if self._drainer:
            self._drainer.start()

    def pod_arrived(self, pod: Pod) -> None:
        """May be called from any thread."""
        if may_be_ours(pod, self._settings.policy):
            self._ask_for_growth()

    def run_cycle(self, *, growth_only: bool = False) -> Record:
        if not self._acting:
            self._acting = True
            self._reporter.take_over(self._store)
        began = self._loop.elapsed()
        if self._mode.dry_run:
            record = self._autoscaler.dry_run()
        else:
            record = self._autoscaler.run(finish_removals=self._mode.once, growth_only=growth_only)
        self._unready = "the last cycle could not observe the pool" if record.current_target is None else None
        self._watching = self._watching or not self._unready
        if self.leading or self._mode.once:
            self._reporter.report(record, self._loop.elapsed() - began)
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
        if not (self._files.changed_and_stable() or forced):
            return False
        old = self._settings
        try:
            new = self._load()
            if any(getattr(new, part) != getattr(old, part) for part in _NEEDS_RESTART):
                raise ConfigError(
                    "a change of kubeconfig, namespace, annotation keys, trigger.event, Mesos keys, queues "
                    "or storage needs a restart"
                )
            access = structs.replace(new.aws, groups=old.aws.groups, on_demand_prices=old.aws.on_demand_prices)
            if access != old.aws and (old.storage.backend == "dynamodb" or self._drainer):
                raise ConfigError("with DynamoDB or a queue, a change of region, endpoint or keys needs a restart")
            cloud = self._cloud if new.aws == old.aws else self._connections.new_cloud(new)
        except ConfigError as error:
            logger.error("continuing with the last good config: %s", error)
            self._reporter.set_config_error(str(error), leading=self.leading)
            return False
        logger.info("reloaded the config%s", ", which has not changed" if new == old else "")
        if new != old:
            self._autoscaler.close()
            self._settings = new
            self._cloud, self._files = cloud, FileWatch(new.files)
            previous, self._autoscaler = self._autoscaler, self._build()
            self._autoscaler.continue_from(previous)
            self._reporter.configure(new)
            if self._drainer:
                self._drainer.serve([self._served()])
        self._reporter.set_config_error(None, leading=self.leading)
        return new != old

    def close(self) -> None:
        if self._drainer:
            self._drainer.close()
        if not self.leading:
            self._autoscaler.stand_by()
        self._autoscaler.close()
        self._connections.disconnect()
        self._reporter.close(10 if self._mode.once else 1)
        self._connections.close()

    def _build(self) -> Autoscaler:
        runner = self._connections.new_runner(self._loop.wake)
        manager = PoolManager(self._cloud, self._scheduler, self._connections.clock, runner)
        manager.add_veto(lambda: None if self.leading else "this replica is no longer the leader")
        return build_autoscaler(Autoscaler, self._settings, manager, self._store)

    def _served(self) -> ServedPool:
        return served_pool(self._settings, self._cloud, self._scheduler, self._store)

    def _ask_for_growth(self) -> None:
        # The pods of the first listing are handled by the cycle that lists them.
        if self._watching and not self._mode.dry_run:
            self._loop.pod_arrived()
