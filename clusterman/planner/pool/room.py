"""The places that a pool has for pending pods: its nodes, those on their way, and those that it could launch."""

from collections.abc import Mapping

from clusterman.core.memory import Memory
from clusterman.core.policy import Policy
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import PackingState
from clusterman.planner.pool.devices import awaited_devices
from clusterman.planner.pool.group_choice import GroupChooser
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member, State, has_failed, is_lasting
from clusterman.planner.pool.offers import Offers


class Room:
    """`existing` has the serving, the upcoming and the draining nodes, in that order."""

    def __init__(
        self,
        groups: Mapping[str, GroupState],
        offers: Offers,
        packing_state: PackingState,
        now: float,
        policy: Policy,
        memory: Memory,
    ) -> None:
        self._packing_state, self._now, self._policy, self._memory = packing_state, now, policy, memory
        self._replaced = memory.consolidation.draining
        self.members: dict[str, Member] = {}  # by the name of its bin
        bins = [
            bin
            for group_state in groups.values()
            for member in group_state.members
            if (bin := self._bin(group_state, member))
        ]
        # Newest first, so that a pod lands on the node that was launched for it.
        bins.sort(key=lambda bin: (-bin.created, bin.name))
        self.bins = {bin.name: bin for bin in bins}

        def bin_list(*states: State) -> BinList:
            return BinList(bin for bin in bins if self.members[bin.name].state in states)

        self.existing = bin_list(State.SERVING), bin_list(State.STARTING, State.BOOTING), bin_list(State.DRAINING)
        room = policy.ceiling - sum(group.target - group.stuck for group in groups.values())
        self.chooser = GroupChooser(groups, offers, packing_state, bins, now, room)

    def _bin(self, group_state: GroupState, member: Member) -> Bin | None:
        node, instance, state = member.node, member.instance, member.state
        # A small new node costs less than keeping one that a replacement has nearly emptied.
        if self._memory.just_ended(instance.id, self._now) or (
            state is State.DRAINING and instance.id in self._replaced
        ):
            return None
        if node is None:
            if state is not State.BOOTING or member.stale:
                return None
            template = next(
                (t for t in group_state.templates if t.instance_type == instance.type), group_state.templates[0]
            )
            if group_state.cloud.direct:
                template = group_state.template_of(instance.type)
            launched = self._now if instance.launched is None else instance.launched
            bin = Bin.of_template(template, instance.id, group_state.id, instance.zone, launched)
            if instance.market and instance.market in group_state.cloud.market_labels:
                bin.labels = {**bin.labels, **group_state.cloud.market_labels[instance.market]}
            self._packing_state.topology.add_site(bin)
        elif state is State.STARTING and not has_failed(node):
            bin = Bin.of_node(node, group_state.id)
            usual = {taint for template in group_state.seen_templates for taint in template.taints}
            lasting = (taint for taint in node.taints if is_lasting(taint, self._policy))
            bin.taints = tuple(taint for taint in lasting if taint in usual or not group_state.seen_templates)
            promised = awaited_devices(group_state.cloud, instance.type, group_state.remembered)
            bin.free |= {name: amount for name, amount in promised.items() if not node.allocatable.get(name)}
        elif state is State.SERVING or (state is State.DRAINING and node.ready and self._can_be_untainted(member)):
            bin = Bin.of_node(node, group_state.id)
        else:
            return None
        self.members[bin.name] = member
        return bin

    def _can_be_untainted(self, member: Member) -> bool:
        """While one taint cannot be removed, the others probably cannot. A pod would wait a cycle for each."""
        return not (member.stale or member.drained_by_other or self._memory.stuck_taints)
