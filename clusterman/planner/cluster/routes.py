"""Which pool each pending pod is with. A pod stays with its pool until that pool refuses it or stops answering."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Final

from msgspec import Struct, structs

from clusterman.core.neighbours import Refused
from clusterman.core.nodes import Node
from clusterman.core.plan import PoolReason
from clusterman.core.pods import Pod
from clusterman.planner.cluster.refusals import Refusal, checksum

_RETRY_SECONDS: Final = 30
_SWEEP_SECONDS: Final = 60


class Stage(Enum):
    OFFERED = auto()  # by an estimate, which the pool repeats with its own fresh state
    TAKEN = auto()  # the pool is to buy a node
    SERVED = auto()  # it has room, or the pool has bought its node
    REFUSED = auto()  # by every pool; this one reports it, and buys for it when it can


class Given(Struct, frozen=True):
    """A refusal that a pool gave itself, and that an estimate could not have known."""

    refusal: Refusal
    until: float
    outlook: int  # it also lapses when the pool's outlook has changed
    kept: int  # or when the pool has fewer pending pods than this, since one of their nodes may then be free


class Route(Struct, frozen=True, gc=False):
    pool: str
    stage: Stage
    until: float  # when it is routed again, unless its pool has spoken
    given: Mapping[str, Given] = {}
    reasons: tuple[PoolReason, ...] = ()  # of every pool, if all refuse it
    site: Node | None = None


class Routes:
    def __init__(self) -> None:
        self.by_uid: dict[str, Route] = {}
        self._missing: set[str] = set()
        self._swept = -math.inf

    def restore(self, pool: str, pods: Iterable[Pod], checksums: Collection[int], until: float) -> None:
        """After a restart, the pods that a pool had served are its own again."""
        for pod in pods if checksums else ():
            route = self.by_uid.get(pod.uid)
            if not (route and route.stage is Stage.SERVED) and checksum(pod.uid) in checksums:
                self.by_uid[pod.uid] = Route(pool, Stage.SERVED, until)

    def take_due(
        self, asker: str, pods: Sequence[Pod], now: float, until: float, absent: Callable[[str], bool]
    ) -> tuple[dict[str, Route], set[str]]:
        """Reserves the pods to route for the asker. Returns their routes, and the pools that left one unanswered."""
        due, silent = {}, set()
        for pod in pods:
            route = self.by_uid.get(pod.uid) or Route(asker, Stage.OFFERED, -math.inf)
            mine, lapsed = route.pool == asker, now >= route.until
            if route.stage is Stage.REFUSED:
                if lapsed or absent(route.pool):
                    due[pod.uid] = structs.replace(route, until=now + _RETRY_SECONDS)
            elif mine and asker:
                if route.stage is Stage.OFFERED:
                    due[pod.uid] = Route(asker, Stage.OFFERED, until, route.given)
            # A pool that has broken down since it bought a node will still get that node.
            elif lapsed or (route.pool and route.stage is not Stage.SERVED and absent(route.pool)):
                due[pod.uid] = Route(asker, Stage.OFFERED, until, route.given)
                silent.add(route.pool)
        self.by_uid |= due
        self._sweep(pods, now)
        return due, silent

    def of(self, pool: str, pods: Iterable[Pod]) -> dict[str, Route]:
        routes = ((pod.uid, self.by_uid.get(pod.uid)) for pod in pods)
        return {uid: route for uid, route in routes if route and route.pool == pool}

    def refuse(self, pool: str, given: Mapping[str, Given]) -> bool:
        """Returns whether any of the pods is now due to be routed again."""
        newly = False
        for uid, each in given.items():
            if (route := self.by_uid.get(uid)) and route.pool == pool:
                first = route.stage is not Stage.REFUSED
                newly |= first
                until = -math.inf if first else route.until
                self.by_uid[uid] = Route(pool, Stage.REFUSED, until, {**route.given, pool: each}, route.reasons)
        return newly

    def retry_refused(self) -> None:
        for uid in [uid for uid, route in self.by_uid.items() if route.stage is Stage.REFUSED]:
            self.by_uid[uid] = structs.replace(self.by_uid[uid], until=-math.inf)

    def reopen(self, pool: str, uids: Iterable[str]) -> bool:
        """For served pods that have lost their place to other pods. Returns whether there were any."""
        lost = [
            uid for uid in uids if (route := self.by_uid.get(uid)) and (route.pool, route.stage) == (pool, Stage.SERVED)
        ]
        for uid in lost:
            self.by_uid[uid] = structs.replace(self.by_uid[uid], stage=Stage.OFFERED, site=None)
        return bool(lost)

    def hold(self, pool: str, uids: Iterable[str], stage: Stage, until: float, sites: Mapping[str, Node]) -> None:
        for uid in uids:
            if (route := self.by_uid.get(uid)) and route.pool == pool:
                self.by_uid[uid] = Route(pool, stage, until, route.given, site=sites.get(uid))

    def expected_elsewhere(self, pool: str, pods: Iterable[Pod]) -> tuple[Node, ...]:
        sites: dict[str, tuple[Node, list[Pod]]] = {}
        for pod in pods:
            if (route := self.by_uid.get(pod.uid)) and route.site and route.pool != pool:
                sites.setdefault(route.site.name, (route.site, []))[1].append(pod)
        return tuple(structs.replace(site, pods=tuple(placed)) for site, placed in sites.values())

    def _sweep(self, pods: Sequence[Pod], now: float) -> None:
        """A pod must be missing twice, since one pool's view of the cluster may be older than another's."""
        if now - self._swept >= _SWEEP_SECONDS:
            missing = self.by_uid.keys() - {pod.uid for pod in pods}
            for uid in missing & self._missing:
                del self.by_uid[uid]
            self._missing, self._swept = missing - self._missing, now


def refused_by_all(routes: Mapping[str, Route]) -> tuple[Refused, ...]:
    by_reasons: dict[tuple[PoolReason, ...], set[str]] = {}
    for uid, route in routes.items():
        if route.reasons:
            by_reasons.setdefault(route.reasons, set()).add(uid)
    return tuple(Refused(frozenset(uids), reasons) for reasons, uids in by_reasons.items())


def retry_at(now: float) -> float:
    return now + _RETRY_SECONDS
