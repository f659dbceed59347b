"""Converts machines to nodes. A node is a machine, not an agent, because maintenance stops all agents on it."""

import contextlib
import ipaddress
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct

from clusterman.core.drain_lease import taint_value
from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.nodes import CORDON_TAINT, DRAIN_TAINT, Node
from clusterman.core.pods import Needs, Pod, Role
from clusterman.core.resources import Resources, as_requests
from clusterman.core.selectors import Requirement, Taint, Toleration
from clusterman.core.wording import moment
from clusterman.mesos import wire
from clusterman.mesos.maintenance import Maintenance
from clusterman.mesos.tasks import Work, excess, resources_of
from clusterman.mesos.windows import Window

NODE_LABEL: Final = "clusterman.com/mesos-node"  # a pod label, because a Pod has no field for its node
RESERVED_TAINT: Final = "clusterman.com/mesos-role"
_EC2_HOSTNAME: Final = re.compile(r"ip-(\d+)-(\d+)-(\d+)-(\d+)(?:\.|$)")


class Conventions(Struct, frozen=True):
    pool_label: str = "clusterman.com/pool"
    non_batch_prefixes: tuple[str, ...] = ("marathon",)


class Host(Struct):
    """What is known of one machine."""

    machine: wire.Machine
    agents: list[wire.Agent] = []
    former: list[wire.Agent] = []  # its last known agents, while it has none
    recovering: bool = False

    def is_stale(self, window: Window, now: float) -> bool:
        """Whether our window is left over, in which case it may belong to an earlier machine at this address."""
        if not self.agents:
            return now > window.end and not self.recovering
        # A failover renews registered_time, and sets reregistered_time too.
        latest = max(window.taints.values()) + CLOCK_SLACK_SECONDS
        return any(agent.registered_time > latest and agent.reregistered_time is None for agent in self.agents)


def address_in(hostname: str) -> str:
    """Returns the IP address contained in a hostname, or an empty string."""
    if spelled := _EC2_HOSTNAME.match(hostname):
        return ".".join(spelled.groups())
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(hostname))
    return ""


def machine_of(agent: wire.Agent) -> wire.Machine:
    """A pid is like `slave(1)@10.0.0.5:5051`."""
    return wire.Machine(agent.hostname, agent.pid.partition("@")[2].rpartition(":")[0].strip("[]"))


def name_of(machine: wire.Machine) -> str:
    """Hostnames need not be unique, and a name must not change when a duplicate appears or disappears."""
    hostname, ip = machine.hostname, machine.ip
    return f"{hostname}@{ip}" if hostname and ip and address_in(hostname) != ip else hostname or ip


def hosts_of(listing: wire.Agents, maintenance: Maintenance, seen: Mapping[str, wire.Agent]) -> dict[str, Host]:
    """Returns the hosts by name. `seen` holds the agents from earlier listings, by id."""
    hosts: dict[str, Host] = {}

    def host(machine: wire.Machine) -> Host:
        return hosts.setdefault(name_of(machine), Host(machine))

    for agent in listing.slaves:
        host(machine_of(agent)).agents.append(agent)
    scheduled = {machine.hostname: machine for machine in maintenance.ours}
    for recovered in listing.recovered_slaves:
        known = seen.get(recovered.id if isinstance(recovered.id, str) else recovered.id.get("value", ""))
        hostname = recovered.hostname.lower()
        guess = scheduled.get(hostname) or wire.Machine(hostname, address_in(hostname))
        host(machine_of(known) if known else guess).recovering = True
    # Machines that are down have no agents, but their instances are not orphans.
    for machine in maintenance.down:
        host(machine if machine.ip else wire.Machine(machine.hostname, address_in(machine.hostname)))
    if bare := {each.machine: each for each in hosts.values() if not each.agents}:
        for agent in seen.values():
            if found := bare.get(machine_of(agent)):
                found.former.append(agent)
    return hosts


def to_node(
    host: Host, work: Mapping[str, Sequence[Work]], maintenance: Maintenance, conventions: Conventions, now: float
) -> Node:
    name, known = name_of(host.machine), host.agents or host.former
    active = [agent for agent in host.agents if agent.active]
    # An agent that restarted under a new id is listed under both ids for a while.
    counted = active or sorted(known, key=lambda agent: agent.registered_time)[-1:]
    size = Resources.total(resources_of(agent.resources) for agent in counted)
    pools = sorted({_pool_of(agent) for agent in counted})
    labels = {conventions.pool_label: "+".join(pools)} if pools else {}
    reserved = _reserved_for(counted, size)
    taints = [Taint(RESERVED_TAINT, reserved)] if reserved else []
    protection = None

    if any(kept.disk and kept.disk.persistence for a in host.agents for kept in _reservations(a)):
        protection = "it holds a persistent volume"
    if host.recovering:
        protection = "its agent has not registered again since the master's failover"
    if theirs := maintenance.foreign_window(host.machine):
        protection = "somebody else has scheduled maintenance for it"
        if theirs.end <= now:
            protection += f", which ended at {moment(theirs.end)}; take that window off the master's schedule"
        if theirs.start <= now < theirs.end or host.machine in maintenance.down:
            taints.append(Taint(CORDON_TAINT))
    if ours := maintenance.ours.get(host.machine):
        if host.is_stale(ours, now):
            # The planner cancels the drain of a protected node, and that clears the window.
            protection = "its maintenance window is left over from an earlier removal"
            taints.append(Taint(DRAIN_TAINT, str(int(ours.start))))
        else:
            taints += [Taint(key, taint_value(since, ours.lease(now))) for key, since in ours.taints.items()]

    return Node(
        name,
        addresses=(host.machine.ip,) if host.machine.ip else (),
        labels=labels,
        taints=tuple(taints),
        capacity=size.amounts(),
        allocatable=size.amounts(),
        ready=bool(active),
        created=max((agent.registered_time for agent in known), default=0.0),
        protection=protection,
        pods=tuple(
            pod for agent in host.agents for pod in _pods(agent, work.get(agent.id, ()), name, reserved, conventions)
        ),
    )


def _pool_of(agent: wire.Agent) -> str:
    pool = agent.attributes.get("pool", "default")
    # Mesos reads `pool:2` as a number.
    return f"{pool:.15g}" if isinstance(pool, float) else str(pool)


def _reservations(agent: wire.Agent) -> Iterator[wire.Reservation]:
    for reservations in agent.reserved_resources_full.values():
        yield from reservations


def _reserved_for(agents: Sequence[wire.Agent], size: Resources) -> str | None:
    """Returns the role that has reserved all the cpus, as on a public agent of DC/OS."""
    cpus: defaultdict[str, float] = defaultdict(float)
    for agent in agents:
        for role, reserved in agent.reserved_resources.items():
            cpus[role] += reserved.cpus
    return next((role for role, amount in cpus.items() if amount >= size.cpus > 0), None)


def _pods(
    agent: wire.Agent, work: Sequence[Work], node: str, reserved: str | None, conventions: Conventions
) -> Iterator[Pod]:
    labels = {NODE_LABEL: node}
    selector = (Requirement(conventions.pool_label, "In", (_pool_of(agent),)),)

    def needs(uses: Resources, role: str = "") -> Needs:
        roles = sorted({role, reserved or ""} - {"", "*"})
        tolerations = tuple(Toleration(key=RESERVED_TAINT, value=role) for role in roles)
        return Needs(as_requests(uses.amounts()), selector, tolerations=tolerations)

    for each in work:
        framework = each.framework
        yield Pod(
            framework.name,
            each.id,
            f"{agent.id}/{framework.id}/{each.id}",
            needs(each.uses, each.role),
            labels,
            Role.SERVICE if framework.name.startswith(conventions.non_batch_prefixes) else Role.BATCH,
            owner=f"Task/{each.name}",
            created=each.started,
            terminating=each.terminating,
        )
    if agent.used_resources and (hidden := excess(resources_of(agent.used_resources), work)).amounts():
        why = "represents usage that no listed task explains; let our principal view every framework, task and executor"
        yield Pod("mesos", "unlisted", f"{agent.id}/unlisted", needs(hidden), labels, Role.BATCH, protection=why)
