"""The scheduler's filters, for one class of equal pods."""

from enum import Enum, auto

from clusterman.core.nodes import Cluster
from clusterman.core.pods import Pod
from clusterman.core.resources import PODS, Requests, spell
from clusterman.core.selectors import NodeAffinity, matches, untolerated
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.topology import Tally, Topology, selects


class Refusal(Enum):
    SELECTOR = auto()
    TAINT = auto()
    VOLUME = auto()
    RESOURCE = auto()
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
        # Classes of one kind, or of about one size, share their knowledge of which bins are no use.
        self.at_least: Requests = tuple((name, _round_down(amount)) for name, amount in needs.requests)
        self.kind = (needs.requests, needs.node_selector, needs.node_affinity, needs.tolerations, self._volumes)
        self.rough_kind = (self.at_least, *self.kind[1:])

    def barred(self, bin: Bin) -> Refusal | None:
        """What rules the node out however empty it is."""
        needs = self.needs
        if not selects(needs, bin.name, bin.labels):
            return Refusal.SELECTOR
        if bin.taints and untolerated(bin.taints, needs.tolerations):
            return Refusal.TAINT
        for affinity in self._volumes:
            if not any(term.admits(bin.name, bin.labels) for term in affinity):
                return Refusal.VOLUME
        return None

    def crowded(self, bin: Bin) -> Refusal | None:
        """What rules the node out given the pods on and around it."""
        needs = self.needs
        if bin.lacks(needs.requests):
            return Refusal.RESOURCE
        if needs.ports and any(port.collides(taken) for port in needs.ports for taken in bin.ports):
            return Refusal.PORT
        if bin.numa and needs.guaranteed and bin.numa_zone_for(needs.requests) is None:
            return Refusal.NUMA
        return self._neighbours_refuse(bin) if self.involves_neighbours else None

    def refusal(self, bin: Bin) -> Refusal | None:
        return self.barred(bin) or self.crowded(bin)

    def skewed(self, bin: Bin) -> tuple[int, str] | None:
        """The spread constraint, and its domain, that the bin would skew."""
        for position, (tally, _, _) in enumerate(self._spread):
            if self.is_full(position, bin.labels[tally.key]):
                return position, bin.labels[tally.key]
        return None

    def is_full(self, position: int, domain: str) -> bool:
        tally, slack, min_domains = self._spread[position]
        pods = tally.pods.get(domain, 0)
        return pods > slack and pods - tally.fewest(min_domains) > slack

    def spread_floors(self) -> list[int]:
        return [tally.fewest(min_domains) for tally, _, min_domains in self._spread]

    def _neighbours_refuse(self, bin: Bin) -> Refusal | None:
        labels = bin.labels
        for tally in self._anti_affinity:
            if labels.get(tally.key) in tally.pods:
                return Refusal.ANTI_AFFINITY
        if self._affinity and not all(labels.get(tally.key) in tally.pods for tally in self._affinity):
            first = self._may_be_first and not any(tally.pods for tally in self._affinity)
            if not first or not all(tally.key in labels for tally in self._affinity):
                return Refusal.AFFINITY
        if self._spread:
            for tally, _, _ in self._spread:
                if tally.key not in labels:
                    return Refusal.SPREAD_KEY
            if self.skewed(bin):
                return Refusal.SKEW
        return None

    def explain(self, refusal: Refusal, bin: Bin) -> str:
        needs = self.needs
        match refusal:
            case Refusal.SELECTOR:
                unmet = [str(part) for part in needs.node_selector if not part.holds(bin.labels.get(part.key))]
                return f"needs a node with {', '.join(unmet) or _either(needs.node_affinity or ())}"
            case Refusal.TAINT:
                return f"does not tolerate the taint {untolerated(bin.taints, needs.tolerations)}"
            case Refusal.VOLUME:
                volume = next(v for v in self._volumes if not any(term.admits(bin.name, bin.labels) for term in v))
                return (
                    f"has a volume that needs {_either(volume)}" if volume else "names a volume claim that is missing"
                )
            case Refusal.RESOURCE:
                name = bin.lacks(needs.requests) or PODS
                if name == PODS:
                    return "finds no free pod slot"
                asked, free = dict(needs.requests)[name], max(bin.free.get(name, 0), 0)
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


def _either(affinity: NodeAffinity) -> str:
    return " or ".join(map(str, affinity))


def _round_down(amount: int) -> int:
    spare_bits = max(amount.bit_length() - 2, 0)
    return amount >> spare_bits << spare_bits
