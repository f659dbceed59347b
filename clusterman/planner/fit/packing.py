"""First-fit packing of classes of pods."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from clusterman.core.nodes import DRAIN_TAINT, Cluster
from clusterman.core.pods import Needs, Pod
from clusterman.core.resources import CPU, MEMORY, is_extended
from clusterman.core.selectors import Taint
from clusterman.planner.fit.bin_list import BinList, Cursor
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.rules import Rules, volumes_of
from clusterman.planner.fit.topology import Topology


class PackingState:
    """A cluster on which placements are tried out."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.topology = Topology(cluster)
        self._unplaced: set[Needs] = set()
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
        # What fitted nowhere for an earlier node is tried first, so that a node that cannot be emptied costs little.
        suspects = [pod for pod in pods if pod.needs in self._unplaced]
        if suspects and (obstacle := self._plainly_no_room(suspects[0], bin, bin_list)):
            return obstacle
        others = [pod for pod in pods if pod.needs not in self._unplaced] if suspects else pods
        site, placed = self.topology.drop_site(bin.name)
        # Evicted pods are placed while the node still exists, and to a spread constraint it is an empty domain.
        self.topology.add_site(Bin(bin.name, bin.group, bin.labels, (*bin.taints, Taint(DRAIN_TAINT)), bin.created))
        undo_log = self._undo_log = []
        bin.gone = bin.tentative = True
        obstacle = None
        for equals in (equals for part in (suspects, others) if part for equals in self.classes(part)):
            packing = Packing(self, equals)
            packing.rules.leaving = bin.labels
            packing.fill(bin_list)
            if packing.left:
                if not equals[0].needs.affinity:  # that one may be waiting for the others
                    self._unplaced.add(equals[0].needs)
                obstacle = _no_room(packing.left[0], packing.rules, bin_list, bin)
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

    def _plainly_no_room(self, pod: Pod, bin: Bin, bin_list: BinList) -> str | None:
        """Looks for one pod's place while the bin's other pods stay. That costs much less than taking them all out."""
        if any(spread.honours_taints for spread in pod.needs.spread):
            return None  # the drained node then stops being a domain, which can make room
        rules, obstacle = self.rules(pod), None
        self.topology.count_as_gone(pod, bin, gone=True)
        bin.gone = bin.tentative = True
        if not any(cursor.peek() for cursor in bin_list.cursors(rules)):
            obstacle = _no_room(pod, rules, bin_list, bin)
        bin.gone = bin.tentative = False
        self.topology.count_as_gone(pod, bin, gone=False)
        return obstacle


class Packing:
    """One class of pods on its way into bins."""

    def __init__(self, state: PackingState, pods: Sequence[Pod], newer_than: float | None = None) -> None:
        self._state, self._newer_than = state, newer_than
        self.rules = state.rules(pods[0])
        self.left = deque(pods)
        self.placed: list[tuple[Pod, Bin]] = []
        self._lists: list[BinList] = []
        self._cursors: list[list[Cursor]] = []
        self._occupied_kind = self.rules.occupied_kind()

    def fill(self, bins: BinList) -> None:
        """Place as many as fit. Lists given earlier keep their preference, as a spread may reopen their bins."""
        if self.left:
            self._lists.append(bins)
            self._cursors.append(bins.cursors(self.rules))
            self._resume()

    def put(self, pod: Pod, bin: Bin) -> None:
        """Place one of the waiting pods in this bin, if it fits there."""
        if self.rules.refusal(bin) is None and (self._newer_than is None or bin.created > self._newer_than):
            self.left.remove(pod)
            self._state.place(pod, self.rules.needs, bin)
            self.placed.append((pod, bin))

    def reconsider(self) -> None:
        """Go through the lists again, now that new bins may have raised the emptiest domain of a spread."""
        if self.rules.needs.spread:
            self.refill()

    def refill(self) -> None:
        """Go through the lists again, with the bins that have been added to them."""
        if self.left:
            self._cursors = [bins.cursors(self.rules) for bins in self._lists]
            self._resume()

    def _resume(self) -> None:
        rules = self.rules
        while self.left:
            if rules.needs.spread and (kind := rules.occupied_kind()) != self._occupied_kind:
                self._occupied_kind, self._cursors = kind, [bins.cursors(rules) for bins in self._lists]
            if (found := self._next_bin()) is None:
                return
            cursor, bin = found
            if self._newer_than is None or bin.created > self._newer_than:
                self.offer(bin)
            # A bin whose domain has filled up may take more later.
            if self.left and not (rules.wide_keys and rules.refuses_domain(bin.labels)):
                cursor.advance()

    def _next_bin(self) -> tuple[Cursor, Bin] | None:
        rules = self.rules
        for cursors in self._cursors:
            best: tuple[int, Cursor, Bin] | None = None
            for cursor in cursors:
                if rules.wide_keys and rules.refuses_domain(cursor.labels):
                    continue
                if (head := cursor.peek()) and (best is None or head[0] < best[0]):
                    best = head[0], cursor, head[1]
            if best:
                return best[1:]
        return None

    def offer(self, bin: Bin) -> None:
        """Put as many as fit into a bin that does not bar them."""
        while self.left and self.rules.crowded(bin) is None:
            pod = self.left.popleft()
            self._state.place(pod, self.rules.needs, bin)
            self.placed.append((pod, bin))


def _packing_order(pod: Pod) -> tuple[int, bool, int, int, int]:
    requests = dict(pod.needs_with_companion.requests)
    devices = sum(amount for name, amount in requests.items() if is_extended(name))
    # A pod with an affinity comes after those that it may be waiting for.
    return -pod.priority, bool(pod.needs.affinity), -devices, -requests.get(CPU, 0), -requests.get(MEMORY, 0)


def _no_room(pod: Pod, rules: Rules, bin_list: BinList, emptied: Bin) -> str:
    """The message also says why the pod does not fit on one of the emptiest nodes."""
    message = f"pod {pod.key} would fit on no other node"
    emptiest = (bin for bin in bin_list.bins[-8:] if not bin.gone and bin is not emptied)
    if misses := [(refusal, bin) for bin in emptiest if (refusal := rules.refusal(bin))]:
        refusal, bin = max(reversed(misses), key=lambda miss: miss[0].value)
        message += f" (on {bin.name} it {rules.explain(refusal, bin)})"
    return message
