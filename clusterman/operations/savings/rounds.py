"""One pass of the planner's search over all the nodes of a pool, with each move made on paper."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import structs

from clusterman.core.nodes import Cluster, Node
from clusterman.core.pods import Needs
from clusterman.core.resources import CPU, MEMORY, RESOURCES, Resources, as_requests
from clusterman.operations.savings.quick import quick_move
from clusterman.planner.cheapest.offers import Offer
from clusterman.planner.cheapest.problem import Candidate, Limit, Problem, Trial
from clusterman.planner.cheapest.search import Search
from clusterman.planner.consolidation.candidates import Appraisal, why_not_replaceable
from clusterman.planner.consolidation.layout import Layout
from clusterman.planner.consolidation.limits import supplied_by
from clusterman.planner.fit.bins import Bin
from clusterman.planner.fit.prediction import ZONE, Mover
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.group_state import net_size
from clusterman.planner.pool.members import Member
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.safety import pods_to_evict
from clusterman.planner.sizing import Goal, need_for

_MOST_NODES: Final = 36
_MOST_PODS: Final = 600
_MOST_DESTINATIONS: Final = 14
_BYTES_PER_MILLICORE: Final = 2 * 2**20  # of a pod that is not hard to place
_OVERLAP: Final = 0.05  # three minutes of both sets of nodes, against an hour of the saving
# In the search's units, of which a core does about a million in a second.
_WORK_TO_SET_UP: Final = 150  # for each pod
_FULL_SEARCH: Final = 1_000_000
_LEAST_FULL_SEARCH: Final = 1500  # for each pod


class Round(Layout):
    def __init__(self, pool: PoolState, names: Iterator[str], work: int) -> None:
        super().__init__(pool)
        self._names, self._allowed, self._appraisal = names, work, Appraisal(pool)
        self._removed: set[str] = set()
        self._new: dict[str, Offer] = {}
        self._zones = pool.zone_counts.copy()
        asked = {name: pool.allocated[name] for name in RESOURCES if pool.total[name] > 0}
        self._need = need_for(pool, asked)
        self._spare = pool.total - self._need

    @property
    def work(self) -> int:
        return self.prediction.work

    @property
    def changed(self) -> bool:
        return bool(self._removed or self._new)

    def run(self, *, whole: bool) -> Iterator[float]:
        """Yields the share of the nodes that it has searched. Unless `whole`, it stops when its work is spent."""
        self._add_headroom()
        pool = self._pool
        ledger = Ledger(pool, Goal(wanted=0))
        members = [m for group in pool.groups.values() for m in group.serving if not why_not_replaceable(ledger, m)]
        members.sort(key=lambda m: (-self._appraisal.waste(m) / (m.instance.price or 1), m.name))
        waiting = {member.name: len(member.node.load.tasks) + 1 for member in members if member.node}
        for batch in _batches(members):
            left, pods = self._allowed - self.work, sum(waiting[member.name] for member in batch)
            if left <= 0 and not whole:
                return
            share = left * pods // sum(waiting.values()) if whole else left
            problem = self._problem(batch, set(waiting))
            full = share >= _LEAST_FULL_SEARCH * pods
            trial = Search(problem, min(share, _FULL_SEARCH)).best() if full else None
            if trial := trial or quick_move(problem):
                self._make(trial, [batch[position] for position in trial.move.remove])
            self.prediction.work += _WORK_TO_SET_UP * pods
            for member in batch:
                del waiting[member.name]
            yield 1 - len(waiting) / len(members)

    @property
    def launched(self) -> dict[str, str]:
        """The group of each new node."""
        return {name: offer.group for name, offer in self._new.items()}

    def cluster(self) -> Cluster:
        cluster = self._pool.snapshot.cluster
        nodes = [node for node in cluster.nodes if node.name not in self._removed]
        nodes += [_empty_node(self.bins[name], offer) for name, offer in self._new.items()]
        placed = {name: bin.placed for name, bin in self.bins.items() if bin.placed}
        filled = (structs.replace(n, pods=(*n.pods, *placed[n.name])) if n.name in placed else n for n in nodes)
        return structs.replace(cluster, nodes=tuple(filled))

    def _problem(self, batch: Sequence[Member], waiting: set[str]) -> Problem:
        """Nodes that are still `waiting` for their search take no pods, which would only have to move again."""
        pool, movers = self._pool, {member.name: list[Mover]() for member in batch}
        # Pods that are tied to a zone go first, while each zone still has room.
        for turn, mover in enumerate(sorted(self.movers(batch), key=lambda mover: not _tied_to_zone(mover))):
            mover.turn = turn
            movers[mover.origin.name if mover.origin else ""].append(mover)
        candidates = {
            Candidate(
                self.bins[member.name],
                (member.instance.price or 0) - self._appraisal.disruption(member, pods_to_evict(pool.policy, member)),
                movers[member.name],
            ): supplied_by(pool, member, follows_pods=True)
            for member in batch
        }

        def headroom(name: str) -> Limit:
            return Limit(self._spare[name], lambda each: candidates[each][name], lambda offer: -self._gain(offer)[name])

        return Problem(
            self.prediction,
            pool.offers.available,
            candidates=list(candidates),
            staying=self._roomiest(waiting),
            limits=[headroom(name) for name in RESOURCES if self._need[name] > 0 and pool.policy.setpoint < 1],
            zone_counts=self._zones,
            overlap=_OVERLAP,
        )

    def _roomiest(self, waiting: set[str]) -> list[Bin]:
        def room(bin: Bin) -> float:
            return min(bin.free.get(CPU, 0), bin.free.get(MEMORY, 0) / _BYTES_PER_MILLICORE)

        return sorted(self.destinations(waiting), key=room, reverse=True)[:_MOST_DESTINATIONS]

    def _add_headroom(self) -> None:
        """Launch what the daemon would, if the pool is above its setpoint."""
        for name in RESOURCES if self._pool.policy.setpoint < 1 else ():
            offers = [offer for offer in self._pool.offers.available if self._gain(offer)[name] > 0]
            while offers and self._spare[name] < 0:
                short = -self._spare[name]
                offer = min(offers, key=lambda offer: offer.price / min(self._gain(offer)[name], short))
                self._launch(offer, min(sorted(offer.zones), key=self._zones.__getitem__))

    def _gain(self, offer: Offer) -> Resources:
        return net_size(offer.size, offer.template.overhead, self._pool.policy, follows_pods=True)

    def _make(self, trial: Trial, removed: Sequence[Member]) -> None:
        for member in removed:
            self._state.topology.drop_site(member.name)
            self._removed.add(member.name)
            self._zones[member.instance.zone] -= 1
            self._spare -= supplied_by(self._pool, member, follows_pods=True)
            del self.bins[member.name]
        added = zip(trial.offers, trial.bins, strict=True)
        real = {bin: self._launch(offer, bin.labels.get(ZONE, "")) for offer, bin in added}
        for bin, movers in trial.forecast.placed.items():
            for mover in movers:
                self._state.place(mover.pod, mover.kind.rules.needs, real.get(bin, bin))

    def _launch(self, offer: Offer, zone: str) -> Bin:
        name = next(self._names)
        self._new[name], self.bins[name] = offer, offer.bin(name, zone, 0)
        self._state.topology.add_site(self.bins[name])
        self._zones[zone] += 1
        self._spare += self._gain(offer)
        return self.bins[name]


def _tied_to_zone(mover: Mover) -> bool:
    rules = mover.kind.rules
    return bool(rules.wide_keys or mover.pod.claims) and not rules.needs.affinity


def _batches(members: Sequence[Member]) -> Iterator[list[Member]]:
    batch, pods = list[Member](), 0
    for member in members:
        batch.append(member)
        pods += len(member.node.load.tasks) if member.node else 0
        if len(batch) >= _MOST_NODES or pods >= _MOST_PODS:
            yield batch
            batch, pods = [], 0
    if batch:
        yield batch


def _empty_node(bin: Bin, offer: Offer) -> Node:
    """A template has only the total of its DaemonSet pods' requests, so the first pod stands for all."""
    template = offer.template
    needs = Needs(as_requests(template.overhead), ports=template.ports)
    daemons = [structs.replace(pod, needs=needs) for pod in bin.pods[:1]]
    return Node(
        name=bin.name,
        instance_id=bin.name,
        labels=bin.labels,
        taints=bin.taints,
        capacity=bin.allocatable,
        allocatable=bin.allocatable,
        pods=(*daemons, *bin.pods[1:]),
        devices=template.devices,
    )
