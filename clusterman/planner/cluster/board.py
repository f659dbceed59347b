"""What the pools of one cluster have told each other. Every method is quick; the search is in routing.py.

`elapsed` is a time in seconds that only rises. It is not compared with the times of a snapshot.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.memory import Memory
from clusterman.core.neighbours import Lender, Neighbours
from clusterman.core.nodes import Cluster, Node
from clusterman.core.plan import Plan, PoolReason
from clusterman.core.pods import Pod, Role
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.wording import duration
from clusterman.planner.cluster.refusals import Cause, Refusal, to_buy_for
from clusterman.planner.cluster.routes import Given, Route, Routes, Stage, refused_by_all, retry_at
from clusterman.planner.cluster.routing import Answer, Question, Sighting, site_of
from clusterman.planner.cluster.standings import Standing, Standings
from clusterman.planner.pool.demand import may_be_ours
from clusterman.planner.pool.state import PoolState

PATIENCE_SECONDS: Final = 30
# After a start, the longest wait for a pool that has not been read, because it may have bought nodes.
_START_SECONDS: Final = 15
# If its store has said what it bought, it is awaited only for its priority and prices: this long after the latest pool.
_STRAGGLER_SECONDS: Final = 2
_SLACK_SECONDS: Final = 120
# How long a pool's own refusal stands if nothing changes. Whether a pod fits can change without notice.
_LIMIT_SECONDS: Final = 600
_OTHER_SECONDS: Final = 60
_LONGEST_MESSAGE: Final = 300


class _Pool(Struct):
    period: float = 60
    patience: float = PATIENCE_SECONDS
    sighting: Sighting | None = None
    seen: float = -math.inf
    excuse: str | None = "the pool has not started yet"
    target: int = 0
    abilities: object = None
    outlook: int = 0  # rises when it may be able to grow again
    wanted: bool = False
    starting: bool = False  # it is expected to be seen at any moment
    recalled: Policy | None = None  # set once its stored memory has been read, while it is starting
    counted: bool = False  # that memory said what it uses of each cluster limit
    memory: Memory | None = None  # until the pods that it served have been looked for

    @property
    def lifetime(self) -> float:
        """Of what it publishes."""
        return 2 * self.period + _SLACK_SECONDS

    @property
    def hold(self) -> float:
        """How long a pod waits for the node that the pool has bought, if the pool is not heard from again."""
        policy = self.sighting.policy if self.sighting else self.recalled
        return max(self.lifetime, policy.boot_deadline if policy else 0)

    def absence(self, elapsed: float) -> str | None:
        late = elapsed - self.seen >= self.lifetime
        return self.excuse or (
            f"the pool has not finished a cycle for over {duration(self.lifetime)}" if late else None
        )


class Errand(Struct, frozen=True):
    """Pods to route. `routes` has what was known of each, to tell whether somebody else was faster."""

    question: Question
    routes: Mapping[str, Route]


class Board:
    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}
        self._routes, self._standings = Routes(), Standings()
        self._started = (-math.inf, -math.inf)  # when the first pool was seen: by its snapshot, and elapsed
        self._latest_start = -math.inf  # when a pool was last seen for the first time
        self._held: set[str] = set()  # pools that may have had to wait for the others to start
        self._held_by_limits: set[str] = set()

    def enrol(self, name: str, period: float, *, wakes: bool) -> None:
        pool = self._pools.setdefault(name, _Pool())
        pool.period, pool.patience = period, PATIENCE_SECONDS + (0 if wakes else period)
        pool.starting = pool.excuse is not None

    def excuse(self, name: str, why: str, *, starting: bool = False) -> None:
        pool = self._pools.setdefault(name, _Pool())
        pool.excuse, pool.wanted, pool.starting = why, False, starting
        if starting:
            pool.recalled, pool.counted = None, False
        self._standings.stop_lending(name)

    def recall(self, policy: Policy, memory: Memory, elapsed: float) -> None:
        """What a starting pool had bought and used before. It stands even if the pool then hangs or cannot be read."""
        pool = self._pools.get(policy.pool)
        if pool is None or not pool.starting or pool.recalled:
            return
        pool.recalled, pool.memory = policy, memory
        pool.counted = policy.cluster_limits.amounts.keys() <= memory.cluster_usage.keys()
        if memory.cluster_usage:
            standing = Standing(lender=Lender(policy.pool, ()), usage=memory.cluster_usage)
            self._standings.publish(policy, standing, elapsed + pool.lifetime)

    def forget(self, name: str) -> None:
        self._pools.pop(name, None)
        self._standings.forget(name)

    def wanted(self) -> list[str]:
        return sorted(name for name, pool in self._pools.items() if pool.wanted)

    def absent(self, elapsed: float) -> set[str]:
        return {name for name, pool in self._pools.items() if pool.absence(elapsed)}

    def is_absent(self, name: str, elapsed: float) -> bool:
        return name not in self._pools or self._pools[name].absence(elapsed) is not None

    def usage(self, elapsed: float) -> dict[str, tuple[float, float]]:
        latest = max(self._pools.values(), key=lambda pool: pool.seen, default=None)
        limits = latest.sighting.policy.cluster_limits.amounts if latest and latest.sighting else {}
        return {name: (self._standings.total(name, elapsed), limit) for name, limit in limits.items()}

    def see(self, state: PoolState, at_rest: Standing | None, elapsed: float) -> None:
        """`at_rest` is for a pool that was absent, and stands until it has decided."""
        name, snapshot = state.policy.pool, state.snapshot
        pool = self._pools.setdefault(name, _Pool())
        if all(each.excuse for each in self._pools.values()):
            self._started = state.now, elapsed
        if pool.starting:
            self._latest_start = elapsed
        pool.starting, pool.memory = False, None
        groups = [(g.id, g.cloud.max_size, g.last_resort, not g.cannot_grow) for g in state.groups.values()]
        abilities = (state.policy, snapshot.pause, groups, [len(g.unavailable) for g in state.groups.values()])
        changed = abilities != pool.abilities or state.target < pool.target
        pool.outlook += changed
        if changed or at_rest:
            self._routes.retry_refused()
        pool.abilities, pool.target, pool.seen, pool.excuse = abilities, state.target, elapsed, None
        pool.sighting = Sighting(
            structs.replace(snapshot, cluster=Cluster(), neighbours=None), state.policy, state.memory
        )
        if at_rest:
            self._standings.publish(state.policy, at_rest, elapsed + pool.lifetime)
            self._routes.restore(name, snapshot.cluster.pending, state.memory.served, elapsed + pool.hold)

    def release(self, elapsed: float) -> set[str]:
        """The pools that had to wait for others to start, and now need not."""
        if not (self._held or self._held_by_limits):
            return set()
        released: set[str] = set()
        for held, awaited in ((self._held, self._awaited(elapsed)), (self._held_by_limits, self._uncounted(elapsed))):
            if not awaited:
                released |= held & self._pools.keys()
                held.clear()
        for name in released:
            self._pools[name].wanted = True
        return released

    def errand(self, asker: str, cluster: Cluster, now: float, elapsed: float) -> Errand | None:
        """The pods that are due to be routed, if there are any. `asker` is a pool, or empty."""
        if asker in self._pools:
            self._pools[asker].wanted = False
        absent = self.absent(elapsed)
        if len(absent) == len(self._pools):
            return None
        pods = _routable(cluster)
        for name, pool in self._pools.items():
            if pool.memory and (left := pool.hold - max(now - (pool.memory.observed_at or 0), 0)) > 0:
                self._routes.restore(name, pods, pool.memory.served, elapsed + left)
            pool.memory = None
        if awaited := self._awaited(elapsed):
            self._held.update([asker] if pods else ())
            pods = [pod for pod in pods if not self._waits_for(awaited, pod)]
        due, silent = self._routes.take_due(
            asker, pods, elapsed, elapsed + PATIENCE_SECONDS, lambda name: name in absent or name not in self._pools
        )
        for name in silent & self._pools.keys() - absent - {asker}:
            self.excuse(name, f"the pool did not answer within {duration(self._pools[name].patience)}")
        if not due:
            return None
        served, unserved = dict[str, list[Pod]](), dict[str, list[Pod]]()
        for pod in pods:
            if pod.uid not in due and (route := self._routes.by_uid[pod.uid]).stage is not Stage.REFUSED:
                (served if route.stage is Stage.SERVED else unserved).setdefault(route.pool, []).append(pod)
        present = [pool.sighting for pool in self._pools.values() if pool.sighting and not pool.absence(elapsed)]
        kept = {name: len(served.get(name, ())) + len(unserved.get(name, ())) for name in self._pools}
        refusals = {uid: self._standing_refusals(route, kept, elapsed) for uid, route in due.items() if route.given}
        asked = [pod for pod in pods if pod.uid in due]
        return Errand(Question(cluster, now, present, asked, served, unserved, refusals), due)

    def settle(self, asker: str, errand: Errand, answer: Answer, elapsed: float) -> set[str]:
        """Returns the other pools that have been handed pods."""
        handed: set[str] = set()
        verdicts: dict[tuple[int, str], tuple[str, tuple[PoolReason, ...]]] = {}
        for uid, before in errand.routes.items():
            if self._routes.by_uid.get(uid) is not before:
                continue
            if (place := answer.places.get(uid)) and place.pool in self._pools:
                stage = Stage.OFFERED if place.has_room and place.pool != asker else Stage.TAKEN
                until = elapsed + self._pools[place.pool].patience
                route = Route(place.pool, stage, until, before.given, site=place.site)
            elif refusals := answer.refusals.get(uid):
                key = id(refusals), before.pool
                if key not in verdicts:
                    verdicts[key] = self._verdict(refusals, before.pool, elapsed)
                route = Route(verdicts[key][0], Stage.REFUSED, retry_at(elapsed), before.given, verdicts[key][1])
            else:
                continue
            self._routes.by_uid[uid] = route
            if (route.pool, route.stage, bool(route.reasons)) != (before.pool, before.stage, bool(before.reasons)):
                handed.add(route.pool)
        for name, wants in answer.wants.items():
            self._standings.expect(name, wants)
        handed = handed & self._pools.keys() - {asker}
        for name in handed:
            self._pools[name].wanted = True
        return handed

    def view(self, state: PoolState, elapsed: float) -> Neighbours:
        name, pods = state.policy.pool, _routable(state.snapshot.cluster)
        routes = {uid: r for uid, r in self._routes.of(name, pods).items() if r.stage is not Stage.OFFERED}
        seen, limits = self._standings.seen_by(state.policy, elapsed), state.policy.cluster_limits.amounts
        if limits and (uncounted := self._uncounted(elapsed)):
            seen = structs.replace(seen, taken=limits, uncounted=uncounted)
            self._held_by_limits.add(name)
        return structs.replace(
            seen,
            pods=frozenset(routes),
            refused=refused_by_all(routes),
            expected=self._routes.expected_elsewhere(name, pods) if routes else (),
        )

    def weigh(self, state: PoolState, refusals: Mapping[str, Refusal], elapsed: float) -> bool:
        """Notes what the pool makes of its pods, before it decides. Returns whether any is to be routed again."""
        name = state.policy.pool
        if (pool := self._pools.get(name)) is None:
            return False
        reports = zip(state.demand.reports, state.demand.reported, strict=True)
        have_room = (pod.uid for report, pods in reports if report.reason.code in _HAVE_ROOM for pod in pods)
        self._routes.hold(name, have_room, Stage.SERVED, elapsed + pool.hold, _sites(state))
        # The scheduler may have given their node to another pool's pods. Then that pool's node is free for them.
        reopened = self._routes.reopen(name, to_buy_for(state))
        return self.refuse(state, refusals, elapsed) or reopened

    def refuse(self, state: PoolState, refusals: Mapping[str, Refusal], elapsed: float) -> bool:
        name, seen = state.policy.pool, state.snapshot.neighbours or Neighbours()
        outlook, kept = self._pools[name].outlook if name in self._pools else 0, len(seen.pods - refusals.keys())
        given = {
            each: Given(each, elapsed + _LIMIT_SECONDS, outlook, kept)
            if each.cause in _LIMITS
            else Given(each, elapsed + _OTHER_SECONDS, outlook, 0)
            for each in set(refusals.values())
        }
        return self._routes.refuse(name, {uid: given[refusal] for uid, refusal in refusals.items()})

    def agrees(self, state: PoolState, standing: Standing, elapsed: float) -> bool:
        """Whether a decision may still be carried out: its pods are its own, and so is all that it counts on."""
        seen, routes = state.snapshot.neighbours or Neighbours(), self._routes.by_uid
        lost = any(uid in routes and routes[uid].pool != state.policy.pool for uid in seen.pods)
        return not lost and self._standings.agrees(state.policy, seen, standing, elapsed)

    def commit(
        self,
        state: PoolState,
        plan: Plan,
        memory: Memory,
        standing: Standing,
        refused: Mapping[str, Refusal],
        elapsed: float,
    ) -> None:
        name, seen = state.policy.pool, state.snapshot.neighbours or Neighbours()
        if (pool := self._pools.get(name)) is None or pool.sighting is None:
            return
        if self._standings.publish(state.policy, standing, elapsed + pool.lifetime, growth_only=plan.growth_only):
            for each in self._pools.values():
                each.outlook += 1
            self._routes.retry_refused()
        kept, sites = seen.pods - refused.keys(), _sites(state)
        self._routes.hold(name, kept - standing.unbought, Stage.SERVED, elapsed + pool.hold, sites)
        self._routes.hold(name, kept & standing.unbought, Stage.TAKEN, elapsed + pool.lifetime, sites)
        # A direct group's launches are in the memory.
        desired = {change.id: change.desired for change in plan.groups if change.desired != change.current_desired}
        groups = tuple(
            structs.replace(group, desired=desired[group.id]) if group.id in desired and not group.direct else group
            for group in state.snapshot.groups
        )
        pool.sighting = Sighting(structs.replace(pool.sighting.snapshot, groups=groups), state.policy, memory)
        pool.seen, pool.target, pool.excuse = elapsed, max(pool.target, plan.applied_target or 0), None

    def _starting(self, elapsed: float) -> dict[str, _Pool]:
        patient = elapsed < self._started[1] + _START_SECONDS
        return {name: pool for name, pool in self._pools.items() if pool.starting} if patient else {}

    def _awaited(self, elapsed: float) -> list[_Pool]:
        straggling = elapsed >= self._latest_start + _STRAGGLER_SECONDS
        return [pool for pool in self._starting(elapsed).values() if not (pool.recalled and straggling)]

    def _uncounted(self, elapsed: float) -> tuple[str, ...]:
        return tuple(name for name, pool in self._starting(elapsed).items() if not pool.counted)

    def _waits_for(self, awaited: Sequence[_Pool], pod: Pod) -> bool:
        if pod.created > self._started[0] or pod.uid in self._routes.by_uid:
            return False
        return any(pool.recalled is None or may_be_ours(pod, pool.recalled) for pool in awaited)

    def _standing_refusals(self, route: Route, kept: Mapping[str, int], elapsed: float) -> dict[str, Refusal]:
        return {
            name: given.refusal
            for name, given in route.given.items()
            if elapsed < given.until and name in self._pools and given.outlook == self._pools[name].outlook
            if kept[name] >= given.kept
        }

    def _verdict(
        self, refusals: Mapping[str, Refusal], holder: str, elapsed: float
    ) -> tuple[str, tuple[PoolReason, ...]]:
        """The pool that a pod waits in when all refuse it, and each pool's reason."""
        ranked = []
        for name, pool in self._pools.items():
            absence = pool.absence(elapsed)
            refusal = Refusal(Cause.ABSENT, absence or "the pool has only just started")
            refusal = refusal if absence else refusals.get(name, refusal)
            # Between failing pools the pod stays where it is, or each would ask for a node in turn.
            stays = refusal.cause is Cause.FAILING and name == holder
            rank = pool.sighting.rank if pool.sighting else (0, name)
            ranked.append(((refusal.cause, not stays, rank), PoolReason(name, refusal.message[:_LONGEST_MESSAGE])))
        reasons = tuple(reason for _, reason in sorted(ranked, key=lambda entry: entry[0]))
        return reasons[0].pool if reasons else holder, reasons


_LIMITS: Final = (Cause.OVER_LIMIT, Cause.LIMITED)
_HAVE_ROOM: Final = (ReasonCode.POD_HAS_ROOM, ReasonCode.POD_AWAITS_NODE)


def _routable(cluster: Cluster) -> Sequence[Pod]:
    """A nominated pod has its node already."""
    return [pod for pod in cluster.pending if pod.role is not Role.DAEMON and not pod.nominated_node]


def _sites(state: PoolState) -> dict[str, Node]:
    return {pod.uid: site for pod, bin in state.demand.placed if (site := site_of(pod, bin))}
