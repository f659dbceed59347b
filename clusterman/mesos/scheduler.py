"""Reading a Mesos cluster, and draining its machines through the maintenance schedule."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Final

from clusterman.core.groups import Instance
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Node
from clusterman.core.pods import Pod
from clusterman.core.wording import count, some
from clusterman.errors import ActionError, ClustermanError, ObservationError
from clusterman.mesos import wire
from clusterman.mesos.maintenance import Maintenance
from clusterman.mesos.master import Leader, MasterError, Masters
from clusterman.mesos.nodes import NODE_LABEL, Conventions, Site, machine_of, name_of, sites_of, to_node
from clusterman.mesos.tasks import Work, work_by_agent

_Taints = dict[str, int]
_WRITE_ATTEMPTS: Final = 4
_LOCK_SECONDS: Final = 60


class MesosScheduler:
    _writing = threading.Lock()  # of all pools, since the drainer's share one schedule

    def __init__(
        self,
        masters: Masters,
        conventions: Conventions,
        *,
        notice_seconds: float,
        window_seconds: float,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._masters, self._conventions, self._now = masters, conventions, now
        self._notice_seconds, self._window_seconds = notice_seconds, window_seconds
        self._seen: dict[str, wire.Agent] = {}  # by id: the size and address of agents that are down or recovering
        self._taken_down: frozenset[wire.Machine] = frozenset()

    def cluster(self) -> Cluster:
        doubts: list[str] = []
        with _failing_as(ObservationError):
            leader = self._masters.leader()
            unread, work = None, {}
            try:
                work = _work(leader)
            except MasterError as error:
                unread = error
            listing = _agents(leader)
            if unread:
                # The agents' own totals are enough to grow by.
                if any(agent.used_resources is None for agent in listing.slaves):
                    raise unread
                doubts.append(str(unread))
            try:
                maintenance = Maintenance.read(leader, self._taken_down)
            except MasterError as error:
                maintenance = Maintenance({})
                doubts.append(str(error))
        if absent := sorted(agent.hostname for agent in listing.recovered_slaves):
            doubts.append(
                f"{count(len(absent), 'agent')} ({some(absent)}) did not yet return after a master's failover"
            )
        sites = self._sites(listing, maintenance).values()
        self._seen = {agent.id: agent for site in sites for agent in site.agents or site.former}
        now = self._now()
        nodes = tuple(to_node(site, work, maintenance, self._conventions, now) for site in sites)
        return Cluster(nodes, doubts=tuple(doubts))

    def node(self, name: str) -> Node | None:
        with _failing_as(ObservationError):
            return self._node(self._masters.leader(), name)

    def has_node(self, instance: Instance) -> bool:
        with _failing_as(ObservationError):
            leader = self._masters.leader()
            sites = self._sites(_agents(leader), Maintenance.read(leader, self._taken_down)).values()
        if instance.address and any(site.machine.ip == instance.address for site in sites):
            return True
        if unplaced := [site.machine.hostname for site in sites if site.recovering and not site.machine.ip]:
            raise ObservationError(f"{instance.id} may be {some(unplaced)}, not yet back after a master's failover")
        return False

    def taint(self, name: str, since: float) -> None:
        self._change(name, lambda taints: {DRAIN_TAINT: int(since)} | taints)

    def condemn(self, name: str, since: float) -> None:
        self._change(name, lambda taints: {INTERRUPTED_TAINT: int(since)} | taints)

    def untaint(self, name: str) -> None:
        self._change(name, lambda taints: {key: since for key, since in taints.items() if key != DRAIN_TAINT})

    def forget(self, name: str) -> None:
        self._change(name, lambda taints: {})

    def evict(self, pod: Pod) -> bool:
        """Mesos cannot evict one task. Frameworks have the notice in which to move theirs; then the rest are ended."""
        return self._take_down(pod, self._notice_seconds)

    def kill(self, pod: Pod) -> None:
        self._take_down(pod, None)

    def _node(self, leader: Leader, name: str) -> Node | None:
        # Tasks first: one that starts between the reads then shows as usage, and one that ends leaves none unexplained.
        work = _work(leader)
        listing, maintenance = _agents(leader), Maintenance.read(leader, self._taken_down)
        site = self._sites(listing, maintenance).get(name)
        return to_node(site, work, maintenance, self._conventions, self._now()) if site else None

    def _sites(self, listing: wire.Agents, maintenance: Maintenance) -> dict[str, Site]:
        return sites_of(listing, maintenance, self._seen)

    def _take_down(self, pod: Pod, notice: float | None) -> bool:
        name = pod.labels[NODE_LABEL]
        with _failing_as(ActionError):
            leader = self._masters.leader()
            maintenance = Maintenance.read(leader, self._taken_down)
            machine = next((machine for machine in maintenance.ours if name_of(machine) == name), None)
            if machine in maintenance.down:
                return True
            if machine and notice and self._now() < min(maintenance.ours[machine].taints.values()) + notice:
                return False
            node = self._node(leader, name)
            if node is None or all(other.uid != pod.uid for other in node.pods):
                return True
            if machine is None or all(taint.key not in (DRAIN_TAINT, INTERRUPTED_TAINT) for taint in node.taints):
                raise ActionError(f"{name} is not taken down, because it has no maintenance window of ours")
            doomed = any(taint.key == INTERRUPTED_TAINT for taint in node.taints)
            if not doomed and (cause := node.protection or node.load.protection):
                raise ActionError(f"{name} is not taken down: {cause}")
            with self._turn():
                try:
                    leader.post("/master/machine/down", [machine])
                except MasterError:
                    if machine not in Maintenance.read(leader, self._taken_down).down:
                        raise
                self._taken_down |= {machine}
        return True

    def _change(self, name: str, change: Callable[[_Taints], _Taints]) -> None:
        """Mesos has no conditional write, so the schedule is read last of all, and read again to see that it held."""
        with _failing_as(ActionError):
            leader = self._masters.leader()
            listing = _agents(leader)
            with self._turn():
                refusal = None
                for attempts_left in reversed(range(_WRITE_ATTEMPTS + 1)):
                    maintenance = Maintenance.read(leader, self._taken_down)
                    sites = self._sites(listing, maintenance)
                    changes = self._wanted(name, change, sites, maintenance)
                    if not changes:
                        return
                    if attempts_left:
                        refusal = self._write(leader, maintenance, self._left_behind(sites, maintenance) | changes)
        raise refusal or ActionError(
            f"the change to {name}'s maintenance window does not hold; another writer may be replacing the schedule, "
            "or our principal may not be allowed to view it"
        )

    def _wanted(
        self, name: str, change: Callable[[_Taints], _Taints], sites: dict[str, Site], maintenance: Maintenance
    ) -> dict[wire.Machine, _Taints]:
        """Nothing, if the schedule is as it should be."""
        scheduled = (Site(machine) for machine in maintenance.ours if name_of(machine) == name)
        site = sites.get(name) or next(scheduled, None)
        window = maintenance.ours.get(site.machine) if site else None
        current = window.taints if site and window and not site.outlived(window, self._now()) else {}
        taints = change(current)
        if taints == (window.taints if window else {}):
            return {}
        if site is None or not site.machine.ip:
            raise ActionError(f"there is no agent on {name}")
        if site.machine in maintenance.theirs:
            raise ActionError(f"somebody else has scheduled maintenance for {name}, and Mesos allows it one window")
        return {site.machine: taints}

    def _left_behind(self, sites: dict[str, Site], maintenance: Maintenance) -> dict[wire.Machine, _Taints]:
        """Windows that a crash left, of any pool. They go with the next write, since observing must change nothing."""
        now = self._now()
        return {
            machine: {}
            for machine, window in maintenance.ours.items()
            if sites.get(name_of(machine), Site(machine)).outlived(window, now)
        }

    def _write(
        self, leader: Leader, maintenance: Maintenance, changes: dict[wire.Machine, _Taints]
    ) -> ActionError | None:
        """Gives a refusal that another writer may have caused."""
        try:
            # A machine that is down cannot leave the schedule, and bringing it up rewrites the schedule.
            if down := [machine for machine, taints in changes.items() if not taints and machine in maintenance.down]:
                self._taken_down -= set(down)
                leader.post("/master/machine/up", down)
            else:
                maintenance.write(leader, changes, self._window_seconds)
        except MasterError as error:
            if error.status != HTTPStatus.BAD_REQUEST:
                raise
            return ActionError(str(error))
        return None

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        if not self._writing.acquire(timeout=_LOCK_SECONDS):
            raise ActionError(f"earlier changes to the maintenance schedule have taken over {_LOCK_SECONDS} s")
        try:
            yield
        finally:
            self._writing.release()


def _agents(leader: Leader) -> wire.Agents:
    listing = leader.get("/master/slaves", wire.Agents)
    for agent in listing.slaves:
        if not machine_of(agent).ip:
            # Its instance would pass for an orphan.
            raise MasterError(0, f"agent {agent.hostname} has no address in its pid, {agent.pid!r:.80}")
    return listing


def _work(leader: Leader) -> dict[str, list[Work]]:
    return work_by_agent(leader.get("/master/frameworks", wire.Frameworks).frameworks)


@contextlib.contextmanager
def _failing_as(kind: type[ClustermanError]) -> Iterator[None]:
    try:
        yield
    except MasterError as error:
        raise kind(str(error)) from error
