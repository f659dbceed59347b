"""Where the default scheduler would put pods, one after another. It spreads them, and does not follow our packing.

The scores are those of kube-scheduler's default profile: LeastAllocated, BalancedAllocation, and the spread over
nodes and zones that a controller's pods get when they have no constraint of their own.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Final

from msgspec import Struct

from clusterman.core.nodes import Node
from clusterman.core.pods import Needs, Pod, Role
from clusterman.core.resources import CPU, MEMORY, PODS, Requests, is_extended
from clusterman.core.selectors import ZONE_LABELS, Labels
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.fit.rules import Rules

ZONE: Final = ZONE_LABELS[0]
_SPREAD_WEIGHT: Final = 200
_SPREAD_BASE: Final = 6  # the default maxSkew is 3 for nodes and 5 for zones, and each adds one less than that
_NOISE: Final = 3.0  # in points of score. The scheduler rounds its scores, and breaks ties at random
_BYTES_PER_MILLICORE: Final = 10 * 2**20  # about the memory that costs as much
_WORK_PER_POD: Final = 8  # placing a pod and undoing that, in units of one node scored


def bulk_of(cpu: float, memory: float) -> float:
    """Millicores and bytes as one size."""
    return cpu + memory / _BYTES_PER_MILLICORE


class PodClass:
    """Pods of one controller that no constraint can tell apart."""

    def __init__(self, pod: Pod, rules: Rules) -> None:
        self.rules, self.requests = rules, dict(rules.needs.requests)
        needs = rules.needs
        self.cpu, self.memory = self.requests.get(CPU, 0), self.requests.get(MEMORY, 0)
        self.picky = any(rules.node_kind[:2]) or bool(rules.node_kind[3]) or needs.node_affinity is not None
        self.only_size_matters = self.requests.keys() <= {CPU, MEMORY, PODS} and not (
            rules.involves_neighbours or needs.ports or needs.claims
        )
        self.spreads_over_zones = any(spread.topology_key in ZONE_LABELS for spread in needs.spread)
        spreads = pod.owner and pod.role is Role.SERVICE and not needs.spread
        self.siblings = (pod.namespace, pod.owner) if spreads else None
        devices = sum(amount for name, amount in needs.requests if is_extended(name))
        # Those that can use few nodes go first, while there is most room, and then the largest.
        # A pod with an affinity follows those that it may need.
        terms = [needs.node_selector, *(term.labels for term in needs.node_affinity or ())]
        one_zone = pod.claims or any(each.key in ZONE_LABELS for term in terms for each in term)
        anywhere = not (one_zone or rules.wide_keys or rules.keeps_replicas_apart)
        self.order = (bool(needs.affinity), -devices, anywhere, -bulk_of(self.cpu, self.memory))


class Mover(Struct, eq=False, gc=False):
    """A pod that needs a node: a pending one, or one that would be evicted from `origin`."""

    turn: int
    pod: Pod
    kind: PodClass
    origin: Node | None


class Forecast(Struct):
    placed: dict[Bin, list[Mover]]
    # Each pod that found no node, with the zones that its constraints ruled out at that moment.
    left: list[tuple[Mover, frozenset[str]]]


Rounds = Sequence[Sequence[Mover]]


class _Run(Struct):
    bins: list[Bin]
    variant: int
    forecast: Forecast
    # For each controller: its pods by zone, and how their number has changed on each node.
    moved: dict[tuple[str, str] | None, tuple[dict[str, int], dict[str, int]]] = {}
    # What must be undone at the end.
    taken: list[tuple[Bin, Needs, dict[str, int] | None]] = []
    lifted: list[Mover] = []


class Prediction:
    """Each run leaves the packing state and the bins as it found them."""

    def __init__(self, state: PackingState, zones: Mapping[str, Labels]) -> None:
        """`zones` has the labels of a new node in each zone where one could launch."""
        self._state, self._zones = state, zones
        self.work = 0  # in units of one node scored for one pod

    def movers(self, pods: Sequence[Pod], origins: Mapping[str, Node]) -> list[Mover]:
        """In the order in which they should be evicted. `origins` has the nodes of running pods, by uid."""
        classes = self._state.classes(pods, lambda pod: pod.owner)
        kinds = [(PodClass(equals[0], self._state.rules(equals[0])), equals) for equals in classes]
        kinds.sort(key=lambda entry: entry[0].order)
        turns = itertools.count()
        return [Mover(next(turns), pod, kind, origins.get(pod.uid)) for kind, equals in kinds for pod in equals]

    def run(
        self, movers: Iterable[Mover], old: Sequence[Bin], new: Sequence[Bin] = (), variant: int = 0, first: Rounds = ()
    ) -> Forecast:
        """`new` bins are not yet part of the cluster. A `variant` above 0 adds the chance that a real run has.

        The `first` pods leave `old` bins, a round at a time, before any other pod moves.
        """
        topology, run = self._state.topology, _Run([*old, *new], variant, Forecast({}, []))
        named, vacated = {bin.name: bin for bin in old} if first else {}, list[tuple[Bin, Requests]]()
        for bin in new:
            topology.add_site(bin)
        for pods in first:
            rooms = [(named[mover.origin.name], mover.kind.rules.needs.requests) for mover in pods if mover.origin]
            for bin, requests in rooms:
                bin.charge(requests, None, 1)
            vacated += rooms
            self._place(pods, run)
        self._place(movers, run)
        for bin, needs, numa_zone in reversed(run.taken):
            bin.give_back(needs, numa_zone)
            topology.unplace(bin)
        for bin, requests in vacated:
            bin.charge(requests, None, -1)
        for mover in run.lifted:
            topology.count_as_gone(mover.pod, mover.origin, gone=False)
        for bin in new:
            topology.drop_site(bin.name)
        return run.forecast

    def _place(self, movers: Iterable[Mover], run: _Run) -> None:
        for kind, equals in itertools.groupby(movers, lambda mover: mover.kind):
            self._place_class(kind, list(equals), run)

    def _place_class(self, kind: PodClass, movers: list[Mover], run: _Run) -> None:
        bins, variant, forecast = run.bins, run.variant, run.forecast
        topology, rules, cpu, memory = self._state.topology, kind.rules, kind.cpu, kind.memory
        scores = {
            bin: _score(bin, cpu, memory)
            for bin in bins
            if (free := bin.free).get(CPU, 0) >= cpu
            and free.get(MEMORY, 0) >= memory
            and free.get(PODS, 0) > 0
            and not ((kind.picky or bin.taints) and rules.barred(bin))
        }
        hosts, zones = self._siblings.get(kind.siblings, ({}, {})) if kind.siblings else ({}, {})
        zones, added = run.moved.get(kind.siblings) or (dict(zones), {})
        if kind.siblings:
            run.moved[kind.siblings] = zones, added
        self.work += len(bins) // 3 + len(movers) * (len(scores) + _WORK_PER_POD)

        def lift(mover: Mover) -> None:
            if mover.origin:
                topology.count_as_gone(mover.pod, mover.origin, gone=True)
                run.lifted.append(mover)
                zone = mover.origin.labels.get(ZONE, "")
                zones[zone] = zones.get(zone, 1) - 1
                added[mover.origin.name] = added.get(mover.origin.name, 0) - 1

        # Replicas are evicted one by one, but a slow scheduler sees several leave before it places any.
        together = variant % 2 == 1
        for mover in movers if together else ():
            lift(mover)
        for mover in movers:
            if not together:
                lift(mover)
            rules.leaving = mover.origin.labels if mover.origin else None
            feasible = scores
            if not kind.only_size_matters or rules.needs.guaranteed:
                feasible = {bin: score for bin, score in scores.items() if not rules.crowded(bin)}
            if not feasible:
                refused = (zone for zone, labels in self._zones.items() if rules.refuses_domain(labels))
                forecast.left.append((mover, frozenset(refused if rules.wide_keys else ())))
                continue
            if len(feasible) > 1 and kind.siblings and any(zones.values()):
                feasible = _with_spread(feasible, hosts, added, zones)
            if variant:
                home = mover.origin and mover.origin.name  # the worst luck is to be put back there
                feasible = {
                    bin: score + (_NOISE if bin.name == home else _noise(variant, mover.turn, n))
                    for n, (bin, score) in enumerate(feasible.items())
                }
            bin = max(feasible, key=feasible.__getitem__)
            run.taken.append((bin, rules.needs, bin.take(mover.pod, rules.needs)))
            topology.place(mover.pod, bin)
            forecast.placed.setdefault(bin, []).append(mover)
            zone = bin.labels.get(ZONE, "")
            added[bin.name], zones[zone] = added.get(bin.name, 0) + 1, zones.get(zone, 0) + 1
            if bin.lacks(rules.needs.requests):
                del scores[bin]
            else:
                scores[bin] = _score(bin, cpu, memory)

    @cached_property
    def _siblings(self) -> dict[tuple[str, str], tuple[dict[str, int], dict[str, int]]]:
        """Each controller's running pods, by node and by zone."""
        found: dict[tuple[str, str], tuple[dict[str, int], dict[str, int]]] = {}
        for node in self._state.cluster.nodes:
            name, zone = node.name, node.labels.get(ZONE, "")
            for pod in node.load.tasks:
                if not pod.terminating:
                    hosts, zones = found.get(key := (pod.namespace, pod.owner)) or found.setdefault(key, ({}, {}))
                    hosts[name], zones[zone] = hosts.get(name, 0) + 1, zones.get(zone, 0) + 1
        return found


def _score(bin: Bin, cpu: int, memory: int) -> float:
    free, allocatable = bin.free, bin.allocatable
    cpu_left = (free.get(CPU, 0) - cpu) / (allocatable.get(CPU) or 1)
    memory_left = (free.get(MEMORY, 0) - memory) / (allocatable.get(MEMORY) or 1)
    # LeastAllocated is the mean of the two shares, and BalancedAllocation loses half their difference.
    return 100 * min(cpu_left, memory_left)


def _with_spread(
    scores: Mapping[Bin, float], hosts: Mapping[str, int], added: Mapping[str, int], zones: Mapping[str, int]
) -> dict[Bin, float]:
    zone_of = [bin.labels.get(ZONE, "") for bin in scores]
    per_host, per_zone = math.log(len(scores) + 2), math.log(len(set(zone_of)) + 2)
    crowding = [
        round((hosts.get(bin.name, 0) + added.get(bin.name, 0)) * per_host + zones.get(zone, 0) * per_zone)
        for bin, zone in zip(scores, zone_of, strict=True)
    ]
    scale = _SPREAD_WEIGHT / (max(crowding) + _SPREAD_BASE)
    return {bin: score - scale * crowd for (bin, score), crowd in zip(scores.items(), crowding, strict=True)}


def _noise(variant: int, turn: int, position: int) -> float:
    """Looks random, and is the same in every replay."""
    return (variant * 7919 + turn * 104_729 + position * 1_299_709) ** 2 % 1009 / 1009 * _NOISE
