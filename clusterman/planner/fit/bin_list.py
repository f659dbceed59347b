"""Searching bins in order of preference, so that a bin that is of no use is passed only once."""

import functools
from collections.abc import Collection, Hashable, Iterable
from typing import Final

from clusterman.core.resources import Requests
from clusterman.core.selectors import HOSTNAME, Labels
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.rules import Rules

_FEW_HOSTS: Final = 64
_FEW_BINS: Final = 32


class BinList:
    """Bins in order of preference. More may be appended to `bins` at any time."""

    def __init__(self, bins: Iterable[Bin] = ()) -> None:
        self.bins = list(bins)
        self._ranks: list[int] | None = None  # for a part of a list: the bins' positions in the whole
        self._skips: dict[Hashable, dict[int, int]] = {}
        self._parts: dict[tuple[str, ...], tuple[int, dict[tuple[str | None, ...], BinList]]] = {}

    def cursors(self, rules: Rules) -> list["Cursor"]:
        """One for each topology domain that the class cares about, so that a whole domain is skipped at once."""
        if not self.bins:
            return []
        hosts = rules.required_hosts() if rules.involves_neighbours else None
        if hosts is not None and len(hosts) <= _FEW_HOSTS:
            return [Cursor(part, rules) for part in self._on_hosts(hosts)]
        return [Cursor(part, rules) for part in (self._split(rules.wide_keys).values() if rules.wide_keys else [self])]

    def rank(self, position: int) -> int:
        return position if self._ranks is None else self._ranks[position]

    def skips(self, kind: Hashable) -> dict[int, int]:
        """Jumps over the positions that are of no use to classes of this kind."""
        return self._skips.setdefault(kind, {})

    def _on_hosts(self, hosts: Collection[str]) -> list["BinList"]:
        parts = self._split((HOSTNAME,))
        return [parts[host,] for host in hosts if (host,) in parts]

    def _split(self, keys: tuple[str, ...]) -> dict[tuple[str | None, ...], "BinList"]:
        done, parts = self._parts.get(keys, (0, {}))
        for position in range(done, len(self.bins)):
            bin = self.bins[position]
            values = tuple(map(bin.labels.get, keys))
            part = parts.get(values) or parts.setdefault(values, BinList())
            part.bins.append(bin)
            part._ranks = part._ranks or []
            part._ranks.append(position)
        self._parts[keys] = len(self.bins), parts
        return parts


class Cursor:
    """One class's way through a list. What it learns about a bin is shared with similar classes."""

    def __init__(self, bins: BinList, rules: Rules) -> None:
        self._list, self._position = bins, 0
        self.labels: Labels = bins.bins[0].labels
        self._rules = rules
        # From the filter that most classes share to the one that fewest do.
        sizes = _coarse_to_fine(rules.needs.requests) if len(bins.bins) > _FEW_BINS else (rules.needs.requests,)
        self._filters = [(size, bins.skips((size, rules.node_kind))) for size in sizes]
        self._occupied = None if (kind := rules.occupied_kind()) is None else bins.skips((rules.kind, kind))

    def peek(self) -> tuple[int, Bin] | None:
        """The next bin that may take a pod, and its rank."""
        bins = self._list.bins
        while (position := self._first(len(self._filters) - (self._occupied is None), self._position)) < len(bins):
            self._position, bin = position, bins[position]
            if not (bin.tentative and (bin.gone or self._rules.barred(bin))):
                return self._list.rank(position), bin
            self._position += 1
        self._position = position
        return None

    def advance(self) -> None:
        self._position += 1

    def _first(self, level: int, start: int) -> int:
        """The first position from `start` that passes the filters up to this level. A tentative bin passes all."""
        size, skips = self._filters[level] if level < len(self._filters) else (None, self._occupied)
        assert skips is not None
        bins, rules, position = self._list.bins, self._rules, start
        while True:
            while position in skips:
                position = skips[position]
            if level and (found := self._first(level - 1, position)) != position:
                skips[position] = found
                position = found
                if position in skips:
                    continue
            if position >= len(bins) or (bin := bins[position]).tentative:
                break
            refused = rules.occupied(bin) if size is None else bin.lacks(size)
            if not (refused or bin.gone or (level == 0 and rules.barred(bin))):
                break
            skips[position] = position + 1
        while start != position:  # shorten the path for the next search
            skips[start], start = position, skips[start]
        return position


@functools.lru_cache(maxsize=256)
def _coarse_to_fine(requests: Requests) -> tuple[Requests, ...]:
    """Smaller, rounder requests that many classes have in common, and then the real ones."""
    rough = tuple((name, _round_down(amount, 2)) for name, amount in requests)
    finer = tuple((name, _round_down(amount, 5)) for name, amount in requests[:1])
    return tuple(dict.fromkeys((rough[:1], rough, finer + rough[1:], requests)))


def _round_down(amount: int, bits: int) -> int:
    spare_bits = max(amount.bit_length() - bits, 0)
    return amount >> spare_bits << spare_bits
