"""Submits the pods of a trace to a simulated world, and records how long they wait."""

import functools
from collections.abc import Sequence

from clusterman.core.pods import Needs, Pod, Role
from clusterman.core.resources import Resources, as_requests
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.trace_cluster import TraceCluster
from clusterman.simulator.world import World
from clusterman.traces.demand import Job


class PodReplay:
    """Each pod runs for its duration. A pod that loses its node runs its remaining time on another node."""

    def __init__(self, world: World, jobs: Sequence[Job]) -> None:
        """Replaces the world's cluster, so the world must have no nodes yet."""
        self._world = world
        self._jobs = {f"pod-{number}": job for number, job in enumerate(jobs)}
        self._order = {name: number for number, name in enumerate(self._jobs)}
        self._left = {name: job.seconds for name, job in self._jobs.items()}
        self._started: dict[str, float] = {}
        self._running: dict[str, tuple[str, float]] = {}
        self.occupancy = [(world.now(), Resources(), Resources())]
        self._pods = {
            name: make_pod(name, 0, needs=Needs(as_requests(job.requests.amounts())), role=Role.BATCH)
            for name, job in self._jobs.items()
        }
        self._cluster = world.cluster = TraceCluster(
            world.true_time, world.faults, world.random, lambda time: world.at(time, lambda: None)
        )
        self._cluster.on_bind, self._cluster.on_leave = self._bound, self._left_node

    def start(self) -> None:
        for name, job in self._jobs.items():
            self._world.at(job.arrival, functools.partial(self._arrive, name))

    def waits(self) -> list[float]:
        """Returns how long each pod waited to start. A pod that never started has waited until now."""
        now = self._world.now()
        return [self._started.get(name, now) - job.arrival for name, job in self._jobs.items() if job.arrival <= now]

    def _arrive(self, name: str) -> None:
        self._cluster.submit(self._pods[name], self._order[name])
        self._record_change(name, requested=1)

    def _bound(self, pod: Pod) -> None:
        now = self._world.now()
        self._started.setdefault(pod.owner, now)
        self._running[pod.owner] = pod.uid, now
        self._record_change(pod.owner, running=1)
        self._world.at(now + self._left[pod.owner], lambda: self._finish(pod))

    def _left_node(self, pod: Pod) -> None:
        if self._running.get(pod.owner, ("",))[0] == pod.uid:
            self._left[pod.owner] -= self._world.now() - self._running.pop(pod.owner)[1]
            self._record_change(pod.owner, running=-1)
            # An evicted pod's replacement is created at the eviction, so it comes before the others.
            self._cluster.submit(self._pods[pod.owner], -1 if pod.terminating else self._order[pod.owner])

    def _finish(self, pod: Pod) -> None:
        if self._running.get(pod.owner, ("",))[0] == pod.uid:
            del self._running[pod.owner]
            self._record_change(pod.owner, requested=-1, running=-1)
            self._cluster.delete(pod.uid)

    def _record_change(self, name: str, requested: int = 0, running: int = 0) -> None:
        requests, (_, demand, served) = self._jobs[name].requests, self.occupancy[-1]
        self.occupancy.append((self._world.now(), demand + requests * requested, served + requests * running))
