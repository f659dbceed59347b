"""Where the pool's pending pods would go: free room first, then upcoming nodes, then new ones."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.filler import is_filler
from clusterman.core.memory import Memory, Trial
from clusterman.core.plan import PendingPods, Reason
from clusterman.core.pods import Needs, Pod, Role
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import CPU, MEMORY, PODS, Requests, Resources, add_to, as_requests, offered
from clusterman.core.snapshot import Snapshot
from clusterman.core.wording import duration, some
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import Packing, PackingState
from clusterman.planner.fit.rules import Rules
from clusterman.planner.pool.disruption_budgets import BudgetIndex
from clusterman.planner.pool.group_state import GroupState
from clusterman.planner.pool.members import Member, State
from clusterman.planner.pool.offers import Offers
from clusterman.planner.pool.other_pools import count_expected
from clusterman.planner.pool.outgoing import buy_replacements, outgoing_pods
from clusterman.planner.pool.purchase_plan import buy_cheapest, place_as_scheduled
from clusterman.planner.pool.purchases import Obstacle, Purchase
from clusterman.planner.pool.room import Room
from clusterman.planner.pool.trials import Trials

_SURELY_ALLOCATABLE: Final = 0.85
_MOST_NAMES: Final = 20
_MOST_NOT_ADMITTED: Final = 5


class Demand(Struct, frozen=True):
    pods: int = 0  # unschedulable pods of the pool, whatever happens to them
    pending: Resources = Resources()  # of those that a node of the pool could hold
    purchases: tuple[Purchase, ...] = ()
    reserved: Mapping[str, tuple[Pod, ...]] = {}  # by instance id
    # How growth for the pods is shared between the groups. None when any group would do.
    shares: Mapping[str, float] | None = None
    reports: tuple[PendingPods, ...] = ()
    reported: tuple[Sequence[Pod], ...] = ()  # every pod of each report
    trials: Mapping[str, Trial] = {}
    filters: Mapping[str, Mapping[Hashable, Rules]] = {}  # for each new node: the rules of its pods, by node_kind
    placed: Sequence[tuple[Pod, Bin]] = ()  # the pods whose place may matter to other pods
    over_limit: bool = False  # pods need more nodes than max_capacity allows, and those are not planned
    not_admitted: tuple[PendingPods, ...] = ()  # pods of no pool, whose selectors or tolerations suit no group
    replacements: tuple[Purchase, ...] = ()  # for the pods of direct groups' nodes that have just become stale


def assess_demand(
    groups: Mapping[str, GroupState], offers: Offers, snapshot: Snapshot, policy: Policy, memory: Memory
) -> Demand:
    routed = snapshot.neighbours.pods if snapshot.neighbours else None
    pods = [
        pod
        for pod in snapshot.cluster.pending
        if (routed is None or pod.uid in routed or pod.nominated_node)
        and pod.role is not Role.DAEMON
        and (pod.nominated_node or may_be_ours(pod, policy))
    ]
    outgoing = outgoing_pods(groups.values(), policy, snapshot.now, BudgetIndex(snapshot.cluster.budgets).covering)
    if not (pods or outgoing or policy.spare_pods):
        return Demand()
    assessment = _Assessment(groups, offers, snapshot, policy, memory)
    demand = assessment.of(pods)
    return structs.replace(demand, replacements=assessment.nodes_for(outgoing)) if outgoing else demand


def may_be_ours(pod: Pod, policy: Policy) -> bool:
    label = pod.labels.get(policy.pool_label_key)
    return label == policy.pool or (label is None and policy.claim_unlabelled_pods)


def exclusion(pod: Pod, policy: Policy, now: float) -> Reason | None:
    """Why the pod is no reason for the pool to grow."""
    if pod.ignored:
        return Reason(ReasonCode.POD_IGNORED, "an annotation says not to scale up for it")
    if is_filler(pod, policy.pod_priority_cutoff):
        return Reason(ReasonCode.POD_IGNORED, f"priority is below pod_priority_cutoff ({policy.pod_priority_cutoff})")
    if now - pod.created > policy.pending_pods_max_scheduling_seconds:
        limit = duration(policy.pending_pods_max_scheduling_seconds)
        return Reason(ReasonCode.POD_IGNORED, f"older than pending_pods_max_scheduling_seconds ({limit})")
    return None


def describe(obstacles: Mapping[str, Obstacle]) -> str:
    by_message: dict[str, list[str]] = {}
    for group, obstacle in obstacles.items():
        by_message.setdefault(obstacle.message, []).append(group)
    return "; ".join(f"{message} ({some(groups, 5)})" for message, groups in by_message.items())


class _Assessment:
    def __init__(
        self, groups: Mapping[str, GroupState], offers: Offers, snapshot: Snapshot, policy: Policy, memory: Memory
    ) -> None:
        self._groups, self._offers, self._now, self._policy = groups, offers, snapshot.now, policy
        self._packing_state = PackingState(snapshot.cluster)
        count_expected(self._packing_state, snapshot)
        room = Room(groups, offers, self._packing_state, snapshot.now, policy, memory)
        self._members, self._bins, self._existing, self._chooser = room.members, room.bins, room.existing, room.chooser
        self._growable = {name for name, group in groups.items() if not group.cloud.stale}
        self._pods = 0
        self._placed: list[tuple[Pod, Bin]] = []
        self._not_admitted: dict[Hashable, tuple[Rules, list[Pod]]] = {}
        self._filters: dict[str, dict[Hashable, Rules]] = {}
        self._pending: dict[str, int] = {}
        self._loads: list[tuple[Bin, Requests, int]] = []  # how many pods of each size are expected where
        self._only_some_groups_suit = False
        self._by_reason: dict[tuple[Reason, tuple[str, ...]], list[Pod]] = {}
        self._trials = Trials(memory.trials, snapshot.now)

    def of(self, pods: Sequence[Pod]) -> Demand:
        for pod in sorted((pod for pod in pods if pod.nominated_node), key=lambda pod: pod.key):
            bin = self._bins.get(pod.nominated_node or "")
            if bin is not None and not is_filler(pod, self._policy.pod_priority_cutoff):
                self._packing_state.place(pod, pod.needs_with_companion, bin)
        classes = self._packing_state.classes([pod for pod in pods if not pod.nominated_node], self._distinction)
        packings: Iterable[Packing] = filter(None, map(self._admit, classes))
        if self._offers.differ:
            packings = list(packings)
            self._place_together(packings)
        for packing in packings:
            self._assess(packing)
        for number, spare in enumerate(self._policy.spare_pods):
            self._keep_room(number, *spare)
        reports = (
            PendingPods(len(pods), tuple(pod.key for pod in pods[:_MOST_NAMES]), groups, reason)
            for (reason, groups), pods in self._by_reason.items()
        )
        return Demand(
            pods=self._pods,
            pending=Resources.of(self._pending),
            purchases=tuple(self._chooser.purchases),
            reserved={self._members[name].instance.id: tuple(b.placed) for name, b in self._bins.items() if b.placed},
            shares=self._shares() if self._only_some_groups_suit else None,
            reports=tuple(reports),
            reported=tuple(self._by_reason.values()),
            trials=self._trials.to_remember(),
            filters=self._filters,
            placed=self._placed,
            over_limit=bool(self._chooser.over_limit),
            not_admitted=tuple(self._not_admitted_reports()),
        )

    def nodes_for(self, outgoing: Sequence[Pod]) -> tuple[Purchase, ...]:
        """Call it after `of`, so that pending pods come first. These pods reserve no room."""
        usable = (bin for bins in self._existing[:2] for bin in bins.bins if not self._members[bin.name].stale)
        earlier = len(self._chooser.purchases)
        for packing in buy_replacements(self._packing_state, outgoing, BinList(usable), self._offers, self._chooser):
            for _, bin in packing.placed:
                self._filters.setdefault(bin.name, {})[packing.rules.node_kind] = packing.rules
        return tuple(self._chooser.purchases[earlier:])

    def _distinction(self, pod: Pod) -> tuple[Reason | None, bool, float | None]:
        """What sets a pod apart from its equals: an exclusion, its pool label, or nodes that it has been refused."""
        trial = self._trials.earlier(pod)
        excluded = exclusion(pod, self._policy, self._now) or (_FUTILE if trial.futile_at is not None else None)
        return excluded, self._policy.pool_label_key in pod.labels, trial.refused_through

    def _admit(self, pods: list[Pod]) -> Packing | None:
        """None if the pods are not this pool's, or are no reason to grow."""
        excluded, labelled, refused_through = self._distinction(pods[0])
        packing = Packing(self._packing_state, pods, refused_through)
        if not labelled and not self._chooser.admits(packing.rules):
            self._not_admitted.setdefault(packing.rules.node_kind, (packing.rules, []))[1].extend(pods)
            return None
        self._pods += len(pods)
        if excluded:
            for pod in pods:
                self._trials.unchanged(pod)
            self._report(excluded, (), pods)
            return None
        return packing

    def _not_admitted_reports(self) -> Iterator[PendingPods]:
        """Each reason asks every group, so only the first few kinds of pod get their own."""
        kinds = list(self._not_admitted.values())
        for rules, pods in kinds[:_MOST_NOT_ADMITTED]:
            yield _not_admitted(pods, self._chooser.why_barred(rules))
        if others := [pod for _, pods in kinds[_MOST_NOT_ADMITTED:] for pod in pods]:
            yield _not_admitted(others, "`clusterman why` gives the reason for each")

    def _place_together(self, packings: Sequence[Packing]) -> None:
        """Use the room that there is for every class, so that the new nodes can be chosen for all that are left."""
        serving, upcoming, draining = self._existing
        for packing in packings:
            packing.fill(serving)
        place_as_scheduled(self._packing_state, packings, upcoming)
        for packing in packings:
            packing.fill(draining)
        if any(packing.left for packing in packings):
            zones = Counter(member.instance.zone for group in self._groups.values() for member in group.members)
            buy_cheapest(self._packing_state, packings, self._offers, self._chooser, zones)

    def _assess(self, packing: Packing) -> None:
        for bin_list in () if self._offers.differ else (*self._existing, self._chooser.bin_list):
            packing.fill(bin_list)
        if self._offers.differ:
            packing.refill()
        obstacles = self._chooser.buy_for(packing) if packing.left else {}
        counted = self._note_placements(packing)
        if packing.rules.involves_neighbours:
            self._placed += packing.placed
        if packing.left:
            counted += self._note_leftovers(list(packing.left), obstacles)
        if counted:
            add_to(self._pending, packing.rules.needs.requests, counted)
            if not self._only_some_groups_suit:
                self._only_some_groups_suit = not self._growable <= self._chooser.holders(packing.rules)

    def _keep_room(self, number: int, pods: int, size: Resources) -> None:
        """Placeholder pods take room after the real ones, and get new nodes in the same way. They are not demand."""
        needs = Needs(as_requests({**size.amounts(), PODS: 1}))
        spare = [Pod("headroom", f"spare-{number}-{n}", "", needs, created=self._now) for n in range(pods)]
        packing = Packing(self._packing_state, spare)
        for bin_list in (*self._existing, self._chooser.bin_list):
            packing.fill(bin_list)
        if packing.left and (obstacles := self._chooser.buy_for(packing)):
            detail = "; ".join(f"{obstacle.message} ({group})" for group, obstacle in obstacles.items())
            self._report(Reason(ReasonCode.HEADROOM_SHORT, f"no room can be kept: {detail}"), (), list(packing.left))

    def _note_placements(self, packing: Packing) -> int:
        """Report the placed pods, and say how many of them count as demand."""
        counted = 0
        by_bin: dict[Bin, list[Pod]] = {}
        for pod, bin in packing.placed:
            by_bin.setdefault(bin, []).append(pod)
        for bin, pods in by_bin.items():
            member = self._members.get(bin.name)
            state = member.state if member else None
            expected = []
            if member is None:
                self._filters.setdefault(bin.name, {})[packing.rules.node_kind] = packing.rules
            for pod in pods:
                if state is not State.SERVING or (member and member.labels_to_set):
                    self._trials.awaits_node(pod)
                    expected.append(pod)
                elif self._trials.fits(pod, bin).futile_at is not None:
                    self._report(_FUTILE, (), [pod])
                else:
                    expected.append(pod)
            self._report(_PLACED[state], (bin.group,), expected)
            if not self._fits_only_by_catalogue(packing, bin, member):
                counted += len(expected)
            self._loads.append((bin, packing.rules.needs.requests, len(expected)))
        return counted

    def _shares(self) -> dict[str, float]:
        """How many nodes of each group the pods fill."""
        shares: defaultdict[str, float] = defaultdict(float)
        for bin, requests, pods in self._loads:
            shares[bin.group] += pods * _share_of_node(requests, bin)
        for group, nodes in self._chooser.over_limit.items():
            shares[group] += nodes
        return dict(shares)

    def _fits_only_by_catalogue(self, packing: Packing, bin: Bin, member: Member | None) -> bool:
        """Whether the pod fits only by the catalogue, which reserves nothing. It gets its node, but no headroom."""
        group = self._groups[bin.group]
        if group.cloud.direct or (member and member.state is State.SERVING):
            return False
        if group.seen_templates:
            # Headroom is counted in the group's present nodes. For a type that is larger, it would be far too much.
            asked = packing.rules.needs.requests
            return all(any(offered(t.allocatable, name) < n for name, n in asked) for t in group.seen_templates)
        requests = dict(packing.rules.needs.requests)
        return any(requests.get(name, 0) > _SURELY_ALLOCATABLE * bin.allocatable.get(name, 0) for name in (CPU, MEMORY))

    def _note_leftovers(self, pods: list[Pod], obstacles: dict[str, Obstacle]) -> int:
        """Report the pods with no place, and say how many of them count as demand."""
        detail = describe(obstacles)
        holders = tuple(group for group, obstacle in obstacles.items() if obstacle.could_hold)
        disproved = [group for group, obstacle in obstacles.items() if obstacle.disproved]
        futile = bool(disproved) and not holders and not any(self._has_nodes_coming(group) for group in disproved)
        for pod in pods:
            self._trials.has_no_place(pod, futile=futile)
        if holders:
            self._report(Reason(ReasonCode.POD_BLOCKED, f"waiting for a group that can grow: {detail}"), holders, pods)
            # As demand, they would make a direct group launch whatever it still can, which they could not use.
            useless = not self._chooser.over_limit and all(self._groups[group].cloud.direct for group in holders)
            return 0 if useless else len(pods)
        self._report(
            Reason(ReasonCode.POD_UNFIT, f"no new node could help: {detail or 'the pool has no group'}"), (), pods
        )
        return 0

    def _has_nodes_coming(self, group: str) -> bool:
        """Whether a node may yet turn out to suit the pods. A booting instance of a measured type will not."""
        measured = {template.instance_type for template in self._groups[group].seen_templates}
        coming = (self._members[bin.name] for bin in self._existing[1].bins if bin.group == group)
        return any(member.node or member.instance.type not in measured for member in coming)

    def _report(self, reason: Reason, groups: tuple[str, ...], pods: list[Pod]) -> None:
        if pods:
            self._by_reason.setdefault((reason, groups), []).extend(pods)


def _not_admitted(pods: Sequence[Pod], detail: str) -> PendingPods:
    reason = Reason(ReasonCode.POD_NOT_ADMITTED, f"left to other pools, since no new node here suits it: {detail}")
    return PendingPods(len(pods), tuple(pod.key for pod in pods[:_MOST_NAMES]), (), reason)


def _share_of_node(requests: Requests, bin: Bin) -> float:
    return max((amount / max(offered(bin.allocatable, name), amount) for name, amount in requests), default=1.0)


_FUTILE: Final = Reason(
    ReasonCode.POD_NOT_HELPED,
    "a node launched for it has joined and the scheduler still cannot place it, so no more are launched for six hours; "
    "`kubectl describe pod` gives the scheduler's reason, and a re-created pod gets a new try",
)
_ON_ITS_WAY: Final = Reason(ReasonCode.POD_AWAITS_NODE, "fits on a node that is on its way")
_PLACED: Final[dict[State | None, Reason]] = {
    State.SERVING: Reason(ReasonCode.POD_HAS_ROOM, "fits on a running node"),
    State.STARTING: _ON_ITS_WAY,
    State.BOOTING: _ON_ITS_WAY,
    State.DRAINING: Reason(ReasonCode.POD_HAS_ROOM, "fits on a node whose drain is cancelled"),
    None: Reason(ReasonCode.POD_NEEDS_NODE, "needs a new node"),
}
