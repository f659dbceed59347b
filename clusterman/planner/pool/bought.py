"""The nodes that a plan has chosen for pending pods so far, counted against the groups' limits."""

from collections import Counter
from collections.abc import Mapping

from clusterman.core.memory import Template
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.pool.group_state import GroupState


class Bought:
    def __init__(self, groups: Mapping[str, GroupState]) -> None:
        self._groups = groups
        self._limits_left = {name: dict(group.limits_left) for name, group in groups.items()}
        self._weights: Counter[str] = Counter()
        self._used: Counter[Offer] = Counter()
        # Each group's instances by zone, with those that it has already.
        self.zones = {name: Counter(group.zone_counts or {"": 0}) for name, group in groups.items()}

    def add(self, group: str, template: Template, zone: str, offer: Offer | None) -> None:
        if offer:
            self._used[offer] += 1
        if left := self._limits_left[group]:
            size = self._groups[group].counted_in_limits(template.instance_type)
            for resource in left:
                left[resource] -= size.get(resource, 0)
        self._weights[group] += template.weight
        self.zones[group][zone] += 1

    def next_zone(self, offer: Offer) -> str:
        return offer.zone_of_launch(self._used[offer])

    def size_of(self, group: GroupState) -> int:
        """The weight that it would have."""
        return group.committed + self._weights[group.id]

    def covered(self, group: GroupState) -> int:
        """What the group already desires, and has not launched, is within the pool's target."""
        return max(group.cloud.desired - self.size_of(group), 0)

    def is_next_asked_for(self, group: GroupState) -> bool:
        return self._weights[group.id] < group.unfilled - group.stuck

    def allows(self, offer: Offer) -> bool:
        group = self._groups[offer.group]
        size, left = group.counted_in_limits(offer.template.instance_type), self._limits_left[group.id]
        return (
            self._used[offer] < offer.most
            and self.size_of(group) + offer.template.weight <= group.cloud.max_size
            and all(size.get(name, 0) <= max(amount, 0) for name, amount in left.items())
        )
