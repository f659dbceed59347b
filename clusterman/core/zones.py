"""How a cloud spreads a group's instances over its zones."""

from collections.abc import Mapping

from msgspec import Struct


class ZoneRule(Struct, frozen=True):
    """The cloud launches in the zone with the fewest instances. Each adapter supplies its cloud's rule.

    The methods take the number of instances in each of the group's zones.
    """

    rebalancer: str = "zone rebalancing"  # the cloud's name for the process behind `Group.rebalances`

    def launches_to_reach(self, counts: Mapping[str, int], wanted: str) -> list[str]:
        """The zones of the launches that it takes to get one instance in `wanted`."""
        return [zone for zone in sorted(counts) for _ in range(counts[wanted] - counts[zone])] + [wanted]

    def rivals(self, counts: Mapping[str, int], wanted: str) -> int:
        """How many other zones the cloud could choose before `wanted`."""
        return sum(count <= counts[wanted] for count in counts.values()) - 1

    def is_balanced(self, counts: Mapping[str, int]) -> bool:
        return max(counts.values(), default=0) - min(counts.values(), default=0) <= 1

    def stays_balanced_without(self, counts: Mapping[str, int], zone: str) -> bool:
        """Whether an instance in this zone can be removed without making the cloud rebalance."""
        return zone not in counts or counts[zone] == max(counts.values())
