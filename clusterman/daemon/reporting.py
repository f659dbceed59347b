"""Reports each cycle to the log, standard output, gauges, Events, NodeMigrations and alerts."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable

import msgspec

from clusterman.config.settings import AlertSettings, Settings
from clusterman.core.plan import ALERTS
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, Record
from clusterman.daemon.alerts import BAD_CONFIG, Sensu, Webhook, alerts_in
from clusterman.daemon.gauges import Gauges
from clusterman.daemon.mode import Mode
from clusterman.daemon.sender import BackgroundSender
from clusterman.errors import StorageError
from clusterman.kubernetes.events import Events
from clusterman.kubernetes.migrations import Migrations
from clusterman.ports import Store

logger = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        gauges: Gauges,
        events: Events | None,
        migrations: Migrations | None,
        mode: Mode,
        print_record: Callable[[Record], None],
        elapsed: Callable[[], float],
    ) -> None:
        self._elapsed = elapsed
        self._gauges, self._events, self._migrations = gauges, events, migrations
        self._mode, self._dry_run, self._print_record = mode, mode.dry_run, print_record
        self._senders = {
            what: BackgroundSender(what) for what in ("events", "migration statuses", "webhook alerts", "Sensu checks")
        }
        self._alerts = AlertSettings()
        self._webhook: Webhook | None = None
        self._sensu: Sensu | None = None
        self._firing: dict[str, str] = {}
        self._bad_config: dict[str, str] = {}
        self._failure: str | None = None

    def configure(self, settings: Settings) -> None:
        for warning in settings.warnings:
            logger.warning("%s", warning)
        self.direct_alerts(settings)

    def direct_alerts(self, settings: Settings) -> None:
        alerts = self._alerts = settings.alerts
        self._gauges.alert_on_max_capacity, self._gauges.period_seconds = (
            alerts.on_max_capacity,
            settings.period_seconds,
        )
        if not self._webhook or self._webhook.url != alerts.webhook_url:
            self._webhook = Webhook(alerts.webhook_url, settings.pool) if alerts.webhook_url else None
        address = alerts.sensu_address
        self._sensu = Sensu(address, alerts.sensu_fields, settings.pool, settings.period_seconds) if address else None

    def take_over(self, store: Store) -> None:
        """Loads the last run's alerts, so that cron or a new leader does not repeat one or leave it unresolved."""
        if self._webhook and not self._dry_run:
            with contextlib.suppress(StorageError):
                live = [r for r in store.records(0, time.time(), 10) if not r.dry_run and r.current_target is not None]
                self._firing = alerts_in(live[-1], on_max_capacity=self._alerts.on_max_capacity) if live else {}
                self._webhook.sent_at = dict.fromkeys(self._firing, self._elapsed())

    def stand_by(self) -> None:
        self._firing = {}
        self._gauges.firing = self._bad_config
        self._gauges.forget()

    def set_config_error(self, error: str | None, *, leading: bool) -> None:
        self._bad_config = {BAD_CONFIG: error} if error else {}
        self._gauges.firing = self._firing | self._bad_config
        if leading:
            self._alert(to_sensu=True)

    def report(self, record: Record, seconds: float) -> None:
        observed = record.current_target is not None
        for reason in record.reasons:
            if reason.code in FAILURES or reason.code in ALERTS:
                logger.log(logging.ERROR if reason.code in FAILURES else logging.WARNING, "%s", reason.message)
        eventful = not record.growth_only or record.applied_target != record.current_target
        eventful |= record.replacement is not None and record.replacement.stage.finished
        if observed:
            logger.log(logging.INFO if eventful else logging.DEBUG, "%s", record.summary)
            self._firing = alerts_in(record, on_max_capacity=self._alerts.on_max_capacity)
        else:
            # Only the store's state is known. A ConfigMap store fails together with the cluster.
            others = {code: text for code, text in self._firing.items() if code != ReasonCode.STORE_FAILED}
            self._firing = others | alerts_in(record, on_max_capacity=False)
        self._failure = None if observed else record.reasons[0].message
        self._gauges.firing = self._firing | self._bad_config
        self._gauges.observe(record, seconds)
        self._alert(to_sensu=not record.growth_only)
        if self._events and not self._dry_run and not record.paused:
            for event in self._events.due(record, self._elapsed()):
                self._senders["events"].send(functools.partial(self._events.post, event, record.timestamp))
        if self._migrations and not self._dry_run and not record.growth_only:
            for each in record.migrations:
                job = functools.partial(self._migrations.advance, each.name, each.phase, each.message)
                self._senders["migration statuses"].send(job)
        if self._mode.as_json:
            print(msgspec.json.encode(record).decode() + "\n", end="", flush=True)  # one write, as pools share it
        elif (self._mode.once or self._dry_run) and observed:
            self._print_record(record)

    def report_crash(self, message: str) -> None:
        self._failure = message
        self._gauges.count_crash()
        self._alert(to_sensu=True)

    def report_left_out(self, cause: str | None) -> None:
        """For a pool that runs no cycles, because of its config. None resolves the alert."""
        self._failure = cause and f"the pool is left out: {cause}"
        self._bad_config = {BAD_CONFIG: self._failure} if self._failure else {}
        self._alert(to_sensu=True)

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for sender in self._senders.values():
            sender.close(max(deadline - time.monotonic(), 0))

    def _alert(self, *, to_sensu: bool) -> None:
        firing = self._firing | self._bad_config
        if self._webhook and not self._dry_run:
            self._senders["webhook alerts"].send(functools.partial(self._webhook.update, firing, self._elapsed()))
        if self._sensu and to_sensu and not self._dry_run:
            self._senders["Sensu checks"].send(functools.partial(self._sensu.update, firing, self._failure))
