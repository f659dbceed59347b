"""Runs the production autoscaler on recorded demand."""

import bisect
import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from msgspec import Struct, structs

from clusterman.autoscaler import Autoscaler
from clusterman.core.metrics import Sample
from clusterman.core.plan import Reason
from clusterman.core.policy import ConsolidationPolicy, Policy
from clusterman.core.reasons import ReasonCode
from clusterman.core.record import FAILURES, PoolId, Record
from clusterman.core.replacements import Replacement, Stage
from clusterman.core.resources import Resources
from clusterman.errors import ConfigError
from clusterman.readings import Signals, as_set
from clusterman.signals import PendingPodsSignal
from clusterman.simulator.node_groups import NodeGroup as NodeGroup
from clusterman.simulator.node_groups import SimulatedPool
from clusterman.simulator.pod_replay import PodReplay
from clusterman.simulator.store import MemoryStore
from clusterman.simulator.world import Life, World
from clusterman.traces.demand import Job, Trace

MAX_CYCLES: Final = 5_000_000
PROGRESS_CYCLES: Final = 500
# What can keep a pool from growing as far as it needs to. The more specific ones come first.
_OBSTACLES: Final = (
    ReasonCode.MAX_CAPACITY,
    ReasonCode.MAX_HOURLY_COST,
    ReasonCode.CLUSTER_LIMIT,
    ReasonCode.STEP_LIMIT,
    ReasonCode.GROUP_BACKOFF,
    ReasonCode.STUCK_POOL,
    ReasonCode.NO_GROUP_CAN_GROW,
    ReasonCode.PRICE_UNKNOWN,
    ReasonCode.POD_BLOCKED,
    ReasonCode.SIGNAL_FAILED,
    ReasonCode.MISSING_METRICS,
)
_OBSTACLE_RANKS: Final[dict[str, int]] = {code: rank for rank, code in enumerate(_OBSTACLES)}


class Scenario(Struct, frozen=True, kw_only=True):
    name: str
    trace: Trace
    groups: tuple[NodeGroup, ...]
    policy: Policy
    period_seconds: float = 60
    signal: Signals | None = None
    default_signal: Signals | None = None
    pool: PoolId = PoolId("simulated", "default")
    samples: Sequence[Sample] = ()  # recorded metrics, of which a signal sees only the past ones
    seed: int = 0
    # From each time on, the instances that each group really had; None where some were in other groups.
    real_sizes: Sequence[tuple[float, Mapping[str, int] | None]] = ()
    pools: "tuple[Scenario, ...]" = ()  # if it stands for several that decide together

    @property
    def cycles(self) -> int:
        return math.floor((self.trace.times[-1] - self.trace.times[0]) / self.period_seconds) + 1


class Step(Struct, frozen=True, gc=False):
    time: float
    target: int
    wanted: float
    why: str  # empty unless the target changed
    obstacle: Reason | None = None

    @classmethod
    def of(cls, record: Record) -> "Step":
        changed = record.applied_target != record.current_target
        why = "; ".join(reason.message for reason in record.reasons[:4]) if changed else ""
        found = [reason for reason in record.reasons if reason.code in _OBSTACLE_RANKS]
        obstacle = min(found, key=lambda reason: _OBSTACLE_RANKS[reason.code]) if found else None
        return cls(record.timestamp, record.applied_target or 0, record.wanted_target or 0, why, obstacle)


class Run(Struct, frozen=True, kw_only=True):
    scenario: Scenario
    steps: list[Step]
    lives: list[Life]
    # For a pod trace: what was requested and what was running after each change, and how long each pod waited.
    occupancy: list[tuple[float, Resources, Resources]] | None = None
    waits: list[float] | None = None
    evictions: list[float] | None = None  # when each pod was evicted
    replacements: tuple[tuple[float, Replacement], ...] = ()  # the finished ones, each with its time
    problems: tuple[str, ...] = ()


class Log:
    """What a run keeps of its records, besides the steps."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._problems: dict[str, str] = {}
        self._evictions: list[float] = []
        self._replacements: list[tuple[float, Replacement]] = []

    def add(self, record: Record) -> None:
        self._evictions += [record.timestamp] * (self._world.cluster.evictions - len(self._evictions))
        if record.replacement and record.replacement.stage is Stage.DONE:
            self._replacements.append((record.timestamp, record.replacement))
        for reason in record.reasons:
            if reason.code in FAILURES or reason.code == ReasonCode.MISSING_METRICS:
                self._problems.setdefault(reason.code, f"first at {record.time}: {reason.message}")

    def run(self, scenario: Scenario, steps: list[Step], lives: list[Life], jobs: PodReplay | None) -> Run:
        return Run(
            scenario=scenario,
            steps=steps,
            lives=lives,
            occupancy=jobs.occupancy if jobs else None,
            waits=jobs.waits() if jobs else None,
            evictions=self._evictions if jobs else None,
            replacements=tuple(self._replacements),
            problems=tuple(self._problems.values()),
        )


def check_length(scenario: Scenario) -> None:
    if scenario.cycles > MAX_CYCLES:
        raise ConfigError(f"that is {scenario.cycles:,} cycles, over the limit of {MAX_CYCLES:,}; move --start-time")


def replay(scenario: Scenario, progress: Callable[[int], None] = lambda cycles: None) -> Run:
    check_length(scenario)
    trace = scenario.trace
    world = _world(scenario)
    jobs = PodReplay(world, trace.jobs) if trace.jobs is not None else None
    pool = SimulatedPool(world, scenario.groups, starting_sizes(scenario))
    pool.start_changes()
    if jobs:
        jobs.start()
    steps, log = [], Log(world)
    with contextlib.closing(_autoscaler(world, scenario, scenario.policy)) as autoscaler:
        world.tick()
        for cycle in range(scenario.cycles):
            if jobs is None:
                world.cluster.bulk = trace.at(world.now())
            due = trace.times[0] + (cycle + 1) * scenario.period_seconds
            record = world.cycle(autoscaler, max(due - world.now(), 0))
            steps.append(Step.of(record))
            log.add(record)
            if cycle % PROGRESS_CYCLES == 0:
                progress(cycle)
    return log.run(scenario, steps, pool.lives(), jobs)


def _world(scenario: Scenario) -> World:
    world = World(scenario.trace.times[0], scenario.seed, scenario.pool, tick_seconds=math.inf)
    world.store = store_for(scenario)
    return world


def store_for(scenario: Scenario) -> MemoryStore:
    sources = [
        source for given in (scenario.signal, scenario.default_signal) if given for source in as_set(given).sources
    ]
    store = MemoryStore(
        1, keeps_metrics=any(source.required_metrics or source.signal.own_metrics() for source in sources)
    )
    store.add_samples(scenario.samples)
    return store


def _autoscaler(world: World, scenario: Scenario, policy: Policy) -> Autoscaler:
    return world.autoscaler(policy, scenario.signal, scenario.default_signal or PendingPodsSignal())


def starting_sizes(scenario: Scenario) -> Mapping[str, int]:
    return _real_sizes(scenario) or _initial_sizes(scenario)


def first_pods(trace: Trace) -> list[Job]:
    return [Job(job.arrival, math.inf, job.requests) for job in trace.jobs or () if job.arrival <= trace.times[0]]


def without_delays(policy: Policy) -> Policy:
    return structs.replace(
        policy,
        scale_down_delay_seconds=0,
        min_node_age_seconds=0,
        consolidation=ConsolidationPolicy(),
        target_capacity_margin=0,
        max_weight_to_add=None,
        max_weight_to_remove=10**9,
        max_tasks_to_kill=10**9,
    )


def _real_sizes(scenario: Scenario) -> Mapping[str, int] | None:
    position = bisect.bisect_right(scenario.real_sizes, scenario.trace.times[0], key=lambda each: each[0])
    return scenario.real_sizes[position - 1][1] if position else None


def _initial_sizes(scenario: Scenario) -> dict[str, int]:
    """Returns the group sizes that the autoscaler chooses for a pool that already serves the first sample."""
    world, trace = _world(scenario), scenario.trace
    if trace.jobs is None:
        world.cluster.bulk = trace.values[0]
    else:
        # Totals could be met by nodes that are too small for any of the pods.
        PodReplay(world, first_pods(trace)).start()
    pool = SimulatedPool(world, scenario.groups, {}, instant=True)
    with contextlib.closing(_autoscaler(world, scenario, without_delays(scenario.policy))) as autoscaler:
        # In the first cycle all demand is pending, so it launches too much. The second corrects that.
        for _ in range(2):
            autoscaler.run(finish_removals=True)
            world.tick()
    return pool.sizes()
