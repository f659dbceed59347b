"""A node that could be launched, with its price."""

from collections.abc import Mapping
from functools import cached_property

from clusterman.core.memory import Template
from clusterman.core.offerings import Offering
from clusterman.core.resources import Resources
from clusterman.core.selectors import Labels
from clusterman.planner.fit.bins import Bin


class Offer:
    """An offering of a direct group, or the next node of any other group."""

    def __init__(
        self,
        group: str,
        template: Template,
        zones: Mapping[str, int],
        price: float,
        *,
        tier: tuple[bool, int],
        most: int,
        offering: Offering | None = None,
        labels: Labels | None = None,
    ) -> None:
        """`zones` has the instances in each zone that the cloud may choose. `most` is how many can be launched.

        `price` is what a decision goes by: nothing for a reserved instance, and a high guess if it is unknown.
        """
        self.group, self.template, self.zones, self.price = group, template, zones, price
        self.tier, self.most, self.offering, self._labels = tier, most, offering, labels

    @property
    def zone(self) -> str | None:
        """None if the cloud chooses among several."""
        return next(iter(self.zones)) if len(self.zones) == 1 else None

    @cached_property
    def samples(self) -> list[Bin]:
        """An empty node in each zone. Nothing is placed on these."""
        return [self.bin(f"new-{self.group}", zone, 0) for zone in self.zones]

    @cached_property
    def size(self) -> Resources:
        return Resources.of(self.template.allocatable)

    def bin(self, name: str, zone: str, created: float) -> Bin:
        bin = Bin.of_template(self.template, name, self.group, zone, created)
        if self._labels:
            bin.labels = {**bin.labels, **self._labels}
        return bin

    def zone_of_launch(self, earlier: int) -> str:
        """The zone of the group's next instance, after that many earlier ones."""
        counts = dict(self.zones)
        for _ in range(earlier if len(counts) > 1 else 0):
            counts[min(sorted(counts), key=counts.__getitem__)] += 1
        return min(sorted(counts), key=counts.__getitem__)
