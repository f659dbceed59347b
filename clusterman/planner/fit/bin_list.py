"""Searching bins in order of preference, so that a bin that is of no use is passed only once."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import Final

from clusterman.core.resources import Requests
from clusterman.core.selectors import HOSTNAME, Labels
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.ceilings import Ceilings
from clusterman.planner.fit.rules import Rules

_FEW_HOSTS: Final = 64
_FEW_BINS: Final = 32
_Skips = defaultdict[Hashable, dict[int, int]]


class BinList:
    """Bins in order of preference. More may be appended to `bins` at any time."""

    def __init__(self, bins: Iterable[Bin] = ()) -> None:
        self.bins = list(bins)
        self._ranks: list[int] | None = None  # for a part of a list: the bins' positions in the whole
        self._skips: defaultdict[Hashable, _Skips] = defaultdict(lambda: defaultdict(dict))
        self._ceilings: defaultdict[str, Ceilings] = defaultdict(Ceilings)  # by resource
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

    def skips(self, node_kind: Hashable) -> _Skips:
        """For classes of this kind, and by what else they ask for: jumps over the positions that are of no use."""
        return self._skips[node_kind]

    def next_with(self, requests: Requests, lacking: str, position: int) -> int:
        """The bin at this position has too little of one resource. Returns the next position that may have enough."""
        if len(self.bins) <= _FEW_BINS:
            return position + 1
        ceilings = self._ceilings[lacking]
        ceilings.lower(position, self.bins[position].free.get(lacking, 0))
        return ceilings.first(position + 1, dict(requests)[lacking])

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
        requests, skips = rules.needs.requests, bins.skips(rules.node_kind)
        self._filters = [(requests, skips[requests])]
        if len(bins.bins) > _FEW_BINS and (rough := _rounded_down(requests)) != requests:
            self._filters.insert(0, (rough, skips[rough]))
        self._occupied = None if (kind := rules.occupied_kind()) is None else skips[requests, kind]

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
            if size and (lacking := bin.lacks(size)):
                skips[position] = self._list.next_with(size, lacking, position)
            elif bin.gone or (size is None and rules.occupied(bin)) or (level == 0 and rules.barred(bin)):
                skips[position] = position + 1
            else:
                break
        while start != position:  # shorten the path for the next search
            skips[start], start = position, skips[start]
        return position


def _rounded_down(requests: Requests) -> Requests:
    """Smaller requests that many classes have in common. They matter where bins lack different resources in turn."""
    return tuple([(name, amount >> (spare := max(amount.bit_length() - 2, 0)) << spare) for name, amount in requests])
