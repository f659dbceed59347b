"""Which group's new node a class of pending pods should get."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterator, Mapping

from msgspec import Struct

from clusterman.core.memory import Template
from clusterman.core.resources import CPU, MEMORY, Amounts, Requests, as_requests, offered
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import Packing, PackingState
from clusterman.planner.fit.rules import Refusal, Rules
from clusterman.planner.pool.bought import Bought
from clusterman.planner.pool.devices import gpus_in
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.in_vain import launched_in_vain
from clusterman.planner.pool.offers import Offers, price_band
from clusterman.planner.pool.purchases import Obstacle, Purchase, Quote

_Shape = int  # groups whose empty nodes have the same room share one
_Tier = tuple[bool, bool, int]
_Rank = tuple[_Tier, bool, float, int, str]
_MANY_PODS = 1000  # more than any node holds
# A zone that is further behind probably has no capacity, and the launches would never reach the pod's zone.
_MOST_LAUNCHES_FOR_A_ZONE = 10


_AT_MAX_CAPACITY = Obstacle("the pool is at max_capacity", could_hold=True)


class _Offer(Struct, frozen=True):
    group_state: GroupState
    template: Template
    zone: str
    bin: Bin
    certain: bool  # in whichever zone the cloud launches it
    offer: Offer | None = None  # in a direct group


class GroupChooser:
    """The nodes that the groups could launch, and those bought so far."""

    def __init__(
        self,
        groups: Mapping[str, GroupState],
        offers: Offers,
        packing_state: PackingState,
        nodes: list[Bin],
        now: float,
        room: float = math.inf,
    ) -> None:
        """`nodes` are the nodes that exist or are booting, newest first. `room` is the weight that may be added."""
        self.room, self._offers = room, offers
        self._fitting: dict[Hashable, list[Offer]] = {}
        self.over_limit: dict[str, float] = {}  # at max_capacity: about how many more nodes each group needs
        self._admitting: dict[Hashable, list[str]] = {}
        self._holders: dict[Hashable, set[str]] = {}
        self._wastes: dict[Hashable, dict[_Shape, float]] = {}
        self._groups, self._packing_state, self._now = groups, packing_state, now
        self._nodes: dict[str, list[Bin]] = {group: [] for group in groups}
        for bin in nodes:
            self._nodes[bin.group].append(bin)
        self.purchases: list[Purchase] = []
        self.bin_list = BinList()
        # Nodes in failing groups may never come, so they are offered only to pods that no other group can hold.
        self._last_resort_bins = BinList()
        self._bought = Bought(groups)
        self._samples = {
            group: [
                (template, zone, Bin.of_template(template, f"new-{group}", group, zone, now))
                for template in group_state.templates
                for zone in sorted(self._bought.zones[group])
                if not group_state.cloud.direct
            ]
            for group, group_state in groups.items()
        }

        rooms = {
            group: tuple(sorted({as_requests(bin.free) for _, _, bin in samples}))
            for group, samples in self._samples.items()
        }
        shapes = {group: (room, self._price_of(group)) for group, room in rooms.items()}
        self._rooms = list(dict.fromkeys(shapes.values()))
        self._shapes = {group: self._rooms.index(shape) for group, shape in shapes.items()}
        self._ranks = {group: self._group_rank(group) for group in groups}

    def admits(self, rules: Rules) -> bool:
        """Whether the selectors and tolerations admit any group's nodes."""
        return bool(self._admitting_groups(rules))

    def _empty_nodes(self, group: str) -> Iterator[Bin]:
        if self._groups[group].cloud.direct:
            return (offer.samples[0] for offer in self._offers.of(group))
        return (bin for _, _, bin in self._samples[group])

    def _price_of(self, group: str) -> float | None:
        """Of its next node. None where price does not decide, and for a direct group."""
        return self._offers.of(group)[0].price if self._offers.priced and not self._groups[group].cloud.direct else None

    def _admitting_groups(self, rules: Rules) -> list[str]:
        if (found := self._admitting.get(rules.node_kind)) is None:
            found = self._admitting[rules.node_kind] = [
                group
                for group in self._groups
                if any(rules.barred(bin) in (None, Refusal.VOLUME, Refusal.DEVICE) for bin in self._empty_nodes(group))
            ]
        return found

    def holders(self, rules: Rules) -> set[str]:
        """The groups whose empty node is of a kind and size for the class, with no GPU that it would leave idle."""
        uses_gpus = gpus_in(dict(rules.needs.requests))

        def suits(bin: Bin) -> bool:
            idle = not uses_gpus and gpus_in(bin.free)
            return not (rules.barred(bin) or bin.lacks(rules.needs.requests) or idle)

        if (found := self._holders.get(rules.kind)) is None:
            groups = self._admitting_groups(rules)
            found = self._holders[rules.kind] = {g for g in groups if any(map(suits, self._empty_nodes(g)))}
        return found

    def obstacles(self, rules: Rules) -> dict[str, Obstacle | None]:
        """What would keep the class off each group's next node."""
        offers = {group: self._offer(group_state, rules, False) for group, group_state in self._groups.items()}
        return {group: offer if isinstance(offer, Obstacle) else None for group, offer in offers.items()}

    def why_barred(self, rules: Rules) -> str:
        """For a class that no group `admits`."""
        bins = (bin for group in self._groups for bin in self._empty_nodes(group))
        misses = [(refusal, bin) for bin in bins if (refusal := rules.barred(bin))]
        miss = max(misses, key=lambda miss: miss[0].value, default=None)
        return f"it {rules.explain(*miss)}" if miss else "no group has a node to offer"

    def quote(self, packing: Packing) -> Quote | dict[str, Obstacle]:
        """What `buy_for` would buy first, or what prevents that. It buys nothing."""
        offer_of = self._offer_finder(packing, {})
        if (best := self._best_offer(packing, offer_of)) is None:
            return {group: found for group in self._groups if isinstance(found := offer_of(group), Obstacle)}
        group, rules = best.group_state.id, packing.rules
        if self.room <= 0 and not self._bought.covered(best.group_state):
            return {group: _AT_MAX_CAPACITY}
        price, pods = (
            (best.offer or self._offers.of(group)[0]).price,
            1 if rules.keeps_replicas_apart else len(packing.left),
        )
        return Quote(group, int(_waste(best.bin.free, rules.needs.requests, pods, price)))

    def _offer_finder(self, packing: Packing, in_vain: dict[str, bool]) -> Callable[[str], _Offer | Obstacle]:
        created = packing.left[0].created

        def offer_of(group: str) -> _Offer | Obstacle:
            if group not in in_vain:
                in_vain[group] = self._launched_in_vain(group, packing.rules, created)
            return self._offer(self._groups[group], packing.rules, in_vain[group], len(packing.left))

        return offer_of

    def buy_for(self, packing: Packing, *, last_resort: bool = True) -> dict[str, Obstacle]:
        """Buy nodes until the class is placed; if it is not, say what prevents that in each group."""
        earlier, in_vain = len(self.purchases), dict[str, bool]()
        offer_of = self._offer_finder(packing, in_vain)
        last_resort_offered = not (last_resort and self._last_resort_bins.bins)
        while packing.left:
            best = self._best_offer(packing, offer_of)
            if best and best.group_state.last_resort and not last_resort:
                return {best.group_state.id: Obstacle("its launches fail", could_hold=True)}
            if not last_resort_offered and (best is None or best.group_state.last_resort or self.room <= 0):
                last_resort_offered = True
                packing.fill(self._last_resort_bins)
                continue
            if best is None:
                return {group: found for group in self._groups if isinstance(found := offer_of(group), Obstacle)}
            group = best.group_state.id
            covered = self._bought.covered(best.group_state)
            if self.room <= 0 and not covered:
                self.over_limit[group] = self.over_limit.get(group, 0) + _nodes_needed(best.bin, packing)
                return {group: _AT_MAX_CAPACITY}
            waiting, weight = len(packing.left), best.template.weight
            rule, counts = best.group_state.cloud.zone_rule, self._bought.zones[best.group_state.id]
            zones = [best.zone] if best.offer else rule.launches_to_reach(counts, best.zone)
            follows = packing.rules.involves_neighbours and len(self.purchases) > earlier
            worst = None if best.certain else weight * (len(zones) + rule.rivals(counts, best.zone))
            if worst is None or worst - covered <= self.room:  # otherwise growth refuses it, and the room stays
                self.room -= max(weight * len(zones) - covered, 0)
            for zone in zones:
                bin = self._launch(group, best.template, zone, best.offer)
                if not packing.rules.barred(bin):
                    packing.offer(bin)
            self.purchases.append(Purchase(group, weight * len(zones), len(zones), worst, follows, best.offer, bin))
            packing.reconsider()
            if len(packing.left) == waiting:
                # The nodes launched on the way there changed a spread's domains.
                in_vain[group] = True
        return {}

    def _offer(self, group_state: GroupState, rules: Rules, in_vain: bool, waiting: int = 1) -> _Offer | Obstacle:
        if group_state.cloud.direct:
            return self._direct_offer(group_state, rules, in_vain, waiting)
        zones = self._bought.zones[group_state.id]
        refusals = [
            (self._refusal(rules, bin), template, zone, bin) for template, zone, bin in self._samples[group_state.id]
        ]
        usable = [(template, zone, bin) for refusal, template, zone, bin in refusals if refusal is None]
        if not usable:
            refusal, _, _, bin = max(reversed(refusals), key=lambda entry: entry[0].value if entry[0] else 0)
            return Obstacle(f"it {rules.explain(refusal or Refusal.RESOURCE, bin)}")
        if in_vain:
            return Obstacle("the nodes launched since it appeared cannot hold it", disproved=True)
        if group_state.cannot_grow:
            return Obstacle(f"the group cannot grow: {group_state.cannot_grow}", could_hold=True)

        smallest = [entry for entry in usable if entry[0] is usable[0][0]]
        template, zone, bin = min(smallest, key=lambda entry: zones[entry[1]])
        launches = len(group_state.cloud.zone_rule.launches_to_reach(zones, zone))
        if launches > max(len(zones), _MOST_LAUNCHES_FOR_A_ZONE):
            return Obstacle(f"it needs {zone}, and the group would launch in its emptier zones first")
        if self._bought.size_of(group_state) + launches * template.weight > group_state.cloud.max_size:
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

    def buy(self, offer: Offer) -> Bin | None:
        """One node that was chosen for several classes together. None if a limit forbids it."""
        state, weight = self._groups[offer.group], offer.template.weight
        covered = self._bought.covered(state)
        if (self.room <= 0 and not covered) or not self._bought.allows(offer):
            return None
        self.room -= max(weight - covered, 0)
        bin = self._launch(state.id, offer.template, self._bought.next_zone(offer), offer)
        self.purchases.append(Purchase(state.id, weight, 1, None, False, offer if offer.offering else None, bin))
        return bin

    def has_launched_in_vain(self, packing: Packing) -> bool:
        created, rules = packing.left[0].created, packing.rules
        return any(self._launched_in_vain(group, rules, created) for group in self._admitting_groups(rules))

    def _direct_offer(self, state: GroupState, rules: Rules, in_vain: bool, waiting: int) -> _Offer | Obstacle:
        """The offering with the lowest price for each pod that it would take, in the emptiest zone."""
        requests, offers, zones = rules.needs.requests, self._offers.of(state.id), self._bought.zones[state.id]
        if (fitting := self._fitting.get((state.id, rules.kind))) is None:
            fitting = [o for o in offers if not (o.samples[0].lacks(requests) or rules.barred(o.samples[0]))]
            self._fitting[state.id, rules.kind] = fitting
        pods, held = 1 if rules.keeps_replicas_apart else waiting, None

        def rank(offer: Offer) -> tuple[float, int]:
            return _waste(offer.samples[0].free, requests, pods, offer.price), zones[offer.zone or ""]

        for offer in sorted(fitting, key=rank):
            if self._refusal(rules, offer.samples[0]) is None:
                held = held or offer
                if self._bought.allows(offer) and not (in_vain or state.cannot_grow):
                    return _Offer(state, offer.template, offer.zone or "", offer.samples[0], True, offer)
        if held is None:
            bins = [offer.samples[0] for offer in fitting or offers]
            misses = [(self._refusal(rules, bin) or Refusal.RESOURCE, bin) for bin in bins]
            miss = max(
                misses, key=lambda m: (m[0].value, m[1].free.get(CPU, 0), m[1].free.get(MEMORY, 0)), default=None
            )
            return Obstacle(f"it {rules.explain(*miss)}") if miss else Obstacle("the group has no offerings", True)
        if in_vain:
            return Obstacle("the nodes launched since it appeared cannot hold it", disproved=True)
        cause = state.cannot_grow or state.unavailable.get(held.offering.key if held.offering else "")
        return Obstacle(f"the group cannot grow: {cause}" if cause else "the group is at its limits", could_hold=True)

    def _launch(self, group: str, template: Template, zone: str, offer: Offer | None) -> Bin:
        name = f"new-{group}-{len(self.bin_list.bins) + len(self._last_resort_bins.bins)}"
        bin = offer.bin(name, zone, self._now) if offer else Bin.of_template(template, name, group, zone, self._now)
        self._bought.add(group, template, zone, offer)
        self._ranks[group] = self._group_rank(group)
        self._packing_state.topology.add_site(bin)
        (self._last_resort_bins if self._groups[group].last_resort else self.bin_list).bins.append(bin)
        return bin

    def _best_offer(self, packing: Packing, offer_of: Callable[[str], _Offer | Obstacle]) -> _Offer | None:
        """Asks the groups in the order of their best possible rank, and stops when no later one could win."""
        requests, pods = packing.rules.needs.requests, min(len(packing.left), _MANY_PODS)
        if self._offers.priced and packing.rules.keeps_replicas_apart:
            pods = 1
        wastes = self._wastes.setdefault((requests, pods), {})
        queue = []
        for group in self._admitting_groups(packing.rules):
            if (waste := wastes.get(shape := self._shapes[group])) is None:
                rooms, price = self._rooms[shape]
                waste = wastes[shape] = min((_waste(dict(r), requests, pods, price) for r in rooms), default=-math.inf)
            tier, size = self._ranks[group]
            queue.append((tier, False, waste, size, group))
        heapq.heapify(queue)
        best: tuple[_Rank, _Offer] | None = None
        while queue and (best is None or queue[0] < best[0]):
            tier, _, _, size, group = heapq.heappop(queue)
            if isinstance(offer := offer_of(group), _Offer):
                price = offer.offer.price if offer.offer else self._rooms[self._shapes[group]][1]
                rank = (tier, not offer.certain, _waste(offer.bin.free, requests, pods, price), size, group)
                best = (rank, offer) if best is None or rank < best[0] else best
        return best[1] if best else None

    def _group_rank(self, group: str) -> tuple[_Tier, int]:
        state, bought = self._groups[group], self._bought
        return (not bought.is_next_asked_for(state), state.last_resort, -state.cloud.priority), bought.size_of(state)

    def _launched_in_vain(self, group: str, rules: Rules, pod_created: float) -> bool:
        suitable = (zone for _, zone, bin in self._samples[group] if self._refusal(rules, bin) is None)
        state, zones = self._groups[group], len(self._bought.zones[group])
        return launched_in_vain(state, self._nodes[group], zones, suitable, rules, pod_created)


def _waste(free: Amounts, requests: Requests, waiting: int, price: float | None) -> float:
    """The price for each pod placed or, with no price, the mean share of the node that would stay unused.

    Both are coarse, so that like groups tie and stay balanced.
    """
    asked = dict(requests)
    pods = min([waiting, *(offered(free, name) // amount for name, amount in requests)])
    if price is not None:
        return price_band(price / max(pods, 1))
    amounts = [*((asked.get(name, 0), free.get(name, 0)) for name in (CPU, MEMORY)), (gpus_in(asked), gpus_in(free))]
    shares = [1 - pods * amount / room for amount, room in amounts if room > 0]
    return round(sum(shares) / len(shares) * 20) / 20 if shares else 1.0


def _nodes_needed(bin: Bin, packing: Packing) -> float:
    requests = packing.rules.needs.requests
    return len(packing.left) * max((amount / offered(bin.free, name) for name, amount in requests), default=1.0)
