"""What each pool uses, lends and has promised, and whether a new decision still agrees with the others."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.core.neighbours import Lender, Neighbours, Promise
from clusterman.core.policy import DISRUPTIONS, Policy
from clusterman.core.resources import TOLERANCE
from clusterman.planner.cluster.usage import Usage

MOST_WANTS: Final = 200


class Standing(Struct, frozen=True, kw_only=True):
    """What a decision means for the other pools."""

    lender: Lender
    usage: Usage = {}
    wants: tuple[Usage, ...] = ()  # each node or drain that a cluster limit has held back
    leaving: frozenset[str] = frozenset()  # names of nodes
    starts_removals: bool = False
    promises: tuple[Promise, ...] = ()
    evictions: Mapping[str, int] = {}
    unbought: frozenset[str] = frozenset()  # uids of pods that need a node and got none
    limit: str | None = None  # why not, unless they only wait for the next period


class _Entry(Struct):
    standing: Standing
    priority: int
    until: float


class Standings:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._version = 0

    def __contains__(self, pool: str) -> bool:
        return pool in self._entries

    def forget(self, pool: str) -> None:
        self._entries.pop(pool, None)

    def agrees(self, policy: Policy, seen: Neighbours, standing: Standing, now: float) -> bool:
        """Whether the other pools have left alone what a decision counted on since it saw them."""
        if seen.version != self._version and self._claims_more(policy.pool, standing):
            return False
        before, taken = self._usage_of(policy.pool), self._taken(policy, now)
        return not any(
            used > before.get(name, 0) * (1 + TOLERANCE)
            and taken[name] > seen.taken.get(name, 0) * (1 + TOLERANCE)
            and used + taken[name] > limit * (1 + TOLERANCE)
            for name, limit in policy.cluster_limits.amounts.items()
            for used in (standing.usage.get(name, 0),)
        )

    def publish(self, policy: Policy, standing: Standing, until: float, *, growth_only: bool = False) -> bool:
        """Returns whether the pool now uses less of a limit."""
        self._version += self._claims_more(policy.pool, standing)
        before = self._usage_of(policy.pool)
        if entry := self._entries.get(policy.pool):
            # A drain that waits is not checked again, and keeps its room.
            waiting = standing.leaving - {promise.origin for promise in standing.promises}
            kept = (promise for promise in entry.standing.promises if promise.origin in waiting)
            drains = (want for want in entry.standing.wants if growth_only and DISRUPTIONS in want)
            standing = structs.replace(standing, promises=(*standing.promises, *kept), wants=(*standing.wants, *drains))
        self._entries[policy.pool] = _Entry(standing, policy.pool_priority, until)
        return any(standing.usage.get(name, 0) < used for name, used in before.items() if name != DISRUPTIONS)

    def expect(self, pool: str, wants: Sequence[Usage]) -> None:
        """Nodes that the pool is about to ask for, so that it need not be the fastest to keep its turn."""
        if wants and (entry := self._entries.get(pool)):
            entry.standing = structs.replace(entry.standing, wants=(*entry.standing.wants, *wants)[:MOST_WANTS])

    def stop_lending(self, pool: str) -> None:
        if entry := self._entries.get(pool):
            lender = structs.replace(entry.standing.lender, most=None)
            entry.standing = structs.replace(entry.standing, lender=lender, wants=())

    def seen_by(self, policy: Policy, now: float) -> Neighbours:
        """A pool that has been silent for too long lends nothing, and its drains have stopped."""
        others = [e.standing for pool, e in sorted(self._entries.items()) if pool != policy.pool and now < e.until]
        evictions: Counter[str] = Counter()
        for standing in others:
            evictions.update(standing.evictions)
        return Neighbours(
            lenders=tuple(standing.lender for standing in others if standing.lender.nodes),
            promises=tuple(promise for standing in others for promise in standing.promises),
            evictions=dict(evictions),
            taken=self._taken(policy, now),
            version=self._version,
        )

    def total(self, name: str, now: float, without: str | None = None) -> float:
        """A silent pool's nodes still run."""
        return math.fsum(
            entry.standing.usage.get(name, 0)
            for pool, entry in self._entries.items()
            if pool != without and (name != DISRUPTIONS or now < entry.until)
        )

    def _taken(self, policy: Policy, now: float) -> dict[str, float]:
        limits, own = policy.cluster_limits.amounts, self._usage_of(policy.pool)
        taken = {name: self.total(name, now, policy.pool) for name in limits}
        first = [e for e in self._entries.values() if limits and e.priority > policy.pool_priority and now < e.until]
        for entry in sorted(first, key=lambda entry: -entry.priority):
            for want in entry.standing.wants:
                after = {name: taken[name] + want[name] for name in limits if want.get(name)}
                # What is left is kept only for a node that it suffices for. One that never fits must block nobody.
                if all(amount + own.get(name, 0) <= limits[name] * (1 + TOLERANCE) for name, amount in after.items()):
                    taken |= after
        return taken

    def _usage_of(self, pool: str) -> Usage:
        return self._entries[pool].standing.usage if pool in self._entries else {}

    def _claims_more(self, pool: str, standing: Standing) -> bool:
        before = self._entries[pool].standing.promises if pool in self._entries else ()
        return standing.starts_removals or not _promised(standing.promises) <= _promised(before)


def _promised(promises: Sequence[Promise]) -> set[tuple[str, str]]:
    return {(promise.node, pod.uid) for promise in promises for pod in promise.pods}
