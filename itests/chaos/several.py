"""Fault runs with several pools in one process. `python -m itests.chaos.several 200` runs that many.

The pools' cycles overlap as the daemon's threads make them: each can stall between its view and its decision.
With an even seed every pod fills a node, so that the checks can count nodes exactly.
"""

import math
import random
import sys
from collections import Counter

from clusterman.core.policy import ClusterLimits, ConsolidationPolicy
from clusterman.core.record import PoolId
from clusterman.core.selectors import Requirement
from clusterman.core.snapshot import Pause
from clusterman.simulator.cluster import Budget, make_pod
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.shared_world import SharedPool, SharedWorld
from clusterman.simulator.world import World
from itests.chaos.reporting import Reporting, new_parser, run_seeds
from itests.chaos.several_checks import CHECKS
from tests.support.builders import Asks, size
from tests.support.priced import PODS_ONLY, tight

STORM_MINUTES = 25
LASTING_MINUTES = 15
CALM_MINUTES = 25
_STEP_SECONDS = 15


class _Overlapping(SharedWorld):
    def __init__(self, run):
        super().__init__(run.world, list(run.pools.values()))
        self._run, self._stalled = run, {}  # by pool: its cycle, the answer to send it, and when

    def _periodic(self, name):
        if name not in self._stalled:
            self._resume(name, self.autoscalers[name].overlapping.periodic(), None)

    def _grow(self, name):
        self.on_record(self.autoscalers[name].overlapping.grow())

    def _step(self, name):
        if name in self._stalled and self._stalled[name][2] <= self.world.monotonic():
            self._resume(name, *self._stalled.pop(name)[:2])
        delay = super()._step(name)
        return min(delay, self._stalled[name][2] - self.world.monotonic()) if name in self._stalled else delay

    def _resume(self, name, cycle, answer):
        try:
            job = cycle.send(answer)
        except StopIteration as end:
            self.on_record(end.value)
        else:
            self._stalled[name] = cycle, job.call(), self.world.monotonic() + self._run.rng.choice((0, 0, 1, 3, 8))


class Run(Reporting):
    def __init__(self, seed, trace=None):
        self.rng, self.world, self._trace = random.Random(seed), World(seed=seed, tick_seconds=15), trace
        self.whole_nodes = seed % 2 == 0
        self.violations, self.counts = [], Counter()
        self.latest = {}  # each pool's record, since the process started
        self._disturbed_until, self._faults = Counter(), Counter()  # by pool
        self.changed_at = -math.inf  # by somebody else, or by the scheduler
        self._repairs = []
        self.limits = ClusterLimits(
            max_cpus=self.rng.choice((None, None, 48, 60)), max_disruptions=self.rng.choice((None, 1, 2))
        )
        self.pools = {name: self._pool(name) for name in "abcd"[: self.rng.choice((2, 3, 4, 4))]}
        self._deploy()
        self.world.cluster.on_bind = lambda pod: setattr(self, "changed_at", self.world.now() + 0.001)
        self.checks = [check(self) for check in CHECKS]
        self._start()

    def is_disturbed(self, name):
        return self._faults[name] or self.world.monotonic() < self._disturbed_until[name]

    def play(self):
        world, rng = self.world, self.rng
        world.faults.rates = {fault: rng.choice((0, 0.01)) for fault in Fault} | {Fault.CRASH: 0.001}
        for _ in range(STORM_MINUTES):
            for disturb in rng.choices(self._disturbances(), k=rng.choice((0, 0, 1, 1, 2))):
                self._change(disturb)
            self._minutes(1)
        self._repair()

        # Pool a has no limit of its own, and must serve the pods while another pool stays broken.
        rng.choice((self._hang, self._pause, self._refuse_launches))(rng.choice(list(self.pools)[1:]), math.inf)
        self._change(self._scale)
        self._minutes(LASTING_MINUTES)
        self._tell("after_lasting_fault")

        self._repair()
        self._minutes(CALM_MINUTES - 10)
        self._tell("calm")
        self._minutes(10)
        self._tell("finish")
        self.counts.update(launches=len(world.lives), evictions=world.cluster.evictions)
        return self

    def _pool(self, name):
        rng, first = self.rng, name == "a"
        least = 3 if name == "b" else rng.choice((0, 0, 0, 2))
        kind = SimulatedType(name, size(4), rng.choice((0.1, 0.2, 0.2)))
        group = {"labels": {"clusterman.com/pool": name}, "join_seconds": rng.choice((30, 60, 120))}
        if rng.random() < 0.3:
            self.world.add_direct_group(name, [kind], least, **group)
        else:
            self.world.add_typed_group(name, kind, least, **group)
        policy = tight(
            pool_priority=rng.randint(0, 2),
            min_capacity=least,
            max_capacity=None if first else rng.choice((None, 4, 6)),
            max_hourly_cost=None if first else rng.choice((None, None, 0.8)),
            setpoint=1 if self.whole_nodes else rng.choice((0.8, 1)),
            boot_timeout_seconds=300,
            consolidation=ConsolidationPolicy(enabled=rng.random() < 0.6, after_seconds=60),
            cluster_limits=self.limits,
        )
        # With a signal that asks for nothing, busy nodes are surplus, and only room keeps them.
        signal = PODS_ONLY if rng.random() < 0.4 else Asks(cpus=0)
        return SharedPool(PoolId("prod", name), {name}, policy, signal)

    def _deploy(self):
        cluster = self.world.cluster
        for name in ("web", "api", "jobs"):
            cpus = 3 if self.whole_nodes else self.rng.choice((0.5, 1, 1.5, 3))
            cluster.deploy(make_pod(name, cpus), self.rng.randint(2, 4), grace_seconds=self.rng.choice((5, 40)))
        cluster.budgets.append(Budget("web", (Requirement("app", "In", ("web",)),), 1))

    def _start(self):
        self.latest.clear()
        self.process = _Overlapping(self)
        self.process.on_record = self._recorded
        for name in self.pools:
            self.process.cycle_due[name] += self.rng.choice((0, 0, 2, 5))

    def _minutes(self, minutes):
        for _ in range(minutes * 60 // _STEP_SECONDS):
            try:
                self.process.run(_STEP_SECONDS)
                self.process.coordinator.dispatch(self._cluster(), self.world.now())
            except Crash:
                self.note("the process is killed")
                self.counts["restarts"] += 1
                self.world.sleep(self.rng.uniform(0, 20))
                self._start()
            self._tell("after_step")

    def _cluster(self):
        rates, self.world.faults.rates = self.world.faults.rates, {}
        cluster, self.world.faults.rates = self.world.cluster.cluster(), rates
        return cluster

    def _recorded(self, record):
        self.counts["cycles"] += 1
        self.counts["handovers"] += bool(
            record.replacement and record.replacement.across_pools and record.replacement.stage.finished
        )
        if self._trace:
            pending = [f"{each.count} {each.reason.code}" for each in record.pending]
            self.note(f"{record.pool} {'growth' if record.growth_only else 'CYCLE'} {pending} {record.summary}")
        self.latest[record.pool] = record
        self._tell("after_cycle", record)

    def _tell(self, hook, *arguments):
        for check in self.checks:
            getattr(check, hook)(*arguments)

    def _disturbances(self):
        def for_a_while(disturb):
            return lambda: disturb(self.rng.choice(list(self.pools)), self.rng.choice((45, 120, 400)))

        faults = (self._hang, self._pause, self._refuse_launches, self._break_boots)
        return [*[self._scale] * 6, *[self._finish_pods] * 4, self._interrupt, *map(for_a_while, faults)]

    def _change(self, disturb):
        self._tell("after_step")
        disturb()
        self.world.tick()
        self.changed_at = self.world.now()
        self._tell("after_step")

    def _scale(self):
        workload = self.rng.choice(list(self.world.cluster.workloads.values()))
        workload.replicas = self.rng.choice((0, 2, 4, 4, 7))
        self.note(f"* {workload.model.name} gets {workload.replicas} replicas")

    def _finish_pods(self):
        """In one pool, which leaves room there for the pods of the others."""
        cluster, group = self.world.cluster, self.world.cloud.by_id[self.rng.choice([*self.pools, *"bbbb"])]
        pods = [pod for node in cluster.nodes.values() if node.instance_id in group.instances for pod in node.pods]
        for pod in pods[: self.rng.choice((1, 2, 9))]:
            if not pod.terminating:
                self.note(f"* {pod.key} finishes")
                cluster.workloads[pod.owner].replicas -= 1
                cluster.delete(pod.uid)

    def _interrupt(self):
        if alive := [instance for group in self.world.cloud.by_id.values() for instance in group.alive]:
            instance = self.rng.choice(alive)
            self.note(f"* {instance.id} is interrupted")
            self._excuse(self.world.lives[instance.id].group, 300)
            self.world.cloud.interrupt(instance.id)

    def _hang(self, name, seconds):
        self._set(name, seconds, "hung", lambda on: setattr(self.pools[name], "hung", on))

    def _pause(self, name, seconds):
        self._set(name, seconds, "paused", lambda on: self.pools[name].store.set_pause(Pause(0) if on else None))

    def _refuse_launches(self, name, seconds):
        group = self.world.cloud.by_id[name]
        self._set(name, seconds, "refused", lambda on: setattr(group, "launch_error", "no capacity" if on else None))

    def _break_boots(self, name, seconds):
        self._set(name, seconds, "unjoined", lambda on: setattr(self.world.cloud.by_id[name], "never_join", on))

    def _set(self, name, seconds, what, switch):
        def repair():
            if repair in self._repairs:
                self._repairs.remove(repair)
                switch(False)
                self.note(f"* {name} is no longer {what}")
                self._faults[name] -= 1
                self._excuse(name, 70 if what in ("hung", "paused") else 700)

        self.note(f"* {name} is {what} for {seconds} s")
        self.counts[what] += 1
        self._faults[name] += 1
        switch(True)
        self._repairs.append(repair)
        if seconds < math.inf:
            self.world.after(seconds, repair)

    def _excuse(self, name, seconds):
        self._disturbed_until[name] = max(self._disturbed_until[name], self.world.monotonic() + seconds)

    def _repair(self):
        self.world.faults.clear()
        for repair in list(self._repairs):
            repair()


def run(seed, trace=None):
    return Run(seed, trace).play()


def main():
    return run_seeds(new_parser("itests.chaos.several", "Run several pools under faults.").parse_args(), run)


if __name__ == "__main__":
    sys.exit(main())
