"""Nodes, real or expected, with the room that a plan has left on them."""

from collections.abc import Iterable

from clusterman.core.memory import Template
from clusterman.core.nodes import DRAIN_TAINT, Node, NumaZone
from clusterman.core.pods import Needs, Pod, Port, Role
from clusterman.core.resources import Amounts, Requests, add_to
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, Labels, Taint

_PLENTY = 1 << 62
_NO_NEEDS = Needs()


class Bin:
    def __init__(self, name: str, group: str, labels: Labels, taints: tuple[Taint, ...], created: float) -> None:
        self.name = name
        self.group = group
        self.labels = labels
        self.taints = taints
        self.created = created
        self.allocatable: Amounts = {}
        self.free: dict[str, int] = {}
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
        add_to(self.free, load.requested.items(), -1)
        add_to(self.free, load.promised.items(), -1)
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
        self = cls(name, group, labels, template.taints, created)
        self.allocatable = dict.fromkeys(template.unknown, _PLENTY) | dict(template.allocatable)
        self.free = dict(self.allocatable)
        add_to(self.free, template.overhead.items(), -1)
        self.ports = list(template.ports)
        self.pods = tuple(Pod(pod.namespace, "", "", _NO_NEEDS, pod.labels, Role.DAEMON) for pod in template.daemons)
        self.numa = _availability(template.numa_zones)
        return self

    @property
    def empty(self) -> bool:
        return not self.placed and all(pod.role is Role.DAEMON for pod in self.pods)

    def lacks(self, requests: Requests) -> str | None:
        """The first resource of which too little is free."""
        free = self.free
        for name, amount in requests:
            if free.get(name, 0) < amount:
                return name
        return None

    def numa_zone_for(self, requests: Requests) -> dict[str, int] | None:
        # A resource that no zone lists belongs to the host as a whole.
        aligned = [(name, amount) for name, amount in requests if any(name in zone for zone in self.numa)]
        return next((zone for zone in self.numa if all(zone.get(name, 0) >= amount for name, amount in aligned)), None)

    def take(self, pod: Pod, needs: Needs) -> dict[str, int] | None:
        """Make room for a pod, and say which NUMA zone gave it."""
        zone = self.numa_zone_for(needs.requests) if self.numa and needs.guaranteed else None
        self._charge(needs.requests, zone, -1)
        self.ports += needs.ports
        self.placed.append(pod)
        return zone

    def give_back(self, needs: Needs, zone: dict[str, int] | None) -> None:
        """Undo the latest `take`."""
        self._charge(needs.requests, zone, 1)
        del self.ports[len(self.ports) - len(needs.ports) :]
        self.placed.pop()

    def _charge(self, requests: Requests, zone: dict[str, int] | None, sign: int) -> None:
        add_to(self.free, requests, sign)
        if zone is not None:
            add_to(zone, [(name, amount) for name, amount in requests if name in zone], sign)


def _availability(zones: Iterable[NumaZone]) -> list[dict[str, int]]:
    return [{name: levels.available for name, levels in zone.levels.items()} for zone in zones]
