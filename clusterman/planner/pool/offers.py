"""Everything that the pool's groups could launch, with prices."""

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.groups import Instance
from clusterman.core.lazy import cached_property
from clusterman.core.memory import Template
from clusterman.core.offerings import Market, Offering
from clusterman.core.resources import Amounts, Resources, is_extended
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.fit.rules import Rules
from clusterman.planner.pool.group_state import GroupState

# Not quite nothing, so that the smallest reservation that holds the pods is used first.
_RESERVED_SHARE: Final = 0.01
# More than any spot discount, so such an offering is chosen only for pods that can use nothing else.
_DOUBTED_MARKUP: Final = 20
# With this many spot types short in one zone, trying each of the others in turn would keep pods waiting.
_MANY_SHORTFALLS: Final = 20
_SAME_PRICE: Final = 1.05
# By market: the fewest choices that a launch should have, the most, and how much more the optional ones may cost.
_CHOICES: Final = {Market.SPOT: (5, 15, 1.3), Market.ON_DEMAND: (1, 6, 1.15)}


class Offers:
    def __init__(self, groups: Mapping[str, GroupState]) -> None:
        self._groups = groups
        self._by_group: dict[str, list[Offer]] = {}

    @cached_property
    def priced(self) -> bool:
        """Whether price decides. If only some groups had a price, the others would always or never be chosen."""
        groups = [group.cloud for group in self._groups.values() if not group.cloud.stale]
        known = (cloud.types and all(kind.price is not None for kind in cloud.types) for cloud in groups)
        return any(cloud.direct for cloud in groups) or (bool(groups) and all(known))

    @cached_property
    def differ(self) -> bool:
        """Whether there is a choice to make by price."""
        if not self.priced or any(group.cloud.direct for group in self._groups.values()):
            return self.priced
        return len({(price_band(offer.price), offer.template.instance_type) for offer in self.available}) > 1

    @cached_property
    def available(self) -> list[Offer]:
        growable = (name for name, group in self._groups.items() if not group.cannot_grow)
        return [offer for name in growable for offer in self.of(name) if offer.most]

    def of(self, name: str) -> list[Offer]:
        """Cheapest first."""
        if name not in self._by_group:
            group = self._groups[name]
            offers = self._direct(group) if group.cloud.direct else [self._next_node(group)]
            self._by_group[name] = sorted(offers, key=lambda offer: offer.price)
        return self._by_group[name]

    def choices(
        self, offer: Offer, load: Amounts, filters: Sequence[Rules], most: float = math.inf
    ) -> tuple[Offering, ...]:
        """The offer's own offering, and then others that can hold its load, in case the cloud has none of the first."""
        first = offer.offering
        if first is None:
            return ()
        fewest, enough, markup = _CHOICES[first.market]
        found, requests = {first.key: first}, tuple(load.items())
        for other in self.of(offer.group):
            limit = offer.price * (markup if len(found) >= fewest else 2)
            if len(found) >= enough or other.price > min(limit, most):
                break
            rival = other.offering
            if rival and other.most and (rival.zone, rival.market) == (first.zone, first.market):
                bin = other.samples[0]
                if not (bin.lacks(requests) or any(rules.barred(bin) for rules in filters)):
                    found.setdefault(rival.key, rival)
        return tuple(found.values())

    def _direct(self, group: GroupState) -> list[Offer]:
        offers, tier, most = [], _tier(group), max(group.cloud.max_size - group.cloud.desired, 0)
        templates: dict[str, Template] = {}
        doubted = _doubted_spot(group)
        for offering in group.cloud.offerings:
            template = templates.get(offering.type) or self._with_daemons(group.template_of(offering.type), group)
            templates[offering.type] = template
            price = _high_guess(template) if offering.price is None else offering.price
            price *= _DOUBTED_MARKUP if (doubted and offering in doubted) or offering.zone in group.avoided_zones else 1
            count = 0 if offering.key in group.unavailable else most
            zones, labels = {offering.zone: 0}, group.cloud.market_labels.get(offering.market)
            offers.append(
                Offer(group.id, template, zones, price, tier=tier, most=count, offering=offering, labels=labels)
            )
        for offer in [offer for offer in offers if offer.most and offer.offering and offer.offering.reserved]:
            reserved = copy.copy(offer)
            reserved.price *= 1 if offer.zone in group.avoided_zones else _RESERVED_SHARE
            reserved.most = min(offer.most, offer.offering.reserved if offer.offering else 0)
            offers.append(reserved)
        return offers

    def _next_node(self, group: GroupState) -> Offer:
        """The cloud chooses the type, so assume the smallest at the highest price."""
        cloud = group.cloud
        template = self._with_daemons(group.template_of(group.templates[0].instance_type), group)
        rates = [kind.price / kind.weight for kind in cloud.types if kind.price is not None]
        price = max(rates) * template.weight if rates else _high_guess(template)
        most = max(cloud.max_size - group.committed, 0) // template.weight
        return Offer(group.id, template, group.zone_counts or {"": 0}, price, tier=_tier(group), most=most)

    def _with_daemons(self, template: Template, group: GroupState) -> Template:
        """A group that has had no node yet will probably run the DaemonSet pods that the others run."""
        if group.seen_templates or (model := self._lightest_template) is None:
            return template
        return structs.replace(template, overhead=model.overhead, ports=model.ports, daemons=model.daemons)

    @cached_property
    def _lightest_template(self) -> Template | None:
        seen = (template for group in self._groups.values() for template in group.seen_templates if template.overhead)
        return min(seen, key=lambda template: sorted(template.overhead.items()), default=None)


def decision_price(instance: Instance) -> float | None:
    """What keeping the instance costs. A reservation is paid for whether or not it is used."""
    return instance.price * _RESERVED_SHARE if instance.price and instance.reserved else instance.price


def price_band(price: float) -> int:
    """Prices within a few percent usually get the same number, so that similar groups tie and stay balanced."""
    return round(math.log(max(price, 1e-12), _SAME_PRICE))


def _doubted_spot(group: GroupState) -> set[Offering]:
    """The spot offerings that AWS is taking back, and all those in a zone where many have fallen short."""
    reclaimed = {(m.instance.type, m.instance.zone) for m in group.members if m.interrupted}
    if not (reclaimed or group.unavailable):
        return set()
    spot = [offering for offering in group.cloud.offerings if offering.market is Market.SPOT]
    # Types with devices are often short, and have quotas of their own. That says nothing about the others.
    failed = (each for each in spot if each.key in group.unavailable)
    short = Counter(each.zone for each in failed if not any(map(is_extended, group.counted_in_limits(each.type))))
    return {each for each in spot if short[each.zone] >= _MANY_SHORTFALLS or (each.type, each.zone) in reclaimed}


def _tier(group: GroupState) -> tuple[bool, int]:
    return group.last_resort, -group.cloud.priority


def _high_guess(template: Template) -> float:
    """For an unknown price: far above any real one, and in proportion to the size."""
    size = Resources.of(template.allocatable)
    return max(size.cpus + size.mem / 8000 + 20 * size.gpus, 1)
