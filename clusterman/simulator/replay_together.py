"""Replays several pools of one cluster, which decide together. The result is one run, with the groups of all."""

import contextlib
import heapq
import math
from collections.abc import Callable, Sequence
from typing import cast

from msgspec import structs

from clusterman.core.nodes import Cluster
from clusterman.core.record import Record
from clusterman.core.resources import Resources
from clusterman.ports import Scheduler
from clusterman.simulator.node_groups import SimulatedPool
from clusterman.simulator.pod_replay import PodReplay
from clusterman.simulator.replay import (
    PROGRESS_CYCLES,
    Log,
    Run,
    Scenario,
    Step,
    check_length,
    first_pods,
    starting_sizes,
    store_for,
    without_delays,
)
from clusterman.simulator.scoring import intervals_of
from clusterman.simulator.shared_world import SharedPool, SharedWorld
from clusterman.simulator.world import Life, World
from clusterman.traces.demand import Trace


class _WithDemand:
    """The cluster as one pool sees it, when each pool has its own demand in totals."""

    def __init__(self, world: World, trace: Trace) -> None:
        self._world, self._trace = world, trace

    def cluster(self) -> Cluster:
        return structs.replace(self._world.cluster.cluster(), bulk=self._trace.at(self._world.now()))

    def __getattr__(self, name: str) -> object:
        return getattr(self._world.cluster, name)


def replay_together(whole: Scenario, progress: Callable[[int], None] = lambda cycles: None) -> Run:
    """`whole` has the pools, all of their groups, the shortest of their periods and the demand of all."""
    check_length(whole)
    trace, world = whole.trace, _world(whole)
    jobs = PodReplay(world, trace.jobs) if trace.jobs is not None else None
    groups = SimulatedPool(world, whole.groups, _starting_sizes(whole))
    groups.start_changes()
    if jobs:
        jobs.start()
    log, steps, latest, changes = Log(world), [], dict[str, Step](), list[str]()

    def note(record: Record) -> None:
        log.add(record)
        step = latest[record.pool] = Step.of(record)
        changes.extend([f"{record.pool}: {step.why}"] if step.why else ())

    with contextlib.closing(_process(world, whole.pools)) as process:
        process.on_record = note
        world.tick()
        for cycle in range(whole.cycles):
            began = world.now()
            process.run(whole.period_seconds)
            target, wanted = sum(s.target for s in latest.values()), sum(s.wanted for s in latest.values())
            obstacle = next((step.obstacle for step in latest.values() if step.obstacle), None)
            steps.append(Step(began, target, wanted, "; ".join(changes), obstacle))
            changes.clear()
            if cycle % PROGRESS_CYCLES == 0:
                progress(cycle)
    run = log.run(whole, steps, groups.lives(), jobs)
    return run if jobs else structs.replace(run, occupancy=_occupancy(whole.pools, run.lives))


def _world(whole: Scenario) -> World:
    return World(whole.trace.times[0], whole.seed, whole.pool, tick_seconds=math.inf)


def _process(world: World, pools: Sequence[Scenario]) -> SharedWorld:
    shared = [
        SharedPool(
            id=each.pool,
            groups={group.direct_group or group.name for group in each.groups},
            policy=each.policy,
            signal=each.signal,
            default_signal=each.default_signal,
            period_seconds=each.period_seconds,
            store=store_for(each),
            scheduler=cast(Scheduler, _WithDemand(world, each.trace)) if each.trace.jobs is None else None,
        )
        for each in pools
    ]
    return SharedWorld(world, shared)


def _starting_sizes(whole: Scenario) -> dict[str, int]:
    if whole.trace.jobs is None:
        return {name: size for each in whole.pools for name, size in starting_sizes(each).items()}
    world = _world(whole)
    PodReplay(world, first_pods(whole.trace)).start()
    groups = SimulatedPool(world, whole.groups, {}, instant=True)
    pools = [structs.replace(each, policy=without_delays(each.policy), period_seconds=60) for each in whole.pools]
    with contextlib.closing(_process(world, pools)) as process:
        # In the first cycle all demand is pending, so the pools launch too much. The second corrects that.
        process.run(110)
    return groups.sizes()


def _occupancy(pools: Sequence[Scenario], lives: list[Life]) -> list[tuple[float, Resources, Resources]]:
    """One pool's spare nodes do not serve another pool's demand."""

    def changes(each: Scenario) -> list[tuple[float, str, Resources, Resources]]:
        names = {group.name for group in each.groups}
        own = Run(scenario=each, steps=[], lives=[life for life in lives if life.group in names])
        return [(interval.start, each.name, interval.demand, interval.served) for interval in intervals_of(own)]

    demand, served, occupancy = dict[str, Resources](), dict[str, Resources](), []
    for time, name, asked, met in heapq.merge(*map(changes, pools), key=lambda change: change[0]):
        demand[name], served[name] = asked, met
        occupancy.append((time, Resources.total(demand.values()), Resources.total(served.values())))
    return occupancy
