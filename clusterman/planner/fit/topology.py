"""Constraints between pods: affinity, anti-affinity and spread.

Each is answered from a tally of matching pods by topology domain. A tally is built when a pod first needs it and
then kept up to date, so a cluster that uses none of these pays nothing for them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Needs, Pod, PodTerm, Spread
from clusterman.core.selectors import Labels, SelectorIndex, anchor, matches, untolerated
from clusterman.planner.fit.bins import Bin

Site = Node | Bin


def selects(needs: Needs, name: str, labels: Labels) -> bool:
    """Whether a pod's node selector and required node affinity admit a node."""
    return matches(needs.node_selector, labels) and (
        needs.node_affinity is None or any(term.admits(name, labels) for term in needs.node_affinity)
    )


class Domains:
    """The domains that a spread constraint balances over: those with a node that the pod could use."""

    def __init__(self, key: str, all_keys: frozenset[str], admitting: Needs, honours_taints: bool) -> None:
        self._key, self._all_keys, self._admitting, self._honours_taints = key, all_keys, admitting, honours_taints
        self.nodes: Counter[str] = Counter()

    def includes(self, site: Site) -> bool:
        return (
            self._all_keys <= site.labels.keys()
            and selects(self._admitting, site.name, site.labels)
            and not (self._honours_taints and untolerated(site.taints, self._admitting.tolerations))
        )

    def count(self, site: Site, change: int) -> None:
        if self.includes(site):
            _bump(self.nodes, site.labels[self._key], change)


class Tally:
    """How many pods that match all of some terms are in each domain."""

    def __init__(self, key: str, terms: tuple[PodTerm, ...], domains: Domains | None = None) -> None:
        self.key, self.terms, self.domains = key, terms, domains
        self.pods: Counter[str] = Counter()
        self._sizes: Counter[int] = Counter()

    def count(self, domain: str, change: int) -> None:
        before = self.pods[domain]
        _bump(self.pods, domain, change)
        if before:
            _bump(self._sizes, before, -1)
        if before + change:
            _bump(self._sizes, before + change, 1)

    def fewest(self, min_domains: int) -> int:
        known = len(self.domains.nodes) if self.domains else 0
        return 0 if known < min_domains or len(self.pods) < known else min(self._sizes, default=0)


def _bump(counter: "Counter[str] | Counter[int]", key: "str | int", change: int) -> None:
    counts: dict[str | int, int] = counter  # type: ignore[assignment]
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]


class Topology:
    """Where every pod of the cluster is, or is planned to be."""

    def __init__(self, cluster: Cluster) -> None:
        self._namespaces: Mapping[str, Labels] = cluster.namespaces
        self._sites: dict[str, Site] = {node.name: node for node in cluster.nodes}
        self._placed: dict[str, list[Pod]] = {}
        self._by_label: dict[str, dict[str, dict[tuple[int, str], Pod]]] = {}
        self._tallies: dict[object, Tally] = {}
        self._tally_list: list[Tally] = []
        self._tally_index = SelectorIndex()
        self._domains: dict[object, Domains] = {}
        self._repelling: dict[PodTerm, Tally] = {}
        self._repelling_list: list[Tally] = []
        self._repelling_index = SelectorIndex()
        for node in cluster.nodes:
            for pod in node.load.repellers:
                self._repel(pod, node, 1)

    def label_keys(self, pods: Iterable[Pod]) -> set[str]:
        """The labels by which these pods could be told apart."""
        selectors = [term.selector for term in self._repelling]
        for needs in {pod.needs for pod in pods}:
            selectors += [term.selector for term in needs.affinity + needs.anti_affinity]
            selectors += [spread.selector for spread in needs.spread]
        return {requirement.key for selector in selectors for requirement in selector}

    def add_site(self, site: Site, placed: Iterable[Pod] = ()) -> None:
        self._sites[site.name] = site
        self._placed[site.name] = list(placed)
        self._count_site(site, 1)

    def drop_site(self, name: str) -> tuple[Site, list[Pod]]:
        """Take a node and its pods out of the cluster. Returns what `add_site` needs to put them back."""
        self._count_site(self._sites[name], -1)
        return self._sites.pop(name), self._placed.pop(name, [])

    def place(self, pod: Pod, site: Site) -> None:
        self._placed.setdefault(site.name, []).append(pod)
        self._count_pod(pod, self._sites[site.name], 1)

    def unplace(self, site: Site) -> None:
        self._count_pod(self._placed[site.name].pop(), self._sites[site.name], -1)

    def describes(self, term: PodTerm, pod: Pod) -> bool:
        if pod.namespace not in term.namespaces:
            if term.namespace_selector is None:
                return False
            labels = self._namespaces.get(pod.namespace) or {"kubernetes.io/metadata.name": pod.namespace}
            if not matches(term.namespace_selector, labels):
                return False
        return matches(term.selector, pod.labels)

    def repelling(self, pod: Pod) -> list[Tally]:
        """Tallies of the pods whose anti-affinity this pod would violate."""
        tallies = (self._repelling_list[position] for position in self._repelling_index.candidates(pod.labels))
        return [tally for tally in tallies if self.describes(tally.terms[0], pod)]

    def tally(self, key: str, terms: tuple[PodTerm, ...], domains: Domains | None = None) -> Tally:
        tally = self._tallies.get((key, terms, domains))
        if tally is None:
            tally = self._tallies[key, terms, domains] = Tally(key, terms, domains)
            self._tally_index.add(terms[0].selector, len(self._tally_list))
            self._tally_list.append(tally)
            for pod, site in self._possible_matches(terms[0]):
                self._count_in(tally, pod, site, 1)
        return tally

    def spread_tally(self, spread: Spread, pod: Pod) -> Tally:
        needs = pod.needs
        admitting = Needs(
            node_selector=needs.node_selector if spread.honours_affinity else (),
            node_affinity=needs.node_affinity if spread.honours_affinity else None,
            tolerations=needs.tolerations if spread.honours_taints else (),
        )
        keys = frozenset(constraint.topology_key for constraint in needs.spread)
        identity = (spread.topology_key, keys, admitting, spread.honours_taints)
        domains = self._domains.get(identity)
        if domains is None:
            domains = self._domains[identity] = Domains(*identity)
            for site in self._sites.values():
                domains.count(site, 1)
        # The scheduler counts no pods for an empty selector.
        term = PodTerm(spread.topology_key, spread.selector, (pod.namespace,) if spread.selector else ())
        return self.tally(spread.topology_key, (term,), domains)

    def _pods_at(self, site: Site) -> Iterable[Pod]:
        placed = self._placed.get(site.name)
        return (*site.pods, *placed) if placed else site.pods

    def _possible_matches(self, term: PodTerm) -> Iterator[tuple[Pod, Site]]:
        requirement = anchor(term.selector)
        if requirement is None:
            yield from ((pod, site) for site in self._sites.values() for pod in self._pods_at(site))
            return
        key = requirement.key
        index = self._by_label.get(key)
        if index is None:
            index = self._by_label[key] = {}
            for name, site in self._sites.items():
                for pod in self._pods_at(site):
                    value = pod.labels.get(key)
                    if value is not None:
                        index.setdefault(value, {})[id(pod), name] = pod
        for value in set(requirement.values):
            yield from ((pod, self._sites[name]) for (_, name), pod in index.get(value, {}).items())

    def _count_site(self, site: Site, change: int) -> None:
        for domains in self._domains.values():
            domains.count(site, change)
        for pod in self._pods_at(site):
            self._count_pod(pod, site, change)

    def _count_pod(self, pod: Pod, site: Site, change: int) -> None:
        if pod.needs.anti_affinity:
            self._repel(pod, site, change)
        if not self._tally_list:
            return
        for key, index in self._by_label.items():
            value = pod.labels.get(key)
            if value is not None and change > 0:
                index.setdefault(value, {})[id(pod), site.name] = pod
            elif value is not None:
                del index[value][id(pod), site.name]
        for position in self._tally_index.candidates(pod.labels):
            self._count_in(self._tally_list[position], pod, site, change)

    def _count_in(self, tally: Tally, pod: Pod, site: Site, change: int) -> None:
        domain = site.labels.get(tally.key)
        if domain is None or not all(self.describes(term, pod) for term in tally.terms):
            return
        if tally.domains is None or (not pod.terminating and tally.domains.includes(site)):
            tally.count(domain, change)

    def _repel(self, pod: Pod, site: Site, change: int) -> None:
        for term in pod.needs.anti_affinity:
            tally = self._repelling.get(term)
            if tally is None:
                tally = self._repelling[term] = Tally(term.topology_key, (term,))
                self._repelling_index.add(term.selector, len(self._repelling_list))
                self._repelling_list.append(tally)
            domain = site.labels.get(term.topology_key)
            if domain is not None:
                tally.count(domain, change)
