"""A first answer from totals alone, as if pods could be split between nodes. The search then corrects it."""

from collections import Counter
from collections.abc import Iterable
from typing import Final

from clusterman.core.resources import offered
from clusterman.planner.cheapest.kinds import total
from clusterman.planner.cheapest.problem import Move, Problem
from clusterman.planner.cheapest.solver import Row, minimise
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.prediction import ZONE, Mover, PodClass

_MOST_SETS: Final = 12
_MOST_NEW: Final = 100_000
_PENDING: Final = -1

# The pods that can use the same new nodes: those kinds, as bits, and the zone that the pods are tied to.
_Users = tuple[int, str | None]


class Totals:
    """For each set of pods, the nodes that the set can use must have room for it and for every choosier set."""

    def __init__(self, problem: Problem, first: tuple[Mover, ...] = ()) -> None:
        """`first` are the pods that every move evicts, even from nodes that stay."""
        self._problem, self._dimensions, self._first = problem, len(problem.names), first
        self._masks = {
            kind: sum(1 << n for n, node in enumerate(problem.kinds) if node.holds(kind, size))
            for kind, size in problem.sizes.items()
        }
        self._zones = sorted({kind.zone for kind in problem.kinds if kind.zone})
        self._in_zone = {
            zone: sum(1 << n for n, kind in enumerate(problem.kinds) if kind.zone == zone) for zone in self._zones
        }
        # By set, and then by the candidate that the pods are on.
        self._demand: dict[_Users, dict[int, list[float]]] = {}
        self._classes: dict[_Users, set[PodClass]] = {}
        self._count(_PENDING, [*problem.pending, *first])
        for position, candidate in enumerate(problem.candidates):
            self._count(position, (mover for mover in candidate.movers if mover not in first))
        with problem.without(first):
            self._rows = self._room_rows()

    def mask(self, kind: PodClass, refused_zones: Iterable[str] = ()) -> int:
        """The kinds of node that could hold such a pod, as bits."""
        mask = self._masks[kind]
        for zone in refused_zones:
            mask &= ~self._in_zone.get(zone, 0)
        return mask

    def solve(self, fill: float) -> Move | None:
        """The best move in which new nodes are filled to this share at most."""
        problem, first = self._problem, len(self._problem.candidates)
        rows: list[Row] = [
            ({n: amount * fill if n >= first else amount for n, amount in row.items()}, most)
            for row, most in self._rows
        ]
        for limit in problem.limits:
            amounts = [*map(limit.removed, problem.candidates), *(limit.added(k.offers[0]) for k in problem.kinds)]
            rows.append((dict(enumerate(amounts)), limit.most))
        rows += self._one_a_node_rows()
        costs = [-each.worth for each in problem.candidates]
        costs += [kind.price * (1 + problem.overlap) + 1e-6 for kind in problem.kinds]
        most = [1] * first + [min(sum(offer.most for offer in kind.offers), _MOST_NEW) for kind in problem.kinds]
        if not costs or (found := minimise(costs, most, rows)) is None:
            return None
        added = (kind for kind, number in enumerate(found[first:]) for _ in range(number))
        return Move(tuple(position for position in range(first) if found[position]), tuple(added), self._first)

    def _count(self, source: int, movers: Iterable[Mover]) -> None:
        for mover in movers:
            kind, zones = mover.kind, list[str | None]([None])
            if ZONE in kind.rules.wide_keys and mover.origin:
                zones = [mover.origin.labels.get(ZONE)]
            elif ZONE in kind.rules.wide_keys and kind.rules.needs.spread:
                zones = [zone for zone in self._zones if self._masks[kind] & self._in_zone[zone]] or zones
            for zone in zones:
                users = (self._masks[kind] & self._in_zone.get(zone or "", -1), zone)
                self._classes.setdefault(users, set()).add(kind)
                amounts = self._demand.setdefault(users, {}).setdefault(source, [0.0] * self._dimensions)
                for n, amount in enumerate(self._problem.sizes[kind]):
                    amounts[n] += amount / len(zones)

    def _room_rows(self) -> list[Row]:
        problem, first = self._problem, len(self._problem.candidates)
        largest = sorted(self._demand, key=lambda users: -sum(each[0] for each in self._demand[users].values()))
        whole = [(-1, None), *((bits, zone) for zone, bits in self._in_zone.items())]
        # Few pods may need a device, but nothing else makes the solver buy it.
        rare = [users for users in largest if not users[0] & 1 and users[0].bit_count() * 4 < len(problem.kinds)]
        rows: list[Row] = []
        for mask, zone in dict.fromkeys([*whole, *largest[:_MOST_SETS], *rare[:_MOST_SETS]]):
            inside = [users for users in self._demand if not users[0] & ~mask and zone in (None, users[1])]
            if not inside:
                continue
            classes = [kind for kind in problem.classes if any(kind in self._classes[users] for users in inside)]
            usable = _Usable(problem, classes, zone)
            staying = total(map(usable, problem.staying), self._dimensions)
            kept = [usable(candidate.bin) for candidate in problem.candidates]
            for n in range(self._dimensions):
                asked: dict[int, float] = {}
                for users in inside:
                    for source, amounts in self._demand[users].items():
                        asked[source] = asked.get(source, 0) + amounts[n]
                if not (everything := sum(asked.values())):
                    continue
                row = {position: asked.get(position, 0) + room[n] for position, room in enumerate(kept)}
                for k, kind in enumerate(problem.kinds):
                    if mask >> k & 1:
                        row[first + k] = -min(kind.room[n], 2 * everything)
                rows.append((row, staying[n] + sum(room[n] for room in kept) - asked.get(_PENDING, 0)))
        return rows

    def _one_a_node_rows(self) -> list[Row]:
        """Pending replicas that keep apart need a node each."""
        problem, needed = self._problem, dict[int, int]()
        for kind, number in Counter(mover.kind for mover in problem.pending).items():
            if kind.rules.keeps_replicas_apart:
                needed[self._masks[kind]] = max(needed.get(self._masks[kind], 0), number)
        first = len(problem.candidates)
        return [
            ({first + k: -1.0 for k in range(len(problem.kinds)) if mask >> k & 1}, -number)
            for mask, number in needed.items()
        ]


class _Usable:
    """A guess at how much of a node's free room some pods could really use."""

    def __init__(self, problem: Problem, classes: list[PodClass], zone: str | None) -> None:
        self._names, self._zone = problem.names, zone
        sizes = sorted(problem.sizes[kind] for kind in classes)
        self._typical = sizes[len(sizes) // 2]
        self._mix = total(sizes, len(problem.names))
        self._filters = list({kind.rules.node_kind: kind.rules for kind in classes}.values())

    def __call__(self, bin: Bin) -> tuple[int, ...]:
        elsewhere = self._zone is not None and bin.labels.get(ZONE) != self._zone
        if elsewhere or all(rules.barred(bin) for rules in self._filters):
            return (0,) * len(self._names)
        # About half a pod is lost at the top of each node, and memory is of no use without cpu.
        free = [
            max(offered(bin.free, name) - size // 2, 0) for name, size in zip(self._names, self._typical, strict=True)
        ]
        times = min((free[n] / self._mix[n] for n in (0, 1, 2) if self._mix[n]), default=0)
        return tuple(int(min(amount, 1.5 * times * self._mix[n])) if n < 2 else amount for n, amount in enumerate(free))
