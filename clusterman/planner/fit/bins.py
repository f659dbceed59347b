"""Nodes, real or expected, with the room that a plan has left on them."""

from collections.abc import Iterable
from functools import cached_property

from clusterman.core.devices import Device
from clusterman.core.memory import Template
from clusterman.core.nodes import DRAIN_TAINT, Node, NumaZone
from clusterman.core.pods import Needs, Pod, Port, Role, SharedVolume
from clusterman.core.resources import ATTACH_SLOTS, Amounts, Requests
from clusterman.core.selectors import HOSTNAME, ZONE_ID_LABEL, ZONE_LABELS, Labels, Taint
from clusterman.planner.fit.holdings import Holdings

_PLENTY = 1 << 62
_NO_NEEDS = Needs()


class Bin:
    _claimable: tuple[tuple[Device, ...], tuple[int, ...], tuple[SharedVolume, ...]] = (), (), ()

    def __init__(self, name: str, group: str, labels: Labels, taints: tuple[Taint, ...], created: float) -> None:
        self.name = name
        self.group = group
        self.labels = labels
        self.taints = taints
        self.created = created
        self.allocatable: Amounts = {}
        self.free: dict[str, int] = {}  # read it with `offered`, where the name may be of attach slots
        self.ports: list[Port] = []
        self.numa: list[dict[str, int]] = []  # only under the single-numa-node policy
        self.pods: tuple[Pod, ...] = ()  # those really there
        self.placed: list[Pod] = []  # those that the plan puts there
        self.gone = False
        self.tentative = False  # its room may yet be given back

    @classmethod
    def of_node(cls, node: Node, group: str = "") -> "Bin":
        """The node as it would be if no drain had begun."""
        taints = node.taints
        if node.draining_since is not None:
            taints = tuple(taint for taint in taints if taint.key != DRAIN_TAINT)
        self = cls(node.name, group, node.labels, taints, node.created)
        load = node.load
        self.allocatable = node.allocatable
        self.free = dict(node.allocatable)
        _adjust(self.free, load.requested.items(), -1)
        _adjust(self.free, load.promised.items(), -1)
        if node.devices or node.shared_volumes:
            self._claimable = node.devices, node.taken_devices, node.shared_volumes
            _adjust(self.free, ((volume.slots, 1) for volume in node.shared_volumes), -1)
        self.ports = list(load.ports)
        self.pods = node.pods
        if node.single_numa_node:
            self.numa = _availability(node.numa_zones)
        return self

    @classmethod
    def of_template(cls, template: Template, name: str, group: str, zone: str, created: float) -> "Bin":
        labels = {**template.labels, HOSTNAME: name}
        if zone:
            labels.update({key: zone for key in ZONE_LABELS if key in labels})
            if labels.pop(ZONE_ID_LABEL, None) and zone in template.zone_ids:
                labels[ZONE_ID_LABEL] = template.zone_ids[zone]
        self = cls(name, group, labels, template.taints, created)
        self.allocatable = dict.fromkeys(template.unknown, _PLENTY) | dict(template.allocatable)
        self.free = dict(self.allocatable)
        _adjust(self.free, template.overhead.items(), -1)
        if template.devices:
            self._claimable = template.devices, (), ()
        self.ports = list(template.ports)
        self.pods = tuple(Pod(pod.namespace, "", "", _NO_NEEDS, pod.labels, Role.DAEMON) for pod in template.daemons)
        self.numa = _availability(template.numa_zones)
        return self

    @cached_property
    def holdings(self) -> Holdings:
        return Holdings(self.name, self.labels, *self._claimable)

    @property
    def empty(self) -> bool:
        return not self.placed and all(pod.role in (Role.DAEMON, Role.FILLER) for pod in self.pods)

    def lacks(self, requests: Requests) -> str | None:
        """The first resource of which too little is free."""
        free = self.free
        for name, amount in requests:
            if free.get(name, 0) < amount and (name in free or not name.startswith(ATTACH_SLOTS)):
                return name
        return None

    def numa_zone_for(self, requests: Requests) -> dict[str, int] | None:
        # A resource that no zone lists belongs to the host as a whole.
        aligned = [(name, amount) for name, amount in requests if any(name in zone for zone in self.numa)]
        return next((zone for zone in self.numa if all(zone.get(name, 0) >= amount for name, amount in aligned)), None)

    def take(self, pod: Pod, needs: Needs) -> dict[str, int] | None:
        """Make room for a pod, and say which NUMA zone gave it."""
        zone = self.numa_zone_for(needs.requests) if self.numa and needs.guaranteed else None
        self.charge(needs.requests, zone, -1)
        if needs.claims:
            _adjust(self.free, self.holdings.take(needs.claims, self.free), -1)
        self.ports += needs.ports
        self.placed.append(pod)
        return zone

    def give_back(self, needs: Needs, zone: dict[str, int] | None) -> None:
        """Undo the latest `take`."""
        self.charge(needs.requests, zone, 1)
        if needs.claims:
            _adjust(self.free, self.holdings.give_back(), 1)
        del self.ports[len(self.ports) - len(needs.ports) :]
        self.placed.pop()

    def charge(self, requests: Requests, zone: dict[str, int] | None, sign: int) -> None:
        _adjust(self.free, requests, sign)
        if zone is not None:
            _adjust(zone, requests, sign)


def _adjust(free: dict[str, int], requests: Iterable[tuple[str, int]], sign: int) -> None:
    """A resource that is not listed stays so: there is none of it, or it has no limit."""
    for name, amount in requests:
        if name in free:
            free[name] += amount * sign


def _availability(zones: Iterable[NumaZone]) -> list[dict[str, int]]:
    return [{name: levels.available for name, levels in zone.levels.items()} for zone in zones]
