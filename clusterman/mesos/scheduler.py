"""Reads a Mesos cluster, and drains its machines through the maintenance schedule."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Final

from msgspec import structs

from clusterman.core.drain_lease import DrainLease, leased_value, taint_value
from clusterman.core.groups import Instance
from clusterman.core.nodes import DRAIN_TAINT, INTERRUPTED_TAINT, Cluster, Node
from clusterman.core.pods import Pod
from clusterman.core.wording import count, some
from clusterman.errors import ActionError, ClustermanError, ObservationError
from clusterman.mesos import wire
from clusterman.mesos.listings import doubt_about, read_agents, read_work
from clusterman.mesos.maintenance import Maintenance
from clusterman.mesos.master import Leader, MasterError, Masters
from clusterman.mesos.nodes import NODE_LABEL, Conventions, Host, hosts_of, name_of, to_node
from clusterman.mesos.tasks import Work
from clusterman.mesos.windows import Marks, Window, pack_lease

_Taints = dict[str, int]
_WRITE_ATTEMPTS: Final = 4
_LOCK_SECONDS: Final = 60


class MesosScheduler:
    _writing = threading.Lock()  # shared by all pools, because the drainer's pools use one schedule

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
        self._maintenance = Maintenance({})  # as last read

    def cluster(self) -> Cluster:
        doubts: list[str] = []
        with _raising(ObservationError):
            leader = self._masters.leader()
            unread, work = None, dict[str, list[Work]]()
            try:
                work, unreadable = read_work(leader)
                doubts += doubt_about(unreadable)
            except MasterError as error:
                unread = error
            listing, unreadable = read_agents(leader, self._seen)
            doubts += doubt_about(unreadable)
            if unread:
                # The agents' own totals are enough for a scale-up.
                if any(agent.used_resources is None for agent in listing.slaves):
                    raise unread
                doubts.append(str(unread))
            try:
                self._maintenance = Maintenance.read(leader, self._taken_down)
            except MasterError as error:
                doubts.append(str(error))
        maintenance = self._maintenance
        if absent := sorted(agent.hostname for agent in listing.recovered_slaves):
            doubts.append(
                f"{count(len(absent), 'agent')} ({some(absent)}) did not register again yet after a master's failover"
            )
        hosts = self._hosts(listing, maintenance).values()
        self._seen = {agent.id: agent for host in hosts for agent in host.agents or host.former}
        now = self._now()
        nodes = tuple(to_node(host, work, maintenance, self._conventions, now) for host in hosts)
        return Cluster(nodes, doubts=tuple(doubts))

    def node(self, name: str) -> Node | None:
        with _raising(ObservationError):
            return self._node(self._masters.leader(), name)

    def has_node(self, instance: Instance) -> bool:
        with _raising(ObservationError):
            leader = self._masters.leader()
            listing, unreadable = read_agents(leader, self._seen)
            hosts = self._hosts(listing, Maintenance.read(leader, self._taken_down)).values()
        if instance.address and any(host.machine.ip == instance.address for host in hosts):
            return True
        if unreadable:
            raise ObservationError(f"{instance.id} may have an agent: {doubt_about(unreadable)[0]}")
        if unplaced := [host.machine.hostname for host in hosts if host.recovering and not host.machine.ip]:
            raise ObservationError(f"{instance.id} may be {some(unplaced)}, not registered since a master's failover")
        return False

    def taint(self, name: str, since: float) -> None:
        self._change(name, lambda taints: {DRAIN_TAINT: int(since)} | taints)

    def lease_drain(self, name: str, lease: DrainLease, since: float | None) -> None:
        """A window with the interrupted taint has no room for a lease, so its drain passes to the autoscaler."""

        def change(window: Window) -> Marks:
            start = window.taints.get(DRAIN_TAINT)
            current = None if start is None else taint_value(start, window.lease(self._now()))
            value = leased_value(current, lease, since)
            if value is None or value == current:
                return Marks.of(window.taints, window.packed_lease)
            return Marks.of(window.taints | {DRAIN_TAINT: int(value.partition(".")[0])}, pack_lease(lease))

        self._change_window(name, change)

    def condemn(self, name: str, since: float) -> None:
        self._change(name, lambda taints: {INTERRUPTED_TAINT: int(since)} | taints)

    def untaint(self, name: str) -> None:
        self._change(name, lambda taints: {key: since for key, since in taints.items() if key != DRAIN_TAINT})

    def forget(self, name: str) -> None:
        self._change(name, lambda taints: {})

    def evict(self, pod: Pod) -> bool:
        """Mesos cannot evict one task. Frameworks get a notice period to move tasks; the rest are then killed."""
        return self._take_down(pod, self._notice_seconds)

    def kill(self, pod: Pod) -> None:
        self._take_down(pod, None)

    def _node(self, leader: Leader, name: str) -> Node | None:
        # Read the tasks first. A task that starts between the two reads then shows as usage, and a task that
        # finishes between them leaves no unexplained usage.
        work, bad_work = read_work(leader)
        listing, bad_agents = read_agents(leader, self._seen)
        maintenance = Maintenance.read(leader, self._taken_down)
        host = self._hosts(listing, maintenance).get(name)
        if host is None:
            if bad_agents:
                raise MasterError(0, f"{name} was not found, and {doubt_about(bad_agents)[0]}")
            return None
        node = to_node(host, work, maintenance, self._conventions, self._now())
        agents, known = {agent.id for agent in host.agents}, {agent.id for agent in listing.slaves}
        # What cannot be placed on a known agent may be on this machine.
        if unreadable := [each for each in (*bad_work, *bad_agents) if each.agent in agents or each.agent not in known]:
            return structs.replace(node, protection=doubt_about(unreadable)[0])
        return node

    def _hosts(self, listing: wire.Agents, maintenance: Maintenance) -> dict[str, Host]:
        return hosts_of(listing, maintenance, self._seen)

    def _take_down(self, pod: Pod, notice: float | None) -> bool:
        name = pod.labels[NODE_LABEL]
        with _raising(ActionError):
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
            interrupted = any(taint.key == INTERRUPTED_TAINT for taint in node.taints)
            if not interrupted and (cause := node.protection or node.load.protection):
                raise ActionError(f"{name} is not taken down: {cause}")
            with self._write_lock():
                try:
                    leader.post("/master/machine/down", [machine])
                except MasterError:
                    if machine not in Maintenance.read(leader, self._taken_down).down:
                        raise
                self._taken_down |= {machine}
        return True

    def _change(self, name: str, change: Callable[[_Taints], _Taints]) -> None:
        self._change_window(name, lambda window: Marks.of(change(window.taints), window.packed_lease))

    def _change_window(self, name: str, change: Callable[[Window], Marks]) -> None:
        """Mesos has no conditional write, so the schedule is read just before the write, and checked after it."""
        with _raising(ActionError):
            leader = self._masters.leader()
            listing, _ = read_agents(leader, self._seen)
            with self._write_lock():
                refusal = None
                for attempts_left in reversed(range(_WRITE_ATTEMPTS + 1)):
                    maintenance = Maintenance.read(leader, self._taken_down)
                    hosts = self._hosts(listing, maintenance)
                    changes = self._wanted(name, change, hosts, maintenance)
                    if not changes:
                        return
                    if attempts_left:
                        refusal = self._write(leader, maintenance, self._stale_windows(hosts, maintenance) | changes)
        raise refusal or ActionError(
            f"the change to {name}'s maintenance window was not kept; another writer may be replacing the schedule, "
            "or our principal may not be allowed to view it"
        )

    def _wanted(
        self, name: str, change: Callable[[Window], Marks], hosts: dict[str, Host], maintenance: Maintenance
    ) -> dict[wire.Machine, Marks]:
        """Returns the changes to make, which are empty if the schedule is already correct."""
        scheduled = (Host(machine) for machine in maintenance.ours if name_of(machine) == name)
        host = hosts.get(name) or next(scheduled, None)
        window = maintenance.ours.get(host.machine) if host else None
        marks = change(window if host and window and not host.is_stale(window, self._now()) else Window(0, 0, {}))
        if marks == (Marks(window.taints, window.packed_lease) if window else Marks()):
            return {}
        if host is None or not host.machine.ip:
            raise ActionError(f"there is no agent on {name}")
        if host.machine in maintenance.theirs:
            raise ActionError(f"somebody else has scheduled maintenance for {name}, and Mesos allows it one window")
        return {host.machine: marks}

    def _stale_windows(self, hosts: dict[str, Host], maintenance: Maintenance) -> dict[wire.Machine, Marks]:
        """Returns windows left by a crash, in any pool. The next write deletes them, as a read must change nothing."""
        now = self._now()
        return {
            machine: Marks()
            for machine, window in maintenance.ours.items()
            if hosts.get(name_of(machine), Host(machine)).is_stale(window, now)
        }

    def _write(
        self, leader: Leader, maintenance: Maintenance, changes: dict[wire.Machine, Marks]
    ) -> ActionError | None:
        """Returns the error, instead of raising it, if another writer may have caused it."""
        try:
            # A machine that is down cannot leave the schedule, and bringing it up rewrites the schedule.
            if down := [
                machine for machine, marks in changes.items() if not marks.taints and machine in maintenance.down
            ]:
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
    def _write_lock(self) -> Iterator[None]:
        if not self._writing.acquire(timeout=_LOCK_SECONDS):
            raise ActionError(f"earlier changes to the maintenance schedule have taken over {_LOCK_SECONDS} s")
        try:
            yield
        finally:
            self._writing.release()


@contextlib.contextmanager
def _raising(kind: type[ClustermanError]) -> Iterator[None]:
    try:
        yield
    except MasterError as error:
        raise kind(str(error)) from error
