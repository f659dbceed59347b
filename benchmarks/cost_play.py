"""One run of benchmarks/cost.py: the production autoscaler and the daemon's loop, on a simulated cluster."""

import time
from collections import Counter
from typing import NamedTuple

from msgspec import structs

from benchmarks.cost_workloads import DAEMON, MIB, PHASES
from clusterman.core.pods import Needs, Pod, PodTerm, Role, Spread
from clusterman.core.policy import ConsolidationPolicy, DrainPolicy, Policy
from clusterman.core.resources import CPU, MEMORY, PODS, as_requests
from clusterman.core.selectors import HOSTNAME, ZONE_LABELS, Toleration, selector_of
from clusterman.daemon.loop import Loop
from clusterman.signals import PendingPodsSignal, SignalSource
from clusterman.simulator.control_plane import PercentBudget
from clusterman.simulator.world import World

PLAYERS = ("unpriced", "plain", "groups", "catalogue")
_ZONES = ("zone-a", "zone-b", "zone-c")
_GROUP_TYPES = [f"{family}.{size}" for family in ("c6a", "m6a", "r6a") for size in ("2xlarge", "12xlarge")]
_BOOT = {"join_seconds": 3, "join_stdev": 0.3, "terminate_seconds": 1}
_CREATE_SECONDS = 0.04  # between two new pods
_STEP_SECONDS, _QUIET_SECONDS, _PHASE_LIMIT_SECONDS = 10, 75, 900
_SETTLE_LIMIT_SECONDS = 86_400


class Phase(NamedTuple):
    name: str
    cost: float
    types: Counter
    evictions: int
    launches: int
    pending_seconds: float
    waiting: int
    settled: bool
    seconds: float
    replacements: list


class Run(NamedTuple):
    phases: list[Phase]
    lost: int
    failures: list[str]
    cpu_seconds: float


def policy_for(player):
    """No headroom and no delays, because only the packing is judged."""
    return Policy(
        setpoint=1,
        target_capacity_margin=0,
        max_capacity=10_000,
        max_weight_to_add=10_000,
        max_tasks_to_kill=1000,
        draining=DrainPolicy(retry_seconds=2),
        consolidation=ConsolidationPolicy(enabled=player in ("groups", "catalogue"), after_seconds=0),
    )


def _add_groups(world, player, types):
    if player == "catalogue":
        world.add_direct_group("nodes", types.values(), zones=_ZONES, **_BOOT)
        return
    for kind in map(types.get, _GROUP_TYPES):
        for zone in _ZONES:
            name, settings = f"{kind.name}-{zone}", {"zones": (zone,), "shields_new_instances": True, **_BOOT}
            if player == "unpriced":
                shape = {"instance_type": kind.name, "allocatable": kind.allocatable, "catalogue": kind.catalogue}
                world.add_group(name, **shape, **settings)
            else:
                world.add_typed_group(name, kind, **settings)


def _deploy(world, app):
    labels = {"app": app.name}
    replicas = selector_of(labels)
    needs = Needs(
        requests=as_requests({CPU: app.millicpus, MEMORY: app.mib * MIB, PODS: 1}),
        node_selector=selector_of({"clusterman.com/pool": world.pool.pool}),
        spread=(Spread(ZONE_LABELS[0], replicas),) if app.rule == "zones" else (),
        anti_affinity=(PodTerm(HOSTNAME, replicas, ("default",)),) if app.rule == "apart" else (),
    )
    if app.budget:
        world.cluster.budgets.append(PercentBudget(app.name, replicas, 25))
    model = Pod("default", app.name, app.name, needs, labels, owner=f"ReplicaSet/{app.name}")
    return world.cluster.deploy(model, 0, grace_seconds=0)


class Game:
    """It is also the Work that the daemon's loop runs."""

    period_seconds, leading, periodic_running = 10, True, False

    def __init__(self, player, policy, types, apps, seed):
        self.world = world = World(seed=seed, kube_scheduler=True)
        self._types, self._apps = types, apps
        _add_groups(world, player, types)
        cluster = world.cluster
        cluster.pod_ready_seconds, cluster.late_daemons = 0.2, True
        cluster.create_seconds = _CREATE_SECONDS
        needs = Needs(as_requests(DAEMON), tolerations=(Toleration(operator="Exists"),))
        cluster.daemons.append(Pod("default", "agent", "agent", needs, {"app": "agent"}, owner="DaemonSet/agent"))
        self._workloads = [_deploy(world, app) for app in apps]
        signal = SignalSource("pending_pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})
        self._autoscaler = world.autoscaler(policy, signal)
        self._loop = Loop(world.monotonic)
        cluster.on_unschedulable = lambda pod: self._loop.pod_arrived()
        cluster.on_bind, cluster.on_leave = self._on_bind, self._on_change
        self._changed_at, self._pending_seconds = world.now(), 0.0
        self._replacements, self._failures = {}, []

    def cycle(self, *, growth_only):
        record = self._autoscaler.run(growth_only=growth_only)
        if record.replacement:
            self._replacements[record.replacement.since] = record.replacement
        self._failures += [outcome.message for outcome in record.outcomes if outcome.failed]

    def advance(self):
        return self._autoscaler.manager.advance()

    def reload(self, *, forced):
        return False

    def play(self):
        began = time.process_time()
        self._run_for(15)
        phases = [self.play_phase(number) for number in range(len(PHASES))]
        return Run(phases, len(self.world.harm), self._failures, time.process_time() - began)

    def start_pods(self, phase):
        """On the nodes that are there, before the autoscaler runs."""
        self.world.sleep(5)
        for app, workload in zip(self._apps, self._workloads, strict=True):
            workload.replicas = app.replicas[phase]
        self.world.sleep(120)

    def run_until_quiet(self, quiet_seconds):
        """Returns the seconds until the last change, and the number of replacements."""
        began = self._changed_at = self.world.now()
        while self._waiting() or self.world.now() - self._changed_at < quiet_seconds:
            if self.world.now() - began > _SETTLE_LIMIT_SECONDS:
                raise TimeoutError(f"the pool has not settled in a simulated day; {self._waiting()} pods are waiting")
            self._run_for(_STEP_SECONDS)
        return self._changed_at - began, len(self._replacements)

    @property
    def cost(self):
        return sum(self._types[name].price * count for name, count in self._running_types().items())

    def _running_types(self):
        return Counter(instance.type for group in self.world.cloud.by_id.values() for instance in group.alive)

    def _on_change(self, pod):
        # Every node has a DaemonSet pod, so this also notices nodes that come and go.
        self._changed_at = self.world.now()

    def _on_bind(self, pod):
        self._on_change(pod)
        if pod.role is not Role.DAEMON:
            self._pending_seconds += self.world.now() - pod.created

    def _run_for(self, seconds):
        world = self.world
        end = world.now() + seconds
        while world.now() < end:
            pause = self._loop.step(self)
            # The daemon wakes when a pod turns unschedulable. Here the loop polls while pods are on their way.
            world.sleep(min(pause, end - world.now(), 0.2 if world.cluster.arriving else 1))

    def _waiting(self):
        return len(self.world.cluster.pending) + self.world.cluster.arriving

    def _settled(self):
        return self.world.now() - self._changed_at >= _QUIET_SECONDS

    def play_phase(self, number):
        world, cluster = self.world, self.world.cluster
        began, evictions, launches = world.now(), cluster.evictions + cluster.preemptions, world.cloud.launches
        self._pending_seconds, self._replacements = 0.0, {}
        starts = [workload.replicas for workload in self._workloads]
        for step in (1, 2, 3):
            for app, workload, start in zip(self._apps, self._workloads, starts, strict=True):
                workload.replicas = start + round((app.replicas[number] - start) * step / 3)
            world.tick()
            self._run_for(_STEP_SECONDS)
        while (self._waiting() or not self._settled()) and world.now() - began < _PHASE_LIMIT_SECONDS:
            self._run_for(1)
        return Phase(
            name=PHASES[number],
            cost=self.cost,
            types=self._running_types(),
            evictions=cluster.evictions + cluster.preemptions - evictions,
            launches=world.cloud.launches - launches,
            pending_seconds=self._pending_seconds + sum(world.now() - pod.created for pod in cluster.pending.values()),
            waiting=self._waiting(),
            settled=self._settled(),
            seconds=self._changed_at - began,
            replacements=[structs.replace(each, since=each.since - began) for each in self._replacements.values()],
        )
