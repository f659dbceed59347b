"""Growing a direct group, where each new node is chosen from the offerings."""

from collections.abc import Sequence

from clusterman.core.offerings import Offering
from clusterman.core.resources import RESOURCES, Resources
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.cheapest.solver import Row, minimise
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import net_size
from clusterman.planner.scale_up.limits import GrowthLimits, Unmet


def try_launch(ledger: Ledger, limits: GrowthLimits, offer: Offer, choices: Sequence[Offering]) -> Unmet | None:
    """None if the node was added. Otherwise `BECAUSE_OF_COST`, or `NOTHING` if another limit is the cause."""
    targets = ledger.targets
    if targets.total >= limits.most_total or not targets.has_room_for(offer):
        return Unmet.NOTHING
    if limits.cost and limits.exempt_from_cost(targets) <= 0:
        choices = [choice for choice in choices if limits.cost.affords_launch(targets.by_group, offer.group, choice)]
        if not choices or choices[0] != offer.offering:
            return Unmet.BECAUSE_OF_COST
    if limits.cost:
        limits.cost.add_launch(offer.group, choices)
    ledger.launch(offer, choices)
    return None


def cheapest_supply(ledger: Ledger, group: str, missing: Resources, most_nodes: float) -> list[Offer]:
    """The cheapest nodes that add these resources. Headroom is of no use on a node that the pool's pods do not fit."""
    pool = ledger.pool
    names = [name for name in RESOURCES if missing[name] > 0]
    offers = _useful(ledger, group)
    gains = {offer: _gain(ledger, offer) for offer in offers}
    names = [name for name in names if any(gain[name] > 0 for gain in gains.values())]
    best: list[Offer] = []
    for offer in offers if names else ():
        if not any(
            other.most >= offer.most and all(gains[other][n] >= gains[offer][n] for n in names)
            for other in reversed(best)
        ):
            best.append(offer)
    if not best:
        return []
    rows: list[Row] = [({k: -gains[offer][name] for k, offer in enumerate(best)}, -missing[name]) for name in names]
    # Each node also costs a little for itself, so that equal prices choose fewer and larger nodes.
    costs, most = [offer.price + 1e-4 for offer in best], [float(offer.most) for offer in best]
    counts = minimise(costs, most, [*rows, (dict.fromkeys(range(len(best)), 1.0), min(most_nodes, 1e9))])
    if counts is None:  # the limits allow less, so take the nodes that give most of it
        largest = max(best, key=lambda offer: min(gains[offer][name] / missing[name] for name in names))
        counts = [int(min(most_nodes, largest.most, 100_000)) * (offer is largest) for offer in best]
        needed = max(missing[name] / (gains[largest][name] or missing[name]) for name in names)
        counts = [min(count, int(needed) + 1) for count in counts]
    chosen = [offer for offer, count in zip(best, counts, strict=True) for _ in range(count)]
    return _across_zones(ledger, chosen[::-1], pool.offers.of(group))


def cheapest_nodes(ledger: Ledger, group: str, count: int) -> list[Offer]:
    """For a minimum that is counted in nodes."""
    chosen: list[Offer] = []
    for offer in _useful(ledger, group):
        chosen += [offer] * min(count - len(chosen), offer.most)
    return _across_zones(ledger, chosen, ledger.pool.offers.of(group))


def _gain(ledger: Ledger, offer: Offer) -> Resources:
    return net_size(offer.size, offer.template.overhead, ledger.pool.policy)


def _useful(ledger: Ledger, group: str) -> list[Offer]:
    """The offers that fit the group's limits and could hold the pool's usual pod, or else any that fit the limits."""
    offers = [offer for offer in ledger.pool.offers.of(group) if ledger.targets.has_room_for(offer)]
    usual = ledger.pool.usual_pod
    return [offer for offer in offers if not offer.samples[0].lacks(usual)] or offers


def _across_zones(ledger: Ledger, chosen: list[Offer], offers: list[Offer]) -> list[Offer]:
    """Each node goes to the emptiest zone in which its type costs about the same."""
    zones, spread = ledger.pool.zone_counts.copy(), []
    zones.update(choices[0].zone for _, choices in ledger.launches)
    twins = {
        offer: [
            other
            for other in offers
            if other.template is offer.template and other.most >= offer.most and other.price <= offer.price * 1.05
        ]
        for offer in set(chosen)
    }
    for offer in chosen:
        spread.append(min(twins[offer], key=lambda twin: zones[twin.zone or ""]))
        zones[spread[-1].zone or ""] += 1
    return spread
