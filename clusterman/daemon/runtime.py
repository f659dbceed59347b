"""The daemon's work for one pool: cycles, probes and config reloads."""

import contextlib
import logging
from collections.abc import Callable, Iterator

from msgspec import structs

from clusterman.autoscaler import Autoscaler
from clusterman.config.settings import Settings
from clusterman.config.watching import QUIET_SECONDS, FileWatch
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.core.record import Record
from clusterman.cycle.coordinator import Seat
from clusterman.daemon.alerts import BAD_CONFIG
from clusterman.daemon.connections import Connections
from clusterman.daemon.gauges import Gauges
from clusterman.daemon.loop import Loop
from clusterman.daemon.mode import Mode
from clusterman.daemon.page import Live, Page
from clusterman.daemon.periodic import PeriodicCycle
from clusterman.daemon.reporting import Reporter
from clusterman.errors import ConfigError, ObservationError
from clusterman.interruptions.instance_index import ServedPool
from clusterman.planner.pool.demand import may_be_ours
from clusterman.pool_manager import PoolManager
from clusterman.ports import Cloud
from clusterman.wiring.adapters import build_autoscaler, served_pool

logger = logging.getLogger(__name__)

# Longer than the timeouts and retries of an observation that is failing but not stuck.
_STUCK_SECONDS = 180
_SETTLING_POLL_SECONDS = 1.0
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
        self.settings, self._load, self._mode, self._loop = settings, load, mode, loop
        self.connections, self.elector = connections, connections.elector
        self._cloud, self._scheduler, self._store = connections.cloud, connections.scheduler, connections.store
        self.page = Page(settings.pool, self._store, dry_run=mode.dry_run, live=self._live)
        self.gauges = Gauges(settings.pool, lambda: self.leading, dry_run=mode.dry_run)
        self._reporter = Reporter(
            self.gauges, connections.events, connections.migrations, mode, print_record, loop.elapsed
        )
        self._reporter.configure(settings)
        self._autoscaler = self._build()
        self.served = self._served()
        self._watch(settings)
        self._unready: str | None = "the pool has not been observed yet"
        self.crash: str | None = None  # stays until a periodic cycle has finished
        self._periodic: PeriodicCycle | None = None
        self.latest: Record | None = None
        self._acting = self._growth_asked = self._reload_asked = self._files_changed = False

    @property
    def period_seconds(self) -> float:
        # A standby reads the cluster often, because only that shows whether it is ready.
        return self.settings.period_seconds if self.leading else min(self.settings.period_seconds, 5)

    @property
    def leading(self) -> bool:
        return self.elector is None or self.elector.leading

    @property
    def led_by_another(self) -> bool:
        return self.elector is not None and self.elector.held_by_another

    @property
    def periodic_running(self) -> bool:
        return self._periodic is not None

    def unhealthy(self) -> str | None:
        signals = (self.settings.signal, self.settings.default_signal)
        # A class signal has its timeout once for loading, and once for evaluating.
        limit = _STUCK_SECONDS + 2 * sum(each.timeout_seconds for signal in signals if signal for each in signal.each)
        periodic = self._periodic
        stuck_for = max(self._loop.stuck_for, self._loop.elapsed() - periodic.began if periodic else 0)
        return f"the loop has made no progress for {stuck_for:.0f} s" if stuck_for > limit else None

    def unready(self) -> str | None:
        return self.unhealthy() or (self.elector.problem if self.elector else None) or self.crash or self._unready

    def pod_arrived(self, pod: Pod) -> None:
        """May be called from any thread."""
        if may_be_ours(pod, self.settings.policy):
            self.ask_for_growth()

    def node_joined(self, node: Node) -> None:
        """May be called from any thread. Pods may be waiting for the labels that the next cycle sets."""
        if self._autoscaler.manager.labels_node_of(node.instance_id):
            self.ask_for_growth()

    def announce(self) -> None:
        self._autoscaler.announce()

    def whole_cycle(self, *, growth_only: bool = False) -> Record:
        """Runs it on this thread, for `--once` and for a dry run. The caller reports it."""
        self._take_over()
        if self._mode.dry_run:
            return self._autoscaler.dry_run()
        return self._autoscaler.run(finish_removals=True, growth_only=growth_only)

    def cycle(self, *, growth_only: bool) -> None:
        growth_asked, self._growth_asked = self._growth_asked, False
        with self._surviving_bugs():
            if self._mode.dry_run:
                began = self._loop.elapsed()
                self.report(self.whole_cycle(), began)
                return
            self._take_over()
            began, cycles = self._loop.elapsed(), self._autoscaler.overlapping
            if growth_only:
                self.report(cycles.grow(), began)
                return
            self._periodic = PeriodicCycle(cycles.periodic(), self.connections.start_job, self._loop.wake, began)
            self._continue_periodic()
            # This cycle took the place of a growth-only one, and is now waiting.
            if self._periodic and (growth_asked or self._periodic.pods_wait):
                self.ask_for_growth()

    def advance(self) -> float:
        if not self.leading:
            self._periodic = None
        with self._surviving_bugs():
            self._continue_periodic()
        delay = self._autoscaler.manager.advance()
        if self._autoscaler.manager.take_shortfall():
            self.ask_for_growth()
        return min(delay, _SETTLING_POLL_SECONDS) if self._files.due else delay

    def files_changed(self) -> None:
        """May be called from any thread."""
        self._files_changed = True
        self._loop.wake()

    def stand_by(self) -> None:
        self._acting, self._periodic, self.crash, self.latest = False, None, None, None
        self._autoscaler.stand_by()
        self._reporter.stand_by()
        try:
            self._scheduler.cluster()
            self._unready = None
        except ObservationError as error:
            logger.error("%s", error)
            self._unready = "the cluster could not be observed"

    def reload(self, *, forced: bool) -> bool:
        if forced:
            logger.info("the config will be reloaded when its files have not changed for %g s", QUIET_SECONDS)
            self._files.ask_for_load()
            self._reload_asked = True
        if self._files_changed:
            self._files_changed = False
            self._files.ask_for_load()
        if not self._files.ready_to_load(told=self.connections.coordinator is not None):
            return False
        old = self.settings
        try:
            new = self._load()
            self._check_reloadable(new)
            cloud = self._cloud if new.aws == old.aws else self.connections.new_cloud(new)
        except ConfigError as error:
            if self._files.confirm_load():
                logger.error("continuing with the last good config: %s", error)
                self._reporter.set_config_error(str(error), leading=self.leading)
                self._reload_asked = True  # so that the recovery is logged
            return False
        if new.files != self._files.files:  # it has read a file that may still be changing
            self._watch(new)
            return False
        if not self._files.confirm_load():
            return False
        if new != old:
            logger.info("reloaded the config")
            self._replace_autoscaler(new, cloud)
        elif self._reload_asked:
            logger.info("reloaded the config, which has not changed")
        if new != old or self._reload_asked:
            self._reporter.set_config_error(None, leading=self.leading)
        self._reload_asked = False
        return new != old

    def close(self) -> None:
        if not self.leading:
            self._autoscaler.stand_by()
        self._autoscaler.close()
        if self.elector:
            self.elector.close()
        self._reporter.close(10 if self._mode.once else 1)
        self.connections.close()

    def _take_over(self) -> None:
        if not self._acting:
            self._acting = True
            self._reporter.take_over(self._store)

    def _continue_periodic(self) -> None:
        if (periodic := self._periodic) is None:
            return
        try:
            record = periodic.advance()
        except Exception:
            self._periodic = None
            raise
        if record:
            self._periodic = None
            self.report(record, periodic.began)

    def report(self, record: Record, began: float) -> None:
        self.page.add(record)
        self._unready = "the last cycle could not observe the pool" if record.current_target is None else None
        if not record.growth_only:
            self.crash = None
        if not record.growth_only or record.current_target is not None:
            self.latest = record
        if self.leading or self._mode.once:
            self._reporter.report(record, self._loop.elapsed() - began)

    def _live(self) -> Live:
        """Called from the server's threads."""
        alerts = dict(self.gauges.firing)
        if error := alerts.get(BAD_CONFIG):
            alerts[BAD_CONFIG] = f"the config was not reloaded, so the last good one is in use: {error}"
        troubles = self.unhealthy(), self.crash, self.elector.problem if self.elector else None
        notes = [] if self.leading else ["This replica is a standby. It shows what the leader has stored."]
        return Live([*filter(None, troubles), *alerts.values()], notes)

    @contextlib.contextmanager
    def _surviving_bugs(self) -> Iterator[None]:
        """The process stays up, because other cycles may still work. Drains stop, as after any failed cycle."""
        try:
            yield
        except Exception as error:
            logger.exception("a cycle failed with an unexpected error")
            self.crash = f"a cycle failed with an unexpected {type(error).__name__}; see the log"
            self._autoscaler.manager.halt()
            if coordinator := self.connections.coordinator:
                coordinator.excuse(self.settings.pool.pool, self.crash)
            self._reporter.report_crash(self.crash)

    def _watch(self, settings: Settings) -> None:
        self._files = FileWatch(settings.files, self._loop.elapsed)
        self._files.ask_for_load()  # they were loaded before they were watched, perhaps half written

    def _check_reloadable(self, new: Settings) -> None:
        old = self.settings
        if any(getattr(new, part) != getattr(old, part) for part in _NEEDS_RESTART):
            raise ConfigError(
                "a change of kubeconfig, namespace, annotation keys, trigger.event, Mesos keys, queues "
                "or storage needs a restart"
            )
        access = structs.replace(new.aws, groups=old.aws.groups, on_demand_prices=old.aws.on_demand_prices)
        if access != old.aws and (old.storage.backend == "dynamodb" or self.connections.inbox):
            raise ConfigError("with DynamoDB or a queue, a change of region, endpoint or keys needs a restart")

    def _replace_autoscaler(self, settings: Settings, cloud: Cloud) -> None:
        self._periodic = None
        self._autoscaler.close()
        self.settings, self._cloud = settings, cloud
        previous, self._autoscaler = self._autoscaler, self._build()
        self._autoscaler.continue_from(previous)
        self._reporter.configure(settings)
        self.served = self._served()

    def _build(self) -> Autoscaler:
        runner = self.connections.new_runner(self._loop.wake)
        manager = PoolManager(self._cloud, self._scheduler, self.connections.clock, runner)
        manager.add_veto(lambda: None if self.leading else "this replica is no longer the leader")
        return build_autoscaler(Autoscaler, self.settings, manager, self._store, seat=self._seat())

    def _seat(self) -> Seat | None:
        if (coordinator := self.connections.coordinator) is None:
            return None
        return coordinator.seat(self.settings.pool.pool, self.settings.period_seconds, self._pods_routed)

    def _pods_routed(self) -> None:
        if self._mode.dry_run:
            self._loop.start_period()  # it has no growth-only cycles
        else:
            self._growth_asked = True
            self._loop.batch_arrived()

    def _served(self) -> ServedPool:
        return served_pool(self.settings, self._cloud, self._scheduler, self._store)

    def ask_for_growth(self) -> None:
        if not self._mode.dry_run:
            self._growth_asked = True
            self._loop.pod_arrived()
