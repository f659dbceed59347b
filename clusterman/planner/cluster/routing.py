"""Which pool takes each pending pod: room anywhere, then the highest priority, then the cheapest node.

This is an estimate from what the pools last saw. The pool that gets a pod checks it, and may refuse it.
"""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct, structs

from clusterman.core.memory import Memory
from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Pod
from clusterman.core.policy import Policy
from clusterman.core.snapshot import Snapshot
from clusterman.planner.cluster.refusals import PAUSED, Cause, Refusal, failing
from clusterman.planner.cluster.usage import Usage, purchase_usage
from clusterman.planner.fit.bin_list import BinList
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.packing import Packing, PackingState
from clusterman.planner.pool.demand import describe, exclusion, may_be_ours
from clusterman.planner.pool.purchases import Obstacle, Quote
from clusterman.planner.pool.room import Room
from clusterman.planner.pool.state import PoolState


class Sighting(Struct, frozen=True):
    """A pool as it last saw itself, with the nodes that it then asked for. The snapshot has no cluster."""

    snapshot: Snapshot
    policy: Policy
    memory: Memory

    @property
    def rank(self) -> tuple[int, str]:
        return -self.policy.pool_priority, self.policy.pool


class Question(Struct, frozen=True):
    cluster: Cluster
    now: float
    pools: Sequence[Sighting]
    pods: Sequence[Pod]
    # Pods that are routed already, by pool. They have the first claim to its room.
    served: Mapping[str, Sequence[Pod]] = {}
    unserved: Mapping[str, Sequence[Pod]] = {}  # their pool has yet to buy for them
    refusals: Mapping[str, Mapping[str, Refusal]] = {}  # that pools have given, by uid and pool


class Place(Struct, frozen=True):
    pool: str
    has_room: bool  # on a node that runs or has been asked for
    site: Node | None = None


class Answer(Struct, frozen=True):
    places: Mapping[str, Place]  # by uid
    refusals: Mapping[str, Mapping[str, Refusal]]  # for the other pods, by uid and pool
    wants: Mapping[str, Sequence[Usage]]  # the new nodes that each pool is expected to buy


def route(question: Question) -> Answer:
    return _Router(question).answer()


def site_of(pod: Pod, bin: Bin) -> Node | None:
    """Its place, if that may matter to the other pools' pods."""
    needs = pod.needs
    matters = needs.spread or needs.affinity or needs.anti_affinity
    return Node(bin.name, labels=bin.labels, taints=bin.taints) if matters else None


class _Pool:
    def __init__(self, sighting: Sighting, packing_state: PackingState) -> None:
        snapshot = structs.replace(sighting.snapshot, cluster=packing_state.cluster)
        state = self.state = PoolState(snapshot, sighting.policy, sighting.memory)
        self.name, self.policy = state.policy.pool, state.policy
        room = Room(state.groups, state.offers, packing_state, state.now, state.policy, state.memory)
        self.chooser = chooser = room.chooser
        for group in state.groups.values():
            if group.unfilled and not group.last_resort:
                offer = state.offers.of(group.id)[0]
                for _ in range(group.unfilled // offer.template.weight):
                    chooser.buy(offer)
        serving, upcoming, draining = room.existing
        # A paused pool cancels no drain.
        self.lists = (serving, upcoming, chooser.bin_list, BinList() if snapshot.pause else draining)

    def refusal(self, packing: Packing, now: float) -> Refusal | None:
        """What rules the pool out, whatever room it has."""
        pod, key = packing.left[0], self.policy.pool_label_key
        if not may_be_ours(pod, self.policy):
            why = f"its label {key} names pool {pod.labels[key]}" if key in pod.labels else f"it has no label {key}"
            return Refusal(Cause.FOREIGN, why)
        if key not in pod.labels and not self.chooser.admits(packing.rules):
            return Refusal(Cause.FOREIGN, self.chooser.why_barred(packing.rules))
        excluded = exclusion(pod, self.policy, now)
        return Refusal(Cause.UNFIT, excluded.message) if excluded else None

    def quote(self, packing: Packing) -> Quote | Refusal:
        quote = self.chooser.quote(packing)
        if not isinstance(quote, Quote):
            return _refusal_for(quote)
        if self.state.snapshot.pause:
            return PAUSED
        group = self.state.groups[quote.group]
        return failing(group) if group.last_resort else quote


class _Class(Struct):
    packing: Packing
    pools: tuple[_Pool, ...]  # that may take it, by rank
    refusals: dict[str, Refusal]


class _Router:
    def __init__(self, question: Question) -> None:
        self._question, self._state = question, PackingState(question.cluster)
        self._pools = [_Pool(each, self._state) for each in sorted(question.pools, key=lambda each: each.rank)]
        self._label_keys = sorted({pool.policy.pool_label_key for pool in self._pools})
        self._age_limits = sorted({pool.policy.pending_pods_max_scheduling_seconds for pool in self._pools})

    def answer(self) -> Answer:
        classes = [self._class_of(pods) for pods in self._state.classes(self._question.pods, self._distinction)]
        for pool in self._pools:
            self._place_routed(pool)
        earlier = {pool: len(pool.chooser.purchases) for pool in self._pools}
        self._use_room(classes)
        room = {bin for each in classes for _, bin in each.packing.placed}
        for each in classes:
            self._buy(each)

        owners = {bin: pool.name for pool in self._pools for bins in pool.lists for bin in bins.bins}
        places = {
            pod.uid: Place(owners[bin], bin in room, site_of(pod, bin))
            for each in classes
            for pod, bin in each.packing.placed
            if bin in owners
        }
        refusals: dict[str, Mapping[str, Refusal]] = {}
        for each in classes:
            lost = [pod for pod, bin in each.packing.placed if bin not in owners]  # on nodes of failing groups
            refusals |= {pod.uid: each.refusals for pod in (*each.packing.left, *lost)}
        wants = {
            pool.name: [purchase_usage(pool.state, each) for each in pool.chooser.purchases[earlier[pool] :]]
            for pool in self._pools
            if pool.policy.cluster_limits.amounts
        }
        return Answer(places, refusals, wants)

    def _distinction(self, pod: Pod) -> Hashable:
        age = self._question.now - pod.created
        return (
            pod.ignored,
            *map(pod.labels.get, self._label_keys),
            *(age > limit for limit in self._age_limits),
            *self._question.refusals.get(pod.uid, {}).items(),
        )

    def _class_of(self, pods: list[Pod]) -> _Class:
        packing, refusals = Packing(self._state, pods), dict(self._question.refusals.get(pods[0].uid, {}))
        for pool in self._pools:
            if refusal := pool.refusal(packing, self._question.now):
                refusals[pool.name] = refusal
        return _Class(packing, tuple(pool for pool in self._pools if pool.name not in refusals), refusals)

    def _place_routed(self, pool: _Pool) -> None:
        for routed, buys in ((self._question.served, False), (self._question.unserved, True)):
            for pods in self._state.classes(routed.get(pool.name, ())):
                packing = Packing(self._state, pods)
                for bins in pool.lists:
                    packing.fill(bins)
                if buys and packing.left:
                    pool.chooser.buy_for(packing)

    def _use_room(self, classes: Sequence[_Class]) -> None:
        """Pods with few pools to choose from go first, so that the others do not take the only room that they have."""
        merged: dict[tuple[_Pool, ...], list[BinList]] = {}
        for each in sorted(classes, key=lambda each: len(each.pools)):
            if each.pools not in merged:
                tiers = zip(*(pool.lists for pool in each.pools), strict=True)
                merged[each.pools] = [BinList(bin for bins in tier for bin in bins.bins) for tier in tiers]
            for bins in merged[each.pools]:
                each.packing.fill(bins)

    def _buy(self, each: _Class) -> None:
        packing = each.packing
        for pool in each.pools:
            packing.fill(pool.chooser.bin_list)
        while packing.left:
            waiting, ranked = len(packing.left), []
            for pool in each.pools:
                quote = pool.quote(packing)
                if isinstance(quote, Refusal):
                    each.refusals[pool.name] = quote
                else:
                    ranked.append(((-pool.policy.pool_priority, quote.price_per_pod, pool.name), pool))
            for _, pool in sorted(ranked, key=lambda entry: entry[0]):
                if packing.left and (obstacles := pool.chooser.buy_for(packing, last_resort=False)):
                    each.refusals[pool.name] = _refusal_for(obstacles)
            # Nodes in one pool's zone may have opened another pool's zone to a spread.
            if len(packing.left) == waiting:
                return


def _refusal_for(obstacles: Mapping[str, Obstacle]) -> Refusal:
    limited = any(obstacle.could_hold for obstacle in obstacles.values())
    return Refusal(Cause.LIMITED if limited else Cause.UNFIT, describe(obstacles) or "the pool has no group")
