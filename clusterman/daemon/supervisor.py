"""The daemon as a whole: its pools and what they share. One pool is only the simplest case."""

import contextlib
import functools
import logging
import math
import os
import secrets
import socket
from collections.abc import Callable
from typing import Final

from clusterman.config.selection import Selection, label_of
from clusterman.config.settings import Settings
from clusterman.core.nodes import Node
from clusterman.core.pods import Pod
from clusterman.core.record import Record
from clusterman.cycle.coordinator import Coordinator
from clusterman.daemon.connections import connect
from clusterman.daemon.dispatcher import Dispatcher
from clusterman.daemon.loop import Loop
from clusterman.daemon.mode import Mode
from clusterman.daemon.overlap_check import OverlapCheck
from clusterman.daemon.queues import Queues
from clusterman.daemon.roster import Load, Roster
from clusterman.daemon.running_pool import RunningPool
from clusterman.daemon.runtime import Runtime
from clusterman.kubernetes.api import Api
from clusterman.kubernetes.lease import CHILD_LEASE_SECONDS, LEASE_SECONDS, LeaseElector
from clusterman.kubernetes.names import object_name, process_lease_name
from clusterman.kubernetes.scheduler import KubernetesScheduler
from clusterman.operations.other_pools import LIMITS_IGNORED
from clusterman.ports import Scheduler
from clusterman.wiring.adapters import Adapters
from clusterman.wiring.clients import ClientCache, Clients, ClusterReads
from clusterman.wiring.host_lock import sole_writer

logger = logging.getLogger(__name__)

_STUCK_SECONDS: Final = 180


class Supervisor:
    """It is the Work of the main thread's loop."""

    period_seconds = 5.0  # for routing again the pods that no pool has taken
    leading = True
    periodic_running = False

    def __init__(
        self,
        selection: Selection,
        load: Callable[[str, str | None], Settings],
        mode: Mode,
        loop: Loop,
        print_record: Callable[[Record], None],
    ) -> None:
        self.selection, self.mode, self._loop, self._print_record = selection, mode, loop, print_record
        # Several pools would each list the cluster, so they watch it even for one cycle.
        listing = mode.once and not selection.several
        self._clients = ClientCache(ClusterReads.LIST_EACH_TIME if listing else ClusterReads.WATCH)
        self._identity = f"{socket.gethostname()}_{os.getpid()}_{secrets.token_hex(4)}"
        self.lease: LeaseElector | None = None  # of the whole process, if it runs several pools
        self.roster = Roster(selection, load, self._open_pool, loop.elapsed, mode)
        self._started_at = loop.elapsed()
        self.queues, self.coordinator = Queues(), Coordinator()
        self.dispatcher = Dispatcher(self.coordinator, self.roster)
        self.overlaps = OverlapCheck(selection, self.roster, self._clients, loop.elapsed)

    def start(self) -> None:
        self.dispatcher.follow_roster()
        for running in self.roster.running.values():
            running.start(self._loop.wake)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._clients.close)
            if self.lease:
                stack.callback(self.lease.close)
            stack.callback(self.roster.close)
            self.queues.close()

    def unhealthy(self) -> str | None:
        """Only a restart can free a stuck thread, so one stuck pool is enough."""
        if (stuck_for := self._loop.stuck_for) > _STUCK_SECONDS:
            return f"the loop has made no progress for {stuck_for:.0f} s"
        return next(filter(None, self._ask_each(Runtime.unhealthy)), None)

    def unready(self) -> str | None:
        """One working pool is enough, so that a broken pool cannot hold up a rollout for the others."""
        problems = self._ask_each(Runtime.unready)
        of_process = self.unhealthy() or (self.lease and self.lease.problem)
        return of_process or (None if None in problems else next(iter(problems), "no pool is running"))

    def cycle(self, *, growth_only: bool) -> None:
        if not self.mode.dry_run:
            self.dispatcher.dispatch()

    def advance(self) -> float:
        for running in self.roster.update():
            running.start(self._loop.wake)
        for out in self.roster.left_out.values():
            out.alert(leading=self.lease is None or self.lease.leading)
        self.dispatcher.follow_roster()
        self.coordinator.release()
        self.overlaps.advance()
        self.queues.serve(running.runtime for running in self.roster.running.values())
        return math.inf

    def stand_by(self) -> None:
        pass

    def reload(self, *, forced: bool) -> bool:
        if forced:
            for running in self.roster.running.values():
                running.loop.reload()
            for out in self.roster.left_out.values():
                out.files.ask_for_load()
        return False

    def _ask_each(self, check: Callable[[Runtime], str | None]) -> list[str | None]:
        return [
            f"pool {running.log_name}: {problem}"
            if (problem := check(running.runtime)) and running.log_name
            else problem
            for running in self.roster.running.values()
        ]

    def _open_pool(self, settings: Settings, load: Load) -> RunningPool:
        mode, loop = self.mode, Loop(shared_start=self._started_at if self.selection.several else None)
        if settings.policy.cluster_limits.amounts and not self.selection.several:
            logger.warning("%s; run it with --all-pools", LIMITS_IGNORED)
        with contextlib.ExitStack() as held:
            if not mode.dry_run:
                held.enter_context(sole_writer(settings.storage.path.parent, settings.pool, elected=mode.leader_elect))
            adapters = self._adapters(settings)
            elector = self._elector(settings, adapters.api) if mode.leader_elect else None
            coordinator = self.coordinator if self.selection.several else None
            connections = connect(adapters, mode, elector, lambda changed: self._adapters(changed).cloud, coordinator)
            runtime = Runtime(settings, load, mode, loop, connections, self._print_record)
            self._listen_to(connections.scheduler)
            if elector:
                elector.start(functools.partial(self._leader_changed, loop))
            held.callback(runtime.close)
            log_name = label_of(settings.pool) if self.selection.several else None
            return RunningPool(runtime, loop, held.pop_all(), log_name)

    def _adapters(self, settings: Settings) -> Adapters:
        urgent = not (self.mode.once or self.mode.dry_run)
        return Adapters(settings, clients=Clients(settings, self._clients), urgent=urgent)

    def _elector(self, settings: Settings, api: Api) -> LeaseElector:
        namespace = settings.kubernetes.namespace
        if self.selection.several and self.lease is None:
            name = process_lease_name(self.selection.cluster, self.selection.names)
            self.lease = LeaseElector(api, namespace, name, self._identity)
            self.lease.start(self._loop.wake)
        seconds = CHILD_LEASE_SECONDS if self.lease else LEASE_SECONDS
        return LeaseElector(api, namespace, object_name(settings.pool), self._identity, seconds, parent=self.lease)

    def _leader_changed(self, loop: Loop) -> None:
        loop.wake()
        self._loop.wake()

    def _listen_to(self, scheduler: Scheduler) -> None:
        """Only Kubernetes reports changes. The calls come on the threads of its watches."""
        if isinstance(scheduler, KubernetesScheduler):
            scheduler.cache.on_unschedulable = self._pod_arrived
            scheduler.cache.on_interrupted = self._node_interrupted
            scheduler.cache.on_joined = self._node_joined

    def _node_joined(self, node: Node) -> None:
        for running in self.roster.running.values():
            running.runtime.node_joined(node)

    def _pod_arrived(self, pod: Pod) -> None:
        if self.selection.several:
            self._loop.pod_arrived()  # the dispatcher wakes the pool that gets it
            self.dispatcher.pod_arrived(pod)
            return
        for running in self.roster.running.values():
            running.runtime.pod_arrived(pod)

    def _node_interrupted(self, node: Node) -> None:
        pools = [running.runtime for running in self.roster.running.values()]
        named = [
            each for each in pools if node.labels.get(each.settings.policy.node_label_key) == each.settings.pool.pool
        ]
        for runtime in named or pools:
            runtime.ask_for_growth()
