"""Constraints between pods: affinity, anti-affinity and spread.

Each is answered from a tally of matching pods by topology domain. A tally is built when a pod first needs it and
then kept up to date, so a cluster that uses none of these pays nothing for them.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from clusterman.core.nodes import Cluster
from clusterman.core.pods import Needs, Pod, PodTerm, Spread
from clusterman.core.selectors import Labels, matches
from clusterman.planner.fit.census import Census, Places, census_of
from clusterman.planner.fit.indexes import ByLabels, LabelIndex, SelectorIndex
from clusterman.planner.fit.tallies import Domains, Site, Tally


class _Replicas:
    """Pods with the same namespace and labels. No selector can tell them apart, so each is tried on them once."""

    __slots__ = ("example", "sites", "tallies")

    def __init__(self, example: Pod, sites: Places) -> None:
        self.example = example
        self.sites = sites
        self.tallies: list[Tally] = []


class Topology:
    """Where every pod of the cluster is, or is planned to be."""

    def __init__(self, cluster: Cluster) -> None:
        self._namespaces: Mapping[str, Labels] = cluster.namespaces
        self._sites: dict[str, Site] = {node.name: node for node in cluster.nodes}
        self._nodes = cluster.nodes
        self._placed: dict[str, list[Pod]] = {}
        self._domains: dict[object, Domains] = {}
        self._tallies: dict[object, Tally] = {}
        self._tally_index = SelectorIndex[Tally]()
        self._replicas = ByLabels(self._new_replicas)  # each when it is first needed
        self._replica_index = LabelIndex[_Replicas]()  # those that the census does not have
        self._repelling: dict[PodTerm, Tally] = {}
        self._repelling_index = SelectorIndex[Tally]()
        self._repelling_keys: set[str] = set()
        for node in cluster.nodes:
            for pod in node.load.repellers:
                self._repel(pod, node, 1)

    def label_keys(self, pods: Sequence[Pod]) -> set[str]:
        """The label keys that a constraint could use to tell these pods apart."""
        keys = {key for pod in pods for key in pod.labels if key in self._repelling_keys}
        for needs in {pod.needs for pod in pods}:
            for constraint in needs.affinity + needs.anti_affinity + needs.spread:
                keys.update(requirement.key for requirement in constraint.selector)
        return keys

    def add_site(self, site: Site, placed: Iterable[Pod] = ()) -> None:
        self._sites[site.name] = site
        self._placed[site.name] = list(placed)
        for domains in self._domains.values():
            domains.count(site, 1)
        for pod in self._pods_at(site):
            self._count_pod(pod, site, 1)

    def drop_site(self, name: str) -> tuple[Site, list[Pod]]:
        """Take a node and its pods out of the cluster. Returns what `add_site` needs to put them back."""
        site = self._sites[name]
        for pod in self._pods_at(site):
            self._count_pod(pod, site, -1)
        for domains in self._domains.values():
            domains.count(site, -1)
        return self._sites.pop(name), self._placed.pop(name, [])

    def place(self, pod: Pod, site: Site) -> None:
        self._placed.setdefault(site.name, []).append(pod)
        self._count_pod(pod, self._sites[site.name], 1)

    def unplace(self, site: Site) -> None:
        self._count_pod(self._placed[site.name].pop(), self._sites[site.name], -1)

    def count_as_gone(self, pod: Pod, site: Site | None, *, gone: bool) -> None:
        """Leave a running pod out of the tallies that exist, or put it back."""
        if site is not None:
            self._count_pod(pod, site, -1 if gone else 1)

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
        if not self._repelling:
            return []
        tallies = self._repelling_index.candidates(pod.namespace, pod.labels)
        return [tally for tally in tallies if self.describes(tally.terms[0], pod)]

    def tally(self, key: str, terms: tuple[PodTerm, ...], domains: Domains | None = None) -> Tally:
        tally = self._tallies.get((key, terms, domains))
        if tally is not None:
            return tally
        if not self._tallies:
            self._group_replicas()
        selector, namespaces = terms[0].selector, _namespaces_of(terms[0])
        running = list(map(self._replicas.of, self._census.examples.candidates(selector, namespaces)))
        tally = self._tallies[key, terms, domains] = Tally(key, terms, domains)
        self._tally_index.add(tally, selector, namespaces)
        for replicas in (*running, *self._replica_index.candidates(selector, namespaces)):
            if all(self.describes(term, replicas.example) for term in terms):
                replicas.tallies.append(tally)
                for (name, terminating), pods in replicas.sites.items():
                    if pods:
                        _count_in(tally, self._sites[name], terminating, pods)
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

    @cached_property
    def _census(self) -> Census:
        return census_of(self._nodes)

    def _group_replicas(self) -> None:
        """Counts what has changed since the census."""
        nodes = {node.name: node for node in self._nodes}
        changes = [(name, node.pods, -1) for name, node in nodes.items() if self._sites.get(name) is not node]
        changes += [(name, site.pods, 1) for name, site in self._sites.items() if nodes.get(name) is not site]
        for name, pods, change in (*changes, *((name, pods, 1) for name, pods in self._placed.items())):
            for pod in pods:
                place, sites = (name, pod.terminating), self._replicas.of(pod).sites
                sites[place] = sites.get(place, 0) + change

    def _new_replicas(self, pod: Pod) -> _Replicas:
        running = self._census.places_like(pod)
        replicas = _Replicas(pod, dict(running or {}))
        if running is None:
            self._replica_index.add(replicas, pod.namespace, pod.labels)
        for tally in self._tally_index.candidates(pod.namespace, pod.labels):
            if all(self.describes(term, pod) for term in tally.terms):
                replicas.tallies.append(tally)
        return replicas

    def _count_pod(self, pod: Pod, site: Site, change: int) -> None:
        if pod.needs.anti_affinity:
            self._repel(pod, site, change)
        if self._tallies:
            replicas, place = self._replicas.of(pod), (site.name, pod.terminating)
            replicas.sites[place] = replicas.sites.get(place, 0) + change
            for tally in replicas.tallies:
                _count_in(tally, site, pod.terminating, change)

    def _repel(self, pod: Pod, site: Site, change: int) -> None:
        for term in pod.needs.anti_affinity:
            tally = self._repelling.get(term)
            if tally is None:
                tally = self._repelling[term] = Tally(term.topology_key, (term,))
                self._repelling_index.add(tally, term.selector, _namespaces_of(term))
                self._repelling_keys.update(requirement.key for requirement in term.selector)
            domain = site.labels.get(term.topology_key)
            if domain is not None:
                tally.count(domain, change)


def _namespaces_of(term: PodTerm) -> tuple[str, ...] | None:
    """None if pods of any namespace could match."""
    return term.namespaces if term.namespace_selector is None else None


def _count_in(tally: Tally, site: Site, terminating: bool, change: int) -> None:
    domain = site.labels.get(tally.key)
    if domain is not None and (tally.domains is None or (not terminating and site.name in tally.domains.sites)):
        tally.count(domain, change)
