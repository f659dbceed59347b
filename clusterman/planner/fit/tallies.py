"""Counts of matching pods by topology domain."""

from typing import TypeVar

from clusterman.core.nodes import Node
from clusterman.core.pods import Needs, PodTerm
from clusterman.core.selectors import Labels, matches, untolerated
from clusterman.planner.fit.bins import Bin

Site = Node | Bin
_Key = TypeVar("_Key")


def selects(needs: Needs, name: str, labels: Labels) -> bool:
    """Whether a pod's node selector and required node affinity admit a node."""
    return matches(needs.node_selector, labels) and (
        needs.node_affinity is None or any(term.admits(name, labels) for term in needs.node_affinity)
    )


class Domains:
    """The domains that a spread constraint balances over: those with a node that the pod could use."""

    def __init__(self, key: str, all_keys: frozenset[str], admitting: Needs, honours_taints: bool) -> None:
        self._key, self._all_keys, self._admitting, self._honours_taints = key, all_keys, admitting, honours_taints
        self.sites: set[str] = set()
        self.nodes: dict[str, int] = {}

    def _includes(self, site: Site) -> bool:
        return (
            self._all_keys <= site.labels.keys()
            and selects(self._admitting, site.name, site.labels)
            and not (self._honours_taints and untolerated(site.taints, self._admitting.tolerations))
        )

    def count(self, site: Site, change: int) -> None:
        if self._includes(site):
            (self.sites.add if change > 0 else self.sites.discard)(site.name)
            _bump(self.nodes, site.labels[self._key], change)


class Tally:
    """How many pods that match all of some terms are in each domain."""

    def __init__(self, key: str, terms: tuple[PodTerm, ...], domains: Domains | None = None) -> None:
        self.key, self.terms, self.domains = key, terms, domains
        self.pods: dict[str, int] = {}
        self._sizes: dict[int, int] = {}  # how many domains have each number of pods; only for a spread

    def count(self, domain: str, change: int) -> None:
        before = _bump(self.pods, domain, change)
        if self.domains is None:
            return
        if before:
            _bump(self._sizes, before, -1)
        if before + change:
            _bump(self._sizes, before + change, 1)

    def fewest(self, min_domains: int) -> int:
        known = len(self.domains.nodes) if self.domains else 0
        return 0 if known < min_domains or len(self.pods) < known else min(self._sizes, default=0)


def _bump(counts: dict[_Key, int], key: _Key, change: int) -> int:
    """Returns the count before the change. Counts of zero are not kept."""
    before = counts.get(key, 0)
    if before + change:
        counts[key] = before + change
    else:
        del counts[key]
    return before
