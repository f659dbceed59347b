"""Evicts the pods of several drains in the plan's order. Only the pool manager's thread calls it."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Final

from clusterman.actions.drain import HOLD_SECONDS, Drain
from clusterman.core.pods import Pod

# The scheduler needs this long to bind the pod that replaces an evicted one.
BIND_SECONDS: Final = 0.2
_FIRST_RETRY_SECONDS: Final = 0.5


class EvictionOrder:
    """One drain at a time is granted the pods of one turn. It reads its node, evicts them, and reports back."""

    def __init__(self, elapsed: Callable[[], float]) -> None:
        self._elapsed = elapsed
        self._evicting: Drain | None = None
        self._turn: int | None = None  # of the latest grant
        self._evicted_at = -math.inf
        self._evicted_turn: int | None = None
        self._retry_at: dict[str, float] = {}  # by pod uid
        # By workload, so that many replicas under one exhausted budget do not each hold the others back.
        self._refused_since: dict[tuple[str, str], float] = {}
        self.due = math.inf  # when `grant` should be called again, if no drain reports before that

    def renumber(self, drains: Sequence[Drain]) -> None:
        """Call this with each new plan, whose turns cannot be compared with the last one's."""
        self._turn = self._evicted_turn = None
        pods = [pod for drain in drains if drain.ordered for pod in drain.running or ()]
        uids, workloads = {pod.uid for pod in pods}, {_workload(pod) for pod in pods}
        self._retry_at = {uid: time for uid, time in self._retry_at.items() if uid in uids}
        self._refused_since = {key: time for key, time in self._refused_since.items() if key in workloads}

    def grant(self, drains: Sequence[Drain], busy: Collection[str]) -> None:
        """Makes the next drain due, if its turn has come. `busy` has the subjects that are in the middle of a step."""
        self.due = math.inf
        if self._evicting or not any(drain.ordered for drain in drains) or not all(map(_is_ready, drains)):
            return
        now = self._elapsed()
        turn, pods = self._next_pods(drains, now)
        if not pods:
            return
        if turn != self._evicted_turn and now < self._evicted_at + BIND_SECONDS:
            self.due = self._evicted_at + BIND_SECONDS
            return
        self.due = math.inf
        if drain := next((drain for drain, _ in pods if drain.subject not in busy), None):
            self._evicting, self._turn = drain, turn
            drain.granted, drain.due = tuple(pod for owner, pod in pods if owner is drain), now

    def step_finished(self, drain: Drain) -> None:
        """Call this after each step of a drain, once its `due` has been set."""
        if drain is not self._evicting:
            return
        now, left = self._elapsed(), {pod.uid for pod in drain.running or ()}
        for pod in drain.granted:
            if pod.uid not in left:
                self._evicted_at, self._evicted_turn = now, self._turn
                self._refused_since.pop(_workload(pod), None)
                continue
            waited, slowest = now - self._refused_since.setdefault(_workload(pod), now), drain.policy.retry_seconds
            delay = min(_FIRST_RETRY_SECONDS + waited / 10, slowest) if waited < HOLD_SECONDS else slowest
            self._retry_at[pod.uid] = drain.due if drain.failing else now + delay
        self._evicting, drain.granted = None, ()

    def _next_pods(self, drains: Sequence[Drain], now: float) -> tuple[int, list[tuple[Drain, Pod]]]:
        """Returns the earliest turn that has pods to evict now, and those pods. Lowers `due` for those that wait."""
        turns: dict[int, list[tuple[Drain, Pod]]] = {}
        for drain in drains:
            if drain.ordered:
                turn_of = dict(zip(drain.removal.pods, drain.removal.turns, strict=True))
                for pod in drain.running or ():
                    turns.setdefault(turn_of.get(pod.uid, 0), []).append((drain, pod))
        for turn in sorted(turns):
            ready, held = [], False
            for drain, pod in turns[turn]:
                retry_at = self._retry_at.get(pod.uid, now)
                if retry_at <= now:
                    ready.append((drain, pod))
                    continue
                self.due = min(self.due, retry_at)
                if now < (until := self._refused_since.get(_workload(pod), -math.inf) + HOLD_SECONDS):
                    held, self.due = True, min(self.due, until)
            if ready or held:
                return turn, ready
        return 0, []


def _is_ready(drain: Drain) -> bool:
    """An empty node has no turns, but it would take the evicted pods if it had no taint."""
    if drain.ordered:
        return drain.checked
    return drain.tainted or drain.removal.node is None or bool(drain.removal.pods)


def _workload(pod: Pod) -> tuple[str, str]:
    return pod.namespace, pod.owner or pod.uid
