"""The outside systems that one pool of the daemon uses. Tests supply simulated ones."""

from collections.abc import Callable
from dataclasses import dataclass

from clusterman.actions.runners import Runner, ThreadedRunner
from clusterman.aws.inbox import SqsInbox
from clusterman.bounded import StartJob, on_spare_thread
from clusterman.clock import SystemClock
from clusterman.config.settings import Settings
from clusterman.cycle.coordinator import Coordinator
from clusterman.daemon.mode import Mode
from clusterman.daemon.periodic import start_on_thread
from clusterman.kubernetes.events import Events
from clusterman.kubernetes.lease import LeaseElector
from clusterman.kubernetes.migrations import Migrations
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.ports import Clock, Cloud, Inbox, Scheduler, Store
from clusterman.wiring.adapters import Adapters


@dataclass(frozen=True, kw_only=True)
class Connections:
    cloud: Cloud
    scheduler: Scheduler
    store: Store
    clock: Clock
    new_cloud: Callable[[Settings], Cloud]  # for a reload that changes the AWS settings
    new_runner: Callable[[Callable[[], None]], Runner] = ThreadedRunner  # its argument wakes the loop
    start_job: StartJob = start_on_thread
    elector: LeaseElector | None = None
    inbox: Inbox | None = None
    events: Events | None = None
    migrations: Migrations | None = None
    coordinator: Coordinator | None = None  # if the pool shares pending pods and room with others
    adapters: Adapters | None = None  # owns the pool's stores

    def close(self) -> None:
        if self.adapters:
            self.adapters.close()


def connect(
    adapters: Adapters,
    mode: Mode,
    elector: LeaseElector | None,
    new_cloud: Callable[[Settings], Cloud],
    coordinator: Coordinator | None,
) -> Connections:
    settings, scheduler = adapters.settings, adapters.scheduler
    events = migrations = inbox = None
    if isinstance(scheduler, KubernetesScheduler):
        migrations = Migrations(adapters.api, settings.pool)
        events = Events(adapters.api, scheduler.cache.uid_of_pending)
    if settings.queues.pool and not (mode.once or mode.dry_run):
        inbox = SqsInbox(adapters.session, settings.queues.pool)
    return Connections(
        cloud=adapters.cloud,
        scheduler=scheduler,
        store=adapters.store_for(
            lambda: elector is None or elector.leading, dry_run=mode.dry_run, start=on_spare_thread
        ),
        clock=SystemClock(),
        new_cloud=new_cloud,
        elector=elector,
        inbox=inbox,
        events=events,
        migrations=migrations,
        coordinator=None if settings.mesos else coordinator,
        adapters=adapters,
    )
