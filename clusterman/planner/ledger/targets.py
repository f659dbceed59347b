"""The groups' targets while a plan is being made."""

import copy
from collections.abc import Mapping

from clusterman.core.resources import Resources
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.pool.group_state import net_size
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState


class Targets:
    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self._targets = {name: group.target for name, group in pool.groups.items()}
        # The weight of drains under way. It is still in the desired capacity, but no longer in the target.
        self._draining = {name: group.leaving for name, group in pool.groups.items()}
        # What each target would be if only drains had moved it.
        self._unresized = dict(self._targets)
        self._total = pool.target
        # In direct and retyped groups: how far the nodes added and removed differ from their group's usual size.
        # In any group: less the room on nodes that take no pods.
        self._correction = Resources() - pool.all_unusable
        self._launched: dict[Offer, int] = {}

    def copy(self) -> "Targets":
        other = copy.copy(self)
        other._targets, other._draining = dict(self._targets), dict(self._draining)
        other._unresized = dict(self._unresized)
        other._launched = dict(self._launched)
        return other

    def __getitem__(self, group: str) -> int:
        return self._targets[group]

    @property
    def by_group(self) -> Mapping[str, int]:
        return self._targets

    @property
    def total(self) -> int:
        return self._total

    @property
    def resources(self) -> Resources:
        return self.resources_at(self._targets)

    def resources_at(self, targets: Mapping[str, int]) -> Resources:
        return self._pool.resources_at(targets) + self._correction

    def desired(self, group: str) -> int:
        """The desired capacity that gives the group its target."""
        if self._targets[group] == self._unresized[group]:
            return self._pool.groups[group].cloud.desired
        return self._with_outgoing(group)

    def room(self, group: str) -> int:
        """The weight that the group can still add."""
        state = self._pool.groups[group]
        limit = state.cloud.desired if state.cannot_grow else state.cloud.max_size
        return 0 if state.cloud.stale else max(limit - self._with_outgoing(group), 0)

    def limits_left(self, group: str) -> dict[str, int]:
        """The cpu, memory and GPUs that a direct group may still add."""
        state, left = self._pool.groups[group], dict(self._pool.groups[group].limits_left)
        for offer, count in self._launched.items() if left else ():
            used = state.counted_in_limits(offer.template.instance_type) if offer.group == group else {}
            left = {name: amount - count * used.get(name, 0) for name, amount in left.items()}
        return {name: max(amount, 0) for name, amount in left.items()}

    def has_room_for(self, offer: Offer) -> bool:
        size = self._pool.groups[offer.group].counted_in_limits(offer.template.instance_type)
        return (
            self._launched.get(offer, 0) < offer.most
            and self.room(offer.group) >= offer.template.weight
            and all(size.get(name, 0) <= left for name, left in self.limits_left(offer.group).items())
        )

    def short_of_desired(self, group: str, desired: int) -> int:
        return max(desired - self._with_outgoing(group), 0)

    def regained_by(self, member: Member) -> int:
        """The weight that its group's target gets back if the member's drain is cancelled."""
        return 0 if member.stale else min(member.instance.weight, self._draining[member.group])

    def add(self, group: str, weight: int) -> None:
        self._targets[group] += weight
        self._total += weight

    def add_node(self, offer: Offer) -> None:
        self.add(offer.group, offer.template.weight)
        self._launched[offer] = self._launched.get(offer, 0) + 1
        if self._pool.groups[offer.group].cloud.direct:
            self._correct(offer.group, net_size(offer.size, offer.template.overhead, self._pool.policy), 1)

    def lower(self, group: str, weight: int) -> None:
        self.add(group, -weight)

    def begin_drain(self, member: Member) -> None:
        """The target falls now. The desired capacity falls when the instance is terminated."""
        self._move_to_draining(member.group, member.instance.weight)
        self._correct_for(member, -member.instance.weight)
        self._correction += self._pool.unusable.get(member.instance.id, Resources())

    def cancel_drain(self, member: Member) -> None:
        self._correct_for(member, self.regained_by(member))
        self._move_to_draining(member.group, -self.regained_by(member))

    def _correct_for(self, member: Member, weight: int) -> None:
        group = self._pool.groups[member.group]
        if group.cloud.direct or group.retyped:
            self._correct(group.id, self._pool.size_of(member) * (1 / member.instance.weight), weight)

    def _correct(self, group: str, size: Resources, weight: int) -> None:
        self._correction += (size - self._pool.sizes[group]) * weight

    def _move_to_draining(self, group: str, weight: int) -> None:
        self.lower(group, weight)
        self._unresized[group] -= weight
        self._draining[group] += weight

    def _with_outgoing(self, group: str) -> int:
        return self._targets[group] + self._pool.groups[group].stale + self._draining[group]
