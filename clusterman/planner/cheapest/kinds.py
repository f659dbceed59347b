"""Reducing thousands of offers to the few dozen kinds of node that could be the cheapest for some pods."""

import operator
from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct

from clusterman.core.resources import offered
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.prediction import PodClass
from clusterman.planner.fit.rules import Rules

Vector = tuple[int, ...]
_PLENTY = 20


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


def _admitted(offer: Offer, filters: dict[Hashable, Rules]) -> frozenset[Hashable]:
    return frozenset(key for key, rules in filters.items() if not any(map(rules.barred, offer.samples)))
