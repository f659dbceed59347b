"""The outside systems that the daemon uses. Tests supply simulated ones."""

import os
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass

from clusterman.actions.runners import Runner, ThreadedRunner
from clusterman.aws.inbox import SqsInbox
from clusterman.clock import SystemClock
from clusterman.config.settings import Settings
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.daemon.mode import Mode
from clusterman.daemon.periodic import StartJob, start_on_thread
from clusterman.kubernetes.events import Events
from clusterman.kubernetes.lease import LeaseElector
from clusterman.kubernetes.migrations import Migrations
from clusterman.kubernetes.names import object_name
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.kubernetes.watching import WatchingScheduler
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
    adapters: Adapters | None = None  # owns the clients that the others use

    def subscribe(self, on_pending_pod: Callable[[Pod], None], on_interrupted_node: Callable[[], None]) -> None:
        """Only Kubernetes reports these changes."""
        if isinstance(self.scheduler, KubernetesScheduler):
            self.scheduler.cache.on_unschedulable = on_pending_pod
            self.scheduler.cache.on_interrupted = lambda node: on_interrupted_node()

    def subscribe_to_joins(self, on_joined: Callable[[Node], None]) -> None:
        if isinstance(self.scheduler, KubernetesScheduler):
            self.scheduler.cache.on_joined = on_joined

    def disconnect(self) -> None:
        """Gives up the Lease and stops the watches."""
        if self.elector:
            self.elector.close()
        if isinstance(self.scheduler, WatchingScheduler):
            self.scheduler.close()

    def close(self) -> None:
        if self.adapters:
            self.adapters.close()


def connect(settings: Settings, mode: Mode) -> Connections:
    urgent = not (mode.once or mode.dry_run)
    adapters = Adapters(settings, urgent=urgent)
    if mode.once or settings.mesos:
        scheduler = adapters.scheduler
    else:
        scheduler = WatchingScheduler(adapters.api, settings.kubernetes.safe_to_evict, migrating=settings.migrating)
    events = migrations = elector = inbox = None
    if isinstance(scheduler, KubernetesScheduler):
        migrations = Migrations(adapters.api, settings.pool)
        events = Events(adapters.api, scheduler.cache.uid_of_pending)
    if mode.leader_elect:
        identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"
        elector = LeaseElector(adapters.api, settings.kubernetes.namespace, object_name(settings.pool), identity)
    if settings.queues.pool and not (mode.once or mode.dry_run):
        inbox = SqsInbox(adapters.session, settings.queues.pool)
    return Connections(
        cloud=adapters.cloud,
        scheduler=scheduler,
        store=adapters.store_for(lambda: elector is None or elector.leading, dry_run=mode.dry_run),
        clock=SystemClock(),
        new_cloud=lambda changed: Adapters(changed, urgent=urgent).cloud,
        elector=elector,
        inbox=inbox,
        events=events,
        migrations=migrations,
        adapters=adapters,
    )
