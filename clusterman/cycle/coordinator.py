"""Lets the pools of one cluster decide on their own threads, without buying for the same pod or using the same room.

A pool decides from a view of the others, and the decision is checked against them just before it is carried out.
The lock covers only the board. No pool waits for another's I/O, signals or search.

Give each pool's Autoscaler a `seat`. Call `dispatch` when pods become unschedulable, so that only the pools that get
them are woken. For one cycle of each pool: `announce` all, run all, and then run those in `wanted` for growth.
"""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Final

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.neighbours import Neighbours
from clusterman.core.nodes import Cluster
from clusterman.core.plan import Reason
from clusterman.core.policy import Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.snapshot import Reading
from clusterman.planner.cluster.board import Board
from clusterman.planner.cluster.refusals import Cause, Refusal, refusals_of
from clusterman.planner.cluster.routing import route
from clusterman.planner.decide import Decision, decide
from clusterman.planner.pool.state import PoolState
from clusterman.planner.standing import standing_at_rest

_ROUTINGS: Final = 3
_TRIES_WITH_REMOVALS: Final = 3
_TRIES_WITH_PODS: Final = 6
_OVERTAKEN: Final = Reason(
    ReasonCode.POOLS_CHANGED, "other pools kept changing while this one decided, so removals wait for the next cycle"
)


class Coordinator:
    """Any thread may call its methods."""

    def __init__(self, elapsed: Callable[[], float] = time.monotonic) -> None:
        self._lock, self._board, self._elapsed = threading.Lock(), Board(), elapsed
        self._wakers: dict[str, Callable[[], object] | None] = {}

    def seat(self, pool: str, period_seconds: float = 60, wake: Callable[[], object] | None = None) -> "Seat":
        """`wake` asks for a growth-only cycle, and must not wait for it. A pool's promises outlive its seat."""
        with self._lock:
            self._board.enrol(pool, period_seconds, wakes=wake is not None)
            self._wakers[pool] = wake
        return Seat(self, pool)

    def excuse(self, pool: str, why: str) -> None:
        """The pool takes no pods and lends no room, until its next cycle."""
        with self._lock:
            self._board.excuse(pool, why)
        self.release()

    def forget(self, pool: str) -> None:
        with self._lock:
            self._board.forget(pool)
            self._wakers.pop(pool, None)

    def absent(self) -> set[str]:
        """The pools that get no pods until they have been read, for the first time or again."""
        with self._lock:
            return self._board.absent(self._elapsed())

    def wanted(self) -> list[str]:
        """The pools that have been handed pods, and have not looked at them yet."""
        with self._lock:
            return self._board.wanted()

    def usage(self) -> dict[str, tuple[float, float]]:
        """For each cluster limit that is set: how much is used, and the limit."""
        with self._lock:
            return self._board.usage(self._elapsed())

    def dispatch(self, cluster: Cluster, now: float, asker: str = "") -> None:
        """Routes the pending pods that have no pool, or whose pool has given up, and wakes the pools that get them."""
        with self._lock:
            errand = self._board.errand(asker, cluster, now, self._elapsed())
        if errand is None:
            return
        answer = route(errand.question)
        with self._lock:
            handed = self._board.settle(asker, errand, answer, self._elapsed())
        self._wake(handed)

    def release(self) -> None:
        """Wakes the pools that need no longer wait for another to start. Call it often, since that one may hang."""
        with self._lock:
            released = self._board.release(self._elapsed())
        self._wake(released)

    def _wake(self, pools: Iterable[str]) -> None:
        for wake in filter(None, map(self._wakers.get, sorted(pools))):
            wake()


class Seat:
    """One pool's access to the others."""

    def __init__(self, coordinator: Coordinator, pool: str) -> None:
        self._coordinator, self._pool = coordinator, pool
        self._lock, self._board, self._elapsed = coordinator._lock, coordinator._board, coordinator._elapsed

    def recall(self, policy: Policy, memory: Memory) -> None:
        """Call it with the stored memory before reading the groups, which can hang."""
        with self._lock:
            self._board.recall(policy, memory, self._elapsed())
        self._coordinator.release()

    def announce(self, state: PoolState) -> None:
        with self._lock:
            absent = self._board.is_absent(self._pool, self._elapsed())
        at_rest = standing_at_rest(state.among(Neighbours())) if absent else None
        with self._lock:
            self._board.see(state, at_rest, self._elapsed())
        self._coordinator.release()

    def leave(self, why: str) -> None:
        self._coordinator.excuse(self._pool, why)

    def stand_by(self) -> None:
        with self._lock:
            self._board.excuse(self._pool, "another process runs the pool", starting=True)

    def join(self, state: PoolState) -> PoolState:
        """Returns the state with this pool's pods, and with what it must know of the other pools."""
        self.announce(state)
        for _ in range(_ROUTINGS):
            self._coordinator.dispatch(state.observed.cluster, state.now, self._pool)
            with self._lock:
                neighbours = self._board.view(state, self._elapsed())
            state = state.among(neighbours)
            refusals = refusals_of(state)
            with self._lock:
                if not (neighbours.pods and self._board.weigh(state, refusals, self._elapsed())):
                    break
        return state

    def agree(
        self, state: PoolState, reading: Reading, decision: Decision, read: Callable[[PoolState], Reading]
    ) -> tuple[PoolState, Reading, Decision]:
        """Returns a decision that the other pools now count on, with its inputs. `read` must not be slow.

        It is made again if another pool has taken what it needs, or if a limit left pods to hand on.
        """
        tries, growth_only = 0, decision.plan.growth_only
        while not self._commit(state, decision, last=tries >= _TRIES_WITH_PODS):
            tries += 1
            state = self.join(state)
            if tries == _TRIES_WITH_PODS:  # such a decision claims nothing, so nothing can be in its way
                state = state.among(Neighbours(taken=state.policy.cluster_limits.amounts))
            fresh = read(state)
            doubts = (*reading.doubts, *fresh.doubts, *[_OVERTAKEN] * (tries >= _TRIES_WITH_REMOVALS))
            reading = structs.replace(fresh, doubts=tuple(dict.fromkeys(doubts)))
            decision = decide(state, reading, growth_only=growth_only, searched=None if growth_only else decision)
        return state, reading, decision

    def _commit(self, state: PoolState, decision: Decision, *, last: bool) -> bool:
        standing = decision.standing
        assert standing is not None
        over = dict.fromkeys(standing.unbought, Refusal(Cause.OVER_LIMIT, standing.limit)) if standing.limit else {}
        refusals = over | refusals_of(state)
        with self._lock:
            board, elapsed = self._board, self._elapsed()
            if not last and (not board.agrees(state, standing, elapsed) or board.refuse(state, refusals, elapsed)):
                return False
            board.commit(state, decision.plan, decision.memory, standing, refusals, elapsed)
        return True
