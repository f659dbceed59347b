"""Which group's new node a class of pending pods should get."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from clusterman.core.matching import CLOCK_SLACK_SECONDS
from clusterman.core.memory import Template
from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import BinList, Packing, PackingState
from clusterman.planner.fit.rules import Refusal, Rules
from clusterman.planner.pool.group_state import GroupState


class Purchase(Struct, frozen=True):
    group: str
    weight: int
    nodes: int
    worst_weight: int | None  # what reaching the pod's zone may take, if the cloud could choose others
    follows: bool  # of use only together with the purchase before it


class Obstacle(Struct, frozen=True):
    """Why a group gets no node for a class."""

    message: str
    could_hold: bool = False
    disproved: bool = False


class _Offer(Struct, frozen=True):
    group_state: GroupState
    template: Template
    zone: str
    bin: Bin
    certain: bool  # in whichever zone the cloud launches it


class GroupChooser:
    """The nodes that the groups could launch, and those bought so far."""

    def __init__(
        self, groups: Mapping[str, GroupState], packing_state: PackingState, nodes: list[Bin], now: float
    ) -> None:
        """`nodes` are the nodes that exist or are booting, newest first."""
        self._groups, self._packing_state, self._now = groups, packing_state, now
        self._nodes: dict[str, list[Bin]] = {group: [] for group in groups}
        for bin in nodes:
            self._nodes[bin.group].append(bin)
        self.purchases: list[Purchase] = []
        self.bin_list = BinList()
        self._bought: Counter[str] = Counter()
        self._zones = {group: Counter(group_state.zone_counts or {"": 0}) for group, group_state in groups.items()}
        self._samples = {
            group: [
                (template, zone, Bin.of_template(template, f"new-{group}", group, zone, now))
                for template in group_state.templates
                for zone in sorted(self._zones[group])
            ]
            for group, group_state in groups.items()
        }

    def admits(self, rules: Rules) -> bool:
        """Whether the selectors and tolerations admit any group's nodes."""
        bins = (bin for samples in self._samples.values() for _, _, bin in samples)
        return any(rules.barred(bin) in (None, Refusal.VOLUME) for bin in bins)

    def holders(self, rules: Rules) -> set[str]:
        """The groups whose empty node is of a kind and size for the class, with no GPU that it would leave idle."""
        unused = {NVIDIA_GPU, AMD_GPU} - {name for name, _ in rules.needs.requests}

        def suits(bin: Bin) -> bool:
            return not (rules.barred(bin) or bin.lacks(rules.needs.requests) or any(map(bin.free.get, unused)))

        return {group for group, samples in self._samples.items() if any(suits(bin) for _, _, bin in samples)}

    def obstacles(self, rules: Rules) -> dict[str, Obstacle | None]:
        """What would keep the class off each group's next node."""
        offers = {group: self._offer(group_state, rules, set()) for group, group_state in self._groups.items()}
        return {group: offer if isinstance(offer, Obstacle) else None for group, offer in offers.items()}

    def buy_for(self, packing: Packing) -> dict[str, Obstacle]:
        """Buy nodes until the class is placed; if it is not, say what prevents that in each group."""
        created = packing.left[0].created
        disproved = {group for group in self._groups if self._launched_in_vain(group, packing.rules, created)}
        earlier = len(self.purchases)
        while packing.left:
            found = {
                group: self._offer(group_state, packing.rules, disproved) for group, group_state in self._groups.items()
            }
            offers = [offer for offer in found.values() if isinstance(offer, _Offer)]
            if not offers:
                return {group: obstacle for group, obstacle in found.items() if isinstance(obstacle, Obstacle)}
            best = offers[0] if len(offers) == 1 else min(offers, key=lambda offer: self._rank(offer, packing))
            waiting, weight = len(packing.left), best.template.weight
            rule, counts = best.group_state.cloud.zone_rule, self._zones[best.group_state.id]
            zones = rule.launches_to_reach(counts, best.zone)
            follows = packing.rules.involves_neighbours and len(self.purchases) > earlier
            worst = None if best.certain else weight * (len(zones) + rule.rivals(counts, best.zone))
            self.purchases.append(Purchase(best.group_state.id, weight * len(zones), len(zones), worst, follows))
            for zone in zones:
                bin = self._launch(best, zone)
                if not packing.rules.barred(bin):
                    packing.offer(bin)
            if len(packing.left) == waiting:
                # The nodes launched on the way there changed a spread's domains.
                disproved.add(best.group_state.id)
        return {}

    def _offer(self, group_state: GroupState, rules: Rules, disproved: set[str]) -> _Offer | Obstacle:
        zones = self._zones[group_state.id]
        refusals = [
            (self._refusal(rules, bin), template, zone, bin) for template, zone, bin in self._samples[group_state.id]
        ]
        usable = [(template, zone, bin) for refusal, template, zone, bin in refusals if refusal is None]
        if not usable:
            refusal, _, _, bin = max(reversed(refusals), key=lambda entry: entry[0].value if entry[0] else 0)
            return Obstacle(f"it {rules.explain(refusal or Refusal.RESOURCE, bin)}")
        if group_state.id in disproved:
            return Obstacle("the nodes launched since it appeared cannot hold it", disproved=True)
        if group_state.cannot_grow:
            return Obstacle(f"the group cannot grow: {group_state.cannot_grow}", could_hold=True)

        smallest = [entry for entry in usable if entry[0] is usable[0][0]]
        template, zone, bin = min(smallest, key=lambda entry: zones[entry[1]])
        launches = len(group_state.cloud.zone_rule.launches_to_reach(zones, zone))
        if launches > len(zones):
            return Obstacle(f"it needs {zone}, and the group would launch in its emptier zones first")
        if (
            group_state.committed + self._bought[group_state.id] + launches * template.weight
            > group_state.cloud.max_size
        ):
            return Obstacle(f"the group is at its maximum size of {group_state.cloud.max_size}", could_hold=True)
        return _Offer(group_state, template, zone, bin, certain=len(smallest) == len(zones))

    def _refusal(self, rules: Rules, bin: Bin) -> Refusal | None:
        if not (rules.involves_neighbours and bin.pods):
            return rules.refusal(bin)
        # The node's own DaemonSet pods can satisfy or violate an affinity.
        self._packing_state.topology.add_site(bin)
        refusal = rules.refusal(bin)
        self._packing_state.topology.drop_site(bin.name)
        return refusal

    def _launch(self, offer: _Offer, zone: str) -> Bin:
        group = offer.group_state.id
        bin = Bin.of_template(offer.template, f"new-{group}-{len(self.bin_list.bins)}", group, zone, self._now)
        self._bought[group] += offer.template.weight
        self._zones[group][zone] += 1
        self._packing_state.topology.add_site(bin)
        self.bin_list.bins.append(bin)
        return bin

    def _rank(self, offer: _Offer, packing: Packing) -> tuple[bool, bool, int, bool, float, int, str]:
        group_state, bought = offer.group_state, self._bought[offer.group_state.id]
        already_asked_for = bought < group_state.unfilled - group_state.stuck
        return (
            not already_asked_for,
            group_state.last_resort,
            -group_state.cloud.priority,
            not offer.certain,
            _waste(offer.bin, packing),
            group_state.committed + bought,
            group_state.id,
        )

    def _launched_in_vain(self, group: str, rules: Rules, pod_created: float) -> bool:
        """Whether the group has launched in each zone or type since the pod appeared, and no such node suits it."""
        chances = max(len(self._zones[group]), len(self._groups[group].templates))
        bins = self._nodes[group]
        if len(bins) < chances or bins[chances - 1].created <= pod_created:
            return False
        batch_began = max(bins[chances - 1].created - CLOCK_SLACK_SECONDS, pod_created)
        any_empty = False
        for bin in bins:
            if bin.created <= batch_began:
                break
            if bin.empty:
                any_empty = True
            elif not rules.barred(bin) and all(bin.allocatable.get(name, 0) >= n for name, n in rules.needs.requests):
                return False
        return any_empty and self._groups[group].unfilled == 0


def _waste(bin: Bin, packing: Packing) -> float:
    """The mean share of the node that would stay unused, coarsely, so that like groups tie and stay balanced."""
    requests = dict(packing.rules.needs.requests)
    pods = min([len(packing.left), *(bin.free[name] // amount for name, amount in requests.items())])
    shares = [
        1 - pods * requests.get(name, 0) / bin.free[name]
        for name in (CPU, MEMORY, NVIDIA_GPU, AMD_GPU)
        if bin.free.get(name, 0) > 0
    ]
    return round(sum(shares) / len(shares) * 20) / 20 if shares else 1.0
