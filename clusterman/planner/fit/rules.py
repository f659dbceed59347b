"""The scheduler's filters, for one class of equal pods."""

from collections.abc import Collection, Hashable
from enum import Enum, auto

from clusterman.core.devices import DeviceRequest
from clusterman.core.nodes import Cluster
from clusterman.core.pods import Claims, Pod
from clusterman.core.resources import PODS, Requests, add_to, spell
from clusterman.core.selectors import HOSTNAME, Labels, NodeAffinity, matches, untolerated
from clusterman.core.wording import count
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.tallies import Tally, selects
from clusterman.planner.fit.topology import Topology


class Refusal(Enum):
    SELECTOR = auto()
    TAINT = auto()
    VOLUME = auto()
    DEVICE = auto()
    RESOURCE = auto()
    DEVICE_TAKEN = auto()
    PORT = auto()
    NUMA = auto()
    AFFINITY = auto()
    ANTI_AFFINITY = auto()
    SPREAD_KEY = auto()
    SKEW = auto()


def volumes_of(pod: Pod, cluster: Cluster) -> tuple[NodeAffinity, ...]:
    """What the pod's volumes ask of a node. A claim that does not exist admits none."""
    if not pod.claims or cluster.volumes is None:
        return ()
    return tuple(
        affinity for claim in pod.claims for affinity in cluster.volumes.get(f"{pod.namespace}/{claim}", ((),))
    )


class Rules:
    def __init__(self, pod: Pod, cluster: Cluster, topology: Topology) -> None:
        self.needs = needs = pod.needs_with_companion
        self._volumes = volumes_of(pod, cluster)
        self._affinity = [topology.tally(term.topology_key, needs.affinity) for term in needs.affinity]
        self._may_be_first = all(topology.describes(term, pod) for term in needs.affinity)
        # The labels of the node that the pod is evicted from. The scheduler still counts the terminating pod there,
        # so the replacement is not the first of its kind, and must go to the same topology domain.
        self.leaving: Labels | None = None
        self._anti_affinity = [topology.tally(term.topology_key, (term,)) for term in needs.anti_affinity]
        self._anti_affinity += topology.repelling(pod)
        # Each with the most by which a domain may already exceed the emptiest.
        self._spread: list[tuple[Tally, int, int]] = [
            (
                topology.spread_tally(spread, pod),
                spread.max_skew - matches(spread.selector, pod.labels),
                spread.min_domains,
            )
            for spread in needs.spread
        ]
        self.involves_neighbours = bool(self._affinity or self._anti_affinity or self._spread)
        tallies = (*self._affinity, *self._anti_affinity, *(tally for tally, _, _ in self._spread))
        self.keeps_replicas_apart = bool(needs.ports) or any(
            term.topology_key == HOSTNAME and topology.describes(term, pod) for term in needs.anti_affinity
        )
        # The labels whose domains hold many nodes, such as the zone.
        self.wide_keys = tuple(sorted({tally.key for tally in tallies} - {HOSTNAME})) if tallies else ()
        # Classes of one kind share what they learn about nodes.
        claimed = (self._volumes, needs.claims) if needs.claims else self._volumes
        self.node_kind = (needs.node_selector, needs.node_affinity, needs.tolerations, claimed)
        self.kind = (needs.requests, self.node_kind)

    def barred(self, bin: Bin) -> Refusal | None:
        """What rules the node out however empty it is."""
        needs = self.needs
        if not selects(needs, bin.name, bin.labels):
            return Refusal.SELECTOR
        if bin.taints and untolerated(bin.taints, needs.tolerations):
            return Refusal.TAINT
        for affinity in self._volumes:
            if not _admits(affinity, bin):
                return Refusal.VOLUME
        return _claims_bar(needs.claims, bin) if needs.claims else None

    def crowded(self, bin: Bin) -> Refusal | None:
        """What rules the node out given the pods on and around it."""
        needs = self.needs
        if bin.lacks(needs.requests):
            return Refusal.RESOURCE
        if claims := needs.claims:
            if claims.shared_volumes and bin.lacks(self._requests_on(bin)):
                return Refusal.RESOURCE
            if claims.devices and not bin.holdings.has_devices(claims, bin.free):
                return Refusal.DEVICE_TAKEN
        if needs.ports and any(port.collides(taken) for port in needs.ports for taken in bin.ports):
            return Refusal.PORT
        if bin.numa and needs.guaranteed and bin.numa_zone_for(needs.requests) is None:
            return Refusal.NUMA
        return self._neighbours_refuse(bin.labels) if self.involves_neighbours else None

    def refusal(self, bin: Bin) -> Refusal | None:
        return self.barred(bin) or self.crowded(bin)

    def occupied_kind(self) -> Hashable | None:
        """Classes with the same value get the same answers from `occupied`. None if it is always false."""
        if not (self.involves_neighbours or self.needs.ports):
            return None
        rivals = tuple(tally for tally in self._anti_affinity if tally.key == HOSTNAME)
        limits = tuple((t, t.fewest(domains) + slack) for t, slack, domains in self._spread if t.key == HOSTNAME)
        return (self.needs.ports, rivals, limits) if self.needs.ports or rivals or limits else None

    def occupied(self, bin: Bin) -> bool:
        """Whether the node's own pods keep the class off it. Placing more pods cannot change that."""
        host = bin.labels.get(HOSTNAME)
        return (
            any(tally.key == HOSTNAME and host in tally.pods for tally in self._anti_affinity)
            or any(port.collides(taken) for port in self.needs.ports for taken in bin.ports)
            or any(each[0].key == HOSTNAME and _is_full(host, *each) for each in self._spread)
        )

    def refuses_domain(self, labels: Labels) -> bool:
        """Whether the class is now kept off every node that has these values of `wide_keys`."""
        for tally in self._anti_affinity:
            if tally.key != HOSTNAME and labels.get(tally.key) in tally.pods:
                return True
        for tally in self._affinity:
            if tally.key != HOSTNAME and labels.get(tally.key) not in tally.pods and not self._is_first():
                return True
        for tally, slack, domains in self._spread:
            if tally.key != HOSTNAME and _is_full(labels.get(tally.key), tally, slack, domains):
                return True
        return False

    def required_hosts(self) -> Collection[str] | None:
        """The only nodes that an affinity allows, if it names some."""
        tallies = [tally.pods for tally in self._affinity if tally.key == HOSTNAME]
        return min(tallies, key=len) if tallies and not self._is_first() else None

    def _requests_on(self, bin: Bin) -> Requests:
        """With the attach slots that its shared volumes would take there."""
        total = dict(self.needs.requests)
        if self.needs.claims:
            add_to(total, bin.holdings.slots_for(self.needs.claims))
        return tuple(total.items())

    def _is_first(self) -> bool:
        """The first pod of a set that has an affinity to itself may go anywhere."""
        return self._may_be_first and not any(tally.pods for tally in self._affinity)

    def _neighbours_refuse(self, labels: Labels) -> Refusal | None:
        for tally in self._anti_affinity:
            if labels.get(tally.key) in tally.pods:
                return Refusal.ANTI_AFFINITY
        for tally in self._affinity:
            if tally.key not in labels or (labels[tally.key] not in tally.pods and not self._is_first()):
                return Refusal.AFFINITY
            if self.leaving and self._is_first() and self.leaving.get(tally.key) not in (None, labels[tally.key]):
                return Refusal.AFFINITY
        for tally, _, _ in self._spread:
            if tally.key not in labels:
                return Refusal.SPREAD_KEY
        for tally, slack, domains in self._spread:
            if _is_full(labels[tally.key], tally, slack, domains):
                return Refusal.SKEW
        return None

    def explain(self, refusal: Refusal, bin: Bin) -> str:
        needs, claims = self.needs, self.needs.claims or Claims()
        match refusal:
            case Refusal.SELECTOR:
                unmet = [str(part) for part in needs.node_selector if not part.holds(bin.labels.get(part.key))]
                return f"needs a node with {', '.join(unmet) or _either(needs.node_affinity or ())}"
            case Refusal.TAINT:
                return f"does not tolerate the taint {untolerated(bin.taints, needs.tolerations)}"
            case Refusal.VOLUME:
                if claims.problem:
                    return claims.problem
                volume = next(volume for volume in self._volumes if not _admits(volume, bin))
                # A volume's zone label also admits nodes that lack such labels, which is of no help to the reader.
                plain = tuple(term for term in volume if all(part.operator != "DoesNotExist" for part in term.labels))
                if not volume:
                    return "names a volume claim that is missing"
                return f"has a volume that needs {_either(plain or volume)}"
            case Refusal.DEVICE:
                if unmet_affinities := [each for each in claims.device_affinities if not _admits(each, bin)]:
                    return f"claims a device that needs {_either(unmet_affinities[0])}"
                return f"claims {_devices(claims)}, and the node has no such devices or too few"
            case Refusal.DEVICE_TAKEN:
                return f"claims {_devices(claims)}, and too few of those that match are free"
            case Refusal.RESOURCE:
                name = bin.lacks(requests := self._requests_on(bin)) or PODS
                if name == PODS:
                    return "finds no free pod slot"
                asked, free = dict(requests)[name], max(bin.free.get(name, 0), 0)
                return f"needs {spell(name, asked)}, with only {spell(name, free)} free"
            case Refusal.PORT:
                port = next(port for port in needs.ports if any(map(port.collides, bin.ports)))
                return f"needs host port {port.number}, which is taken"
            case Refusal.NUMA:
                return "fits in no single NUMA zone"
            case Refusal.AFFINITY:
                return "has a pod affinity that is not met"
            case Refusal.ANTI_AFFINITY:
                return "is kept away by a pod anti-affinity"
            case Refusal.SPREAD_KEY:
                keys = [tally.key for tally, _, _ in self._spread if tally.key not in bin.labels]
                return f"spreads over the label {keys[0]}, which the node lacks"
            case Refusal.SKEW:
                return "would exceed the skew of its topology spread"


def _admits(affinity: NodeAffinity, bin: Bin) -> bool:
    return any(term.admits(bin.name, bin.labels) for term in affinity)


def _claims_bar(claims: Claims, bin: Bin) -> Refusal | None:
    if claims.problem:
        return Refusal.VOLUME
    if not all(_admits(affinity, bin) for affinity in claims.device_affinities):
        return Refusal.DEVICE
    if claims.devices and not bin.holdings.has_devices(claims, bin.free, when_empty=True):
        return Refusal.DEVICE
    return None


def _devices(claims: Claims) -> str:
    def spelled(request: DeviceRequest) -> str:
        number = "every device" if request.count is None else count(request.count, "device")
        return f"{number} of class {request.device_class}"

    return " and ".join(" or ".join(map(spelled, options)) for options in claims.devices)


def _is_full(domain: str | None, tally: Tally, slack: int, min_domains: int) -> bool:
    """Whether one more pod would skew the domain. A node without the label takes none."""
    if domain is None:
        return True
    pods = tally.pods.get(domain, 0)
    return pods > slack and pods - tally.fewest(min_domains) > slack


def _either(affinity: NodeAffinity) -> str:
    return " or ".join(map(str, affinity))
