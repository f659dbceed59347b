"""Replacing a direct group's stale nodes. No group launches "another of the same", so their pods choose the nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import structs

from clusterman.core.pods import Pod
from clusterman.core.policy import Policy
from clusterman.core.protection import Covering, protection_of
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.packing import Packing, PackingState
from clusterman.planner.pool.group_choice import GroupChooser
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.offers import Offers
from clusterman.planner.pool.purchase_plan import buy_cheapest, place_as_scheduled


def outgoing_pods(groups: Iterable[GroupState], policy: Policy, now: float, covering: Covering) -> list[Pod]:
    """The pods that will be created when the stale nodes are drained.

    They count only when a node has just become stale. A node that cannot be drained must not cause launches for ever.
    """
    return [
        structs.replace(pod, created=now)
        for group in groups
        if group.cloud.direct and group.displaced
        for member in group.members
        if member.stale and member.node and member.is_evicted_under(policy)
        if member.interrupted
        or not (member.instance.protection or protection_of(member.node, policy.draining, covering))
        for pod in member.node.load.tasks
        if not (pod.terminating or pod.replaced)
    ]


def buy_replacements(
    state: PackingState, pods: Sequence[Pod], room: BinList, offers: Offers, chooser: GroupChooser
) -> list[Packing]:
    """`room` has the nodes that stay, and the upcoming ones."""
    packings = [Packing(state, same) for same in state.classes(pods, lambda pod: None)]
    place_as_scheduled(state, packings, room)
    if any(packing.left for packing in packings):
        buy_cheapest(state, packings, offers, chooser, Counter())
    for packing in packings:
        packing.refill()
        if packing.left:
            chooser.buy_for(packing)
    return packings
