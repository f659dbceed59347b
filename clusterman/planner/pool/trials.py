"""Pods that seem to fit and stay pending. One new node is tried for them, and more only if that one helps."""

from collections.abc import Mapping
from typing import Final

from msgspec import structs

from clusterman.core.memory import Trial
from clusterman.core.pods import Pod, Role
from clusterman.planner.fit.bins import Bin

# The scheduler retries a pod within seconds of room appearing. After this long, it knows something that we do not.
SCHEDULER_GRACE_SECONDS: Final = 180
# Long enough that retries cost little. After it the pod gets another try, since the cause may have gone.
_FUTILE_SECONDS: Final = 6 * 3600
_MOST_TRIALS: Final = 5000
_NO_TRIAL: Final = Trial()


class Trials:
    """Tell it what the plan does with each pending pod. A trial of which it hears nothing is forgotten."""

    def __init__(self, earlier: Mapping[str, Trial], now: float) -> None:
        self._now = now
        self._earlier = {
            uid: trial
            for uid, trial in earlier.items()
            if trial.futile_at is None or now - trial.futile_at < _FUTILE_SECONDS
        }
        self._next: dict[str, Trial] = {}
        self._gangs_awaiting_nodes: set[tuple[str, str]] = set()
        self._fitting_in_gangs: list[Pod] = []

    def earlier(self, pod: Pod) -> Trial:
        return self._earlier.get(pod.uid, _NO_TRIAL)

    def unchanged(self, pod: Pod) -> None:
        self._note(pod, self.earlier(pod))

    def awaits_node(self, pod: Pod) -> None:
        self._stop_clock(pod)
        if pod.gang:
            self._gangs_awaiting_nodes.add((pod.namespace, pod.gang))

    def has_no_place(self, pod: Pod, *, futile: bool) -> None:
        if futile:
            self._note(pod, Trial(futile_at=self._now))
        else:
            self._stop_clock(pod)

    def fits(self, pod: Pod, ready_node: Bin) -> Trial:
        trial = self.earlier(pod)
        if trial.fits_since is None:
            trial = structs.replace(trial, fits_since=self._now)
        elif self._now - trial.fits_since >= SCHEDULER_GRACE_SECONDS:
            in_vain = ready_node.created > pod.created and not _has_helped(ready_node, pod)
            trial = Trial(futile_at=self._now) if in_vain else Trial(refused_through=ready_node.created)
        self._note(pod, trial)
        if pod.gang:
            self._fitting_in_gangs.append(pod)
        return trial

    def to_remember(self) -> dict[str, Trial]:
        for pod in self._fitting_in_gangs:
            if (pod.namespace, pod.gang) in self._gangs_awaiting_nodes:
                self._stop_clock(pod)  # it waits for the rest of its gang
        return self._next

    def _stop_clock(self, pod: Pod) -> None:
        trial = self.earlier(pod)
        self._note(pod, trial if trial.fits_since is None else Trial(refused_through=trial.refused_through))

    def _note(self, pod: Pod, trial: Trial) -> None:
        if trial is _NO_TRIAL or trial == _NO_TRIAL:
            self._next.pop(pod.uid, None)
        elif len(self._next) < _MOST_TRIALS:
            self._next[pod.uid] = trial


def _has_helped(node: Bin, pod: Pod) -> bool:
    """Whether it took a pod of the same controller, or any pod that was waiting for a node when it joined."""
    return any(
        (pod.owner and other.owner == pod.owner and other.namespace == pod.namespace)
        or (other.created < node.created and other.role in (Role.SERVICE, Role.BATCH) and not other.ignored)
        for other in node.pods
    )
