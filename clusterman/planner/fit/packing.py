"""First-fit packing of classes of pods."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from clusterman.core.nodes import DRAIN_TAINT, Cluster
from clusterman.core.pods import Needs, Pod
from clusterman.core.resources import CPU, MEMORY, is_extended
from clusterman.core.selectors import Taint
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.rules import Refusal, Rules, volumes_of
from clusterman.planner.fit.topology import Topology


class BinList:
    """Bins in order of preference. Remembers which are no use to each kind of pod, so each is passed once."""

    def __init__(self, bins: Iterable[Bin] = ()) -> None:
        self.bins = list(bins)
        self._skips: dict[Hashable, dict[int, int]] = {}

    def candidates(self, rules: Rules) -> Iterator[Bin]:
        bins = self.bins
        if not bins:
            return
        exact, rough = (self._skips.setdefault(kind, {}) for kind in (rules.kind, rules.rough_kind))
        start = position = 0
        while position < len(bins):
            if position in exact or position in rough:
                position = _past(rough, _past(exact, position))
                continue
            bin = bins[position]
            never_fits = bin.gone or bin.lacks(rules.at_least) or rules.barred(bin)
            useless = never_fits or bin.lacks(rules.needs.requests)
            if useless and not bin.tentative:
                if never_fits:
                    rough[position] = position + 1
                position += 1
                continue
            if position != start:
                exact[start] = position
            if not useless:
                yield bin
            start = position = position + 1
        if position != start:
            exact[start] = position


def _past(skips: dict[int, int], start: int) -> int:
    position = start
    while position in skips:
        position = skips[position]
    if position != start:
        skips[start] = position
    return position


class PackingState:
    """A cluster on which placements are tried out."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.topology = Topology(cluster)
        self._undo_log: list[tuple[Bin, Needs, dict[str, int] | None]] | None = None

    def rules(self, pod: Pod) -> Rules:
        return Rules(pod, self.cluster, self.topology)

    def classes(self, pods: Sequence[Pod], apart: Callable[[Pod], Hashable] = lambda pod: None) -> list[list[Pod]]:
        """Pods that no constraint can tell apart, the most urgent and then the largest first."""
        keys = sorted(self.topology.label_keys(pods))
        classes: dict[Hashable, list[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.namespace, pod.name)):
            labels = (pod.namespace, *map(pod.labels.get, keys)) if keys else pod.namespace
            identity = (pod.needs, pod.companion, pod.priority, labels, volumes_of(pod, self.cluster), apart(pod))
            classes.setdefault(identity, []).append(pod)
        return sorted(classes.values(), key=lambda equals: _packing_order(equals[0]))

    def place(self, pod: Pod, needs: Needs, bin: Bin) -> None:
        zone = bin.take(pod, needs)
        self.topology.place(pod, bin)
        if self._undo_log is not None:
            bin.tentative = True
            self._undo_log.append((bin, needs, zone))

    def vacate(self, bin: Bin, pods: Sequence[Pod], bin_list: BinList) -> str | None:
        """Remove a bin and move `pods` to the bin_list. If one has no place, change nothing and say which."""
        site, placed = self.topology.drop_site(bin.name)
        # Evicted pods are placed while the node still exists, and to a spread constraint it is an empty domain.
        self.topology.add_site(Bin(bin.name, bin.group, bin.labels, (*bin.taints, Taint(DRAIN_TAINT)), bin.created))
        undo_log = self._undo_log = []
        bin.gone = bin.tentative = True
        obstacle = None
        for equals in self.classes(pods) if pods else ():
            packing = Packing(self, equals)
            packing.fill(bin_list)
            if packing.left:
                obstacle = (
                    f"pod {packing.left[0].key} would fit on no other node{_nearest_miss(packing.rules, bin_list)}"
                )
                break
        self._undo_log = None
        for target, needs, zone in reversed(undo_log):
            target.tentative = False
            if obstacle:
                target.give_back(needs, zone)
                self.topology.unplace(target)
        bin.gone, bin.tentative = obstacle is None, False
        if obstacle:
            self.topology.drop_site(bin.name)
            self.topology.add_site(site, placed)
        return obstacle


class Packing:
    """One class of pods on its way into bins."""

    def __init__(self, packing_state: PackingState, pods: Sequence[Pod], newer_than: float | None = None) -> None:
        self._packing_state = packing_state
        self._newer_than = newer_than
        self.rules = packing_state.rules(pods[0])
        self.left = deque(pods)
        self.placed: list[tuple[Pod, Bin]] = []
        # Bins that a spread constraint refuses until the emptiest domain has caught up.
        self._parked: dict[tuple[int, str], deque[Bin]] = {}
        self._floors = self.rules.spread_floors()

    def fill(self, bin_list: BinList) -> None:
        if self.left:
            for bin in bin_list.candidates(self.rules):
                if self._newer_than is None or bin.created > self._newer_than:
                    self.offer(bin)
                    if not self.left:
                        return

    def offer(self, bin: Bin) -> None:
        """Put as many as fit into a bin that does not bar them."""
        self._fill_bin(bin)
        while self._parked and self.left and (floors := self.rules.spread_floors()) != self._floors:
            self._floors = floors
            for domain, bins in list(self._parked.items()):
                while bins and self.left and not self.rules.is_full(*domain):
                    self._fill_bin(bins.popleft())
                if not bins:
                    del self._parked[domain]

    def _fill_bin(self, bin: Bin) -> None:
        rules, left = self.rules, self.left
        while left:
            refusal = rules.crowded(bin)
            if refusal is not None:
                if refusal is Refusal.SKEW and (domain := rules.skewed(bin)):
                    self._parked.setdefault(domain, deque()).append(bin)
                return
            pod = left.popleft()
            self._packing_state.place(pod, rules.needs, bin)
            self.placed.append((pod, bin))


def _packing_order(pod: Pod) -> tuple[int, bool, int, int, int]:
    requests = dict(pod.needs_with_companion.requests)
    devices = sum(amount for name, amount in requests.items() if is_extended(name))
    # A pod with an affinity comes after those that it may be waiting for.
    return -pod.priority, bool(pod.needs.affinity), -devices, -requests.get(CPU, 0), -requests.get(MEMORY, 0)


def _nearest_miss(rules: Rules, bin_list: BinList) -> str:
    """What the roomiest few bins hold against the pod."""
    misses = [(refusal, bin) for bin in bin_list.bins[-8:] if not bin.gone and (refusal := rules.refusal(bin))]
    if not misses:
        return ""
    refusal, bin = max(reversed(misses), key=lambda miss: miss[0].value)
    return f" (on {bin.name} it {rules.explain(refusal, bin)})"
