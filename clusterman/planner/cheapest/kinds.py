"""Reducing thousands of offers to the few dozen kinds of node that could be the cheapest for some pods."""

import math
import operator
from collections.abc import Hashable, Iterable, Mapping, Sequence

from msgspec import Struct, structs

from clusterman.core.resources import offered
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.prediction import PodClass
from clusterman.planner.fit.rules import Rules

Vector = tuple[int, ...]
_PLENTY = 20
_SAMPLING_LOSS = 0.3  # the share of a node that is lost, times the square root of the number of pods that it holds
_LOSS_PER_POD = 0.003  # as a share of a node's price, for each pod that replacing the node would evict
_SAME_SHAPE = 1.4  # as a ratio of memory for each cpu
_NEXT_SHAPE = 3.0
_MANY_PODS = 20


class NodeKind(Struct, eq=False):
    """Offers that differ in nothing that matters to these pods."""

    offers: list[Offer]
    price: float
    room: Vector
    zone: str | None  # None if it is not known, or no pod cares
    admits: frozenset[Hashable]  # the `node_kind` of each class that its labels and taints allow

    def holds(self, kind: PodClass, size: Vector) -> bool:
        return kind.rules.node_kind in self.admits and covers(self.room, size)


def covers(room: Vector, size: Vector) -> bool:
    return all(map(operator.ge, room, size))


def total(sizes: Iterable[Vector], dimensions: int) -> Vector:
    return tuple(map(sum, zip(*sizes, strict=True))) or (0,) * dimensions


def node_kinds(offers: Iterable[Offer], classes: Sequence[PodClass], names: Sequence[str]) -> list[NodeKind]:
    """Cheapest first. A kind is left out if another costs no more, has as much of everything and admits the same."""
    filters: dict[Hashable, Rules] = {kind.rules.node_kind: kind.rules for kind in classes if kind.picky}
    tolerant: dict[Hashable, Rules] = {kind.rules.node_kind: kind.rules for kind in classes if not kind.picky}
    zones_matter = any(kind.rules.wide_keys for kind in classes)
    by_taints: dict[Hashable, frozenset[Hashable]] = {}
    rooms: dict[int, Vector] = {}
    rivals: dict[Hashable, dict[Hashable, NodeKind]] = {}
    for offer in offers:
        template = offer.template
        if template.taints not in by_taints:
            by_taints[template.taints] = _admitted(offer, tolerant)
        admits = by_taints[template.taints] | _admitted(offer, filters) if filters else by_taints[template.taints]
        if not admits and classes:
            continue
        if id(template) not in rooms:
            rooms[id(template)] = tuple(max(offered(offer.samples[0].free, name), 0) for name in names)
        room, zone = rooms[id(template)], offer.zone if zones_matter else None
        # An offer that can run out, such as a reservation, does not make the others needless.
        scarce = offer if offer.most < _PLENTY else None
        alike = rivals.setdefault((admits, zone, template.weight, offer.offering and offer.group, scarce), {})
        alike.setdefault((offer.price, room), NodeKind([], offer.price, room, zone, admits)).offers.append(offer)

    kinds: list[NodeKind] = []
    for alike in rivals.values():
        best: list[NodeKind] = []
        for kind in sorted(alike.values(), key=lambda kind: (kind.price, [-amount for amount in kind.room])):
            if not any(covers(other.room, kind.room) for other in reversed(best)):
                best.append(kind)
        kinds += best
    return sorted(kinds, key=lambda kind: (kind.price, kind.room, kind.zone or "", kind.offers[0].group))


def for_any_order(
    kinds: list[NodeKind], pods: Mapping[PodClass, int], sizes: Mapping[PodClass, Vector]
) -> list[NodeKind]:
    """The kinds that suit pending pods in whatever order the scheduler takes them.

    Each new node fills up with a random sample of them. A mix of cpu-heavy and memory-heavy nodes would look cheap,
    and then strand cpu on one and memory on the other. So only the shape that best suits the mean pod is used. Where
    the pods are small, the shapes next to it are used too, because small pods later fill what is stranded.

    A small node counts for more, since its sample is further from the mean. So does one that would hold very many
    pods, since it takes too many evictions to replace when demand changes.
    """
    number = sum(pods.values())
    if len(pods) < 2 or not kinds:
        return kinds
    mean = [sum(sizes[kind][n] * count for kind, count in pods.items()) / number for n in range(3)]

    def capacity(kind: NodeKind) -> float:
        return min(room / size for room, size in zip(kind.room, mean, strict=False) if size)

    def held(kind: NodeKind) -> float:
        return max(min(number, capacity(kind)), 0.01)

    def loss(kind: NodeKind) -> float:
        return _SAMPLING_LOSS / math.sqrt(held(kind)) + _LOSS_PER_POD * held(kind)

    def shape(kind: NodeKind) -> float:
        return (kind.room[1] + 1) / (kind.room[0] + 1)

    kinds = [structs.replace(kind, price=kind.price * (1 + loss(kind))) for kind in kinds]
    best = shape(min(kinds, key=lambda kind: kind.price / held(kind)))
    ratio = _NEXT_SHAPE if max(map(capacity, kinds)) >= _MANY_PODS else _SAME_SHAPE
    alike = [kind for kind in kinds if 1 / ratio < shape(kind) / best < ratio]
    if others := [pod for pod in pods if not any(kind.holds(pod, sizes[pod]) for kind in alike)]:
        alike = [kind for kind in kinds if kind in alike or any(kind.holds(pod, sizes[pod]) for pod in others)]
    return sorted(alike, key=lambda kind: kind.price)


def _admitted(offer: Offer, filters: dict[Hashable, Rules]) -> frozenset[Hashable]:
    return frozenset(key for key, rules in filters.items() if not any(map(rules.barred, offer.samples)))
